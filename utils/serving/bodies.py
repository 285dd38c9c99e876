"""Read a request's body within the limits, and find the image in it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar

from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from utils.serving.model_queue import BUSY, PER_REQUEST_SETTINGS, Upload
from utils.serving.refusals import Refusal

BODIES_AT_ONCE, LEAST_BYTES_AT_ONCE = 8, 256_000_000  # all bodies together may take the larger of these
MAX_FORM_FIELDS = 20
MAX_NAME_LENGTH = 255
UNNAMED = "image"
HOW_TO_SEND = "Send an image file's bytes as the body, or as the one file of a form."

Result = TypeVar("Result")


class Bodies:
    """It counts the bytes of all the bodies in memory, so that many clients at once cannot fill it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._free_bytes = max(BODIES_AT_ONCE * max_bytes, LEAST_BYTES_AT_ONCE)

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytes]:
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise Refusal(415, f"A compressed body is not read. {HOW_TO_SEND}")
        self._check_length(int(request.headers.get("content-length", 0)))
        chunks, length = [], 0
        try:
            async for chunk in request.stream():
                self._check_length(length + len(chunk))
                if len(chunk) > self._free_bytes:
                    raise Refusal(503, BUSY)
                chunks.append(chunk)
                length += len(chunk)
                self._free_bytes -= len(chunk)
            body = b"".join(chunks)
            chunks.clear()
            yield body
        finally:
            chunks.clear()  # an error's traceback keeps this frame while the rest of the body is drained
            self._free_bytes += length

    def _check_length(self, length: int) -> None:
        if length > self._max_bytes:
            limit = f"{self._max_bytes / 1e6:g} MB"
            raise Refusal(413, f"The body is over {limit}. Send a smaller image, or raise --max-body-mb.")


async def upload_in(request: Request, body: bytes) -> Upload:
    """Any body but a form is taken as the image, whatever its stated type: curl states a wrong one by default."""
    upload = Upload(UNNAMED, body)
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        upload = await _file_in_form(request, body)
    if not upload.content:
        raise Refusal(400, f"The image is empty. {HOW_TO_SEND}")
    return upload


async def _file_in_form(request: Request, body: bytes) -> Upload:
    async def whole_body() -> AsyncIterator[bytes]:
        yield body

    parser = MultiPartParser(request.headers, whole_body(), max_files=1, max_fields=MAX_FORM_FIELDS)  # type: ignore[arg-type]
    try:
        form = await parser.parse()
    except (MultiPartException, FormParserError) as error:
        raise Refusal(400, f"The form cannot be read ({str(error).rstrip('.')}). {HOW_TO_SEND}") from None
    try:
        files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
        if not files:
            raise Refusal(400, f"The form holds no whole file. {HOW_TO_SEND}")
        if settings := [key for key in form if key in PER_REQUEST_SETTINGS]:
            raise Refusal(
                400, f"{settings[0]} is not read from the form. Put it in the URL: /predict?{settings[0]}=..."
            )
        return Upload((files[0].filename or UNNAMED)[:MAX_NAME_LENGTH], await files[0].read())
    finally:
        await form.close()


async def unless_client_leaves(request: Request, work: Awaitable[Result]) -> Result:
    """For a request whose body has been read. Work that nobody waits for is cancelled."""
    task, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        leaving.cancel()

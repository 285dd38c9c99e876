"""The page's routes. A picture goes by an id that the server made, so no request names a file."""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.concurrency import run_in_threadpool

from utils.core.pages import PAGE_POLICY, PRIVATE, inlined
from utils.datasets.labels.documents import Document
from utils.errors import InputError, LookonceError
from utils.labelling.messages import parse_boxes, parse_numbers, parse_object, picture_json
from utils.labelling.session import Session
from utils.labelling.showing import jpeg_for_page
from utils.labelling.work import STATES
from utils.serving.bodies import Bodies
from utils.serving.refusals import Refusal, add_refusals

PAGE = Path(__file__).with_name("page") / "label.html"
HEADERS = {"Content-Security-Policy": f"{PAGE_POLICY}; frame-ancestors 'none'", **PRIVATE}
MAX_BODY_BYTES = 16_000_000
LISTED_PICTURES = 50

Handler = Callable[[Document], Any]  # from the keys of the body, the query and the path, to JSON or a response


class Routes:
    def __init__(self, session: Session, train_command: str) -> None:
        self._session = session
        self._train_command = train_command
        self._bodies = Bodies(MAX_BODY_BYTES)
        self._page = inlined(PAGE)

    def app(self) -> FastAPI:
        app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
        add_refusals(app)
        table: list[tuple[str, str, Handler]] = [
            ("GET", "/", lambda _: Response(self._page, headers=HEADERS, media_type="text/html")),
            ("GET", "/state", self.state),
            ("POST", "/next", lambda _: picture_json(self._session.next())),
            ("GET", "/pictures", self.listed),
            ("POST", "/pictures/{id}/open", lambda message: picture_json(self._session.open(self._id(message)))),
            ("GET", "/pictures/{id}/image", self.image),
            ("PUT", "/pictures/{id}", self.save),
            ("POST", "/pictures/{id}/snap", self.snap),
            ("POST", "/classes", lambda message: self._name_class(None, message)),
            ("PUT", "/classes/{id:int}", lambda message: self._name_class(message["id"], message)),
        ]
        for method, path, handler in table:
            app.add_route(path, self._endpoint(handler), methods=[method])
        return app

    def _endpoint(self, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            async with self._bodies.read(request) as body:
                message = {**parse_object(body), **request.query_params, **request.path_params}
            if message.get("set") not in (None, self._session.store.labelled.id):
                raise Refusal(409, "This page is of another labelled set than the server's. Load it again.")
            try:
                answer = await run_in_threadpool(handler, message)
            except InputError:
                raise
            except LookonceError as error:  # such as a full disk: the page says so, and tries again
                raise Refusal(507, str(error)) from None
            if isinstance(answer, Response):
                return answer
            return Response(json.dumps(answer), headers=HEADERS, media_type="application/json")

        return endpoint

    def state(self, _: Document) -> Document:
        return {"set": self._session.store.labelled.id, "command": self._train_command, **self._session.progress()}

    def listed(self, message: Document) -> Document:
        rows = self._session.listed(str(message.get("search", "")))
        pictures = [{"id": key, "name": work.origin.name, "state": work.state} for key, work in rows[:LISTED_PICTURES]]
        return {"pictures": pictures, "count": len(rows), "first": rows[-1][0] if rows else None}

    def image(self, message: Document) -> Response:
        path = self._session.store.locate(self._id(message))
        return Response(jpeg_for_page(path), headers=HEADERS, media_type="image/jpeg")

    def save(self, message: Document) -> Document:
        """`base` has the boxes before the edit. With none, the edit is of the boxes that the server has."""
        shown, state = self._session.shown(self._id(message)), message.get("state")
        if state not in (None, *STATES):
            raise InputError(f"'state' must be one of: {', '.join(STATES)}. Correct it.")
        shapes = {"": ""} | {box.shape_key: box.shape for box in (*shown.boxes, *shown.offer)}
        limits = shown.size, len(self._session.store.labelled.classes.names), shapes
        before = parse_boxes(message["base"], *limits) if "base" in message else shown.boxes
        return picture_json(self._session.save(shown.id, before, parse_boxes(message.get("boxes"), *limits), state))

    def snap(self, message: Document) -> Document:
        if "point" in message:
            xyxy = parse_numbers(message["point"], 2, "point") * 2
        else:
            xyxy = parse_numbers(message.get("box"), 4, "box")
        picture_id = self._id(message)
        width, height = self._session.store.size(picture_id)
        if not (0 <= xyxy[0] <= xyxy[2] <= width and 0 <= xyxy[1] <= xyxy[3] <= height):
            raise InputError(f"That place is not in the picture, which is {width}x{height}. Correct it.")
        box, class_id = self._session.snap(picture_id, xyxy) or (None, None)
        return {"box": box, "class": class_id}

    def _name_class(self, class_id: int | None, message: Document) -> Document:
        if class_id is not None and class_id >= len(self._session.store.labelled.classes.names):
            raise Refusal(404, f"There is no class {class_id}. Add it first.")
        if not isinstance(message.get("name"), str):
            raise InputError("'name' must be text. Correct it.")
        class_id = self._session.name_class(class_id, message["name"])
        return {"class": class_id, "names": self._session.store.labelled.classes.names}

    def _id(self, message: Document) -> str:
        if message["id"] not in self._session:
            raise Refusal(404, "There is no such picture among those of --data. Load the page again.")
        return str(message["id"])

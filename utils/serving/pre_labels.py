"""Label Studio's protocol for a model: its tasks come in, and predictions go out."""

import asyncio
import hashlib
import json
import time
from collections.abc import Sequence
from typing import Any

from utils.core.files import file_digest
from utils.core.logs import warn
from utils.datasets.formats.shapes.studio_regions import regions_of
from utils.errors import LookonceError
from utils.inference.loading import FOLDER_FORMATS
from utils.inference.model_finder import ModelFinder
from utils.serving.bodies import HOW_TO_SEND
from utils.serving.label_config import LabelConfig
from utils.serving.label_studio import LabelStudio
from utils.serving.model_queue import ModelQueue, Upload
from utils.serving.refusals import Refusal, log_once
from utils.storage.run_folders import locate_weights

MAX_TASKS = 1000
ANSWER_SECONDS = 90  # Label Studio waits for 100, and then stores nothing
NOT_STARTED_FOR_IT = "Label Studio's tasks are taken only if the server is started with --label-studio URL."


def is_json(body: bytes) -> bool:
    return body[:100].lstrip().startswith(b"{")


class PreLabeller:
    def __init__(self, queue: ModelQueue, label_studio: LabelStudio | None, weights: Sequence[str]) -> None:
        self.queue = queue
        self.label_studio = label_studio
        paths = [locate_weights(name) for name in weights if name] or [queue.finder.path]
        # OpenVINO and ncnn keep the weights in a file of their own.
        files = [path.with_suffix(".bin") if path.suffix in FOLDER_FORMATS else path for path in paths]
        self._digests = [file_digest(file) for file in files] if label_studio else []

    def model_version(self, finder: ModelFinder) -> str:
        """Label Studio skips the tasks that a version has predicted, so it changes with all that the answers do."""
        path = finder.path
        name = f"lookonce-{path.parent.parent.name}-{path.stem}" if path.parent.name == "weights" else path.name
        facts = self._digests, finder.names, finder.thresholds.tolist(), finder.options
        return f"{name}-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:8]}"

    def setup(self, body: bytes) -> dict[str, str]:
        """Nothing is kept, since each request for predictions brings the labelling config again."""
        if not self.label_studio:
            raise Refusal(400, NOT_STARTED_FOR_IT)
        finder = self.queue.finder
        config = LabelConfig.parse(_parsed(body).get("schema"), finder.names, finder.task.spec)
        labelled = config.objects.labels if config.objects else {}
        if missing := [name for class_id, name in enumerate(finder.names) if class_id not in labelled]:
            warn(f"the project has no label for {len(missing)} classes, such as {missing[0]}. They are left out.")
        return {"model_version": self.model_version(finder)}

    async def predict(self, body: bytes, finder: ModelFinder) -> dict[str, Any]:
        """The tasks go one after another, so that other clients get their turns."""
        request = _parsed(body)
        tasks = request.get("tasks")
        if not isinstance(tasks, list):
            raise Refusal(400, f"The server opens no path or URL that a request names. {HOW_TO_SEND}")
        if not self.label_studio:
            raise Refusal(400, NOT_STARTED_FOR_IT)
        if len(tasks) > MAX_TASKS:
            raise Refusal(413, f"There are {len(tasks):,} tasks, and the limit is {MAX_TASKS:,}. Select fewer.")
        config = LabelConfig.parse(request.get("label_config"), finder.names, finder.task.spec)

        # Label Studio stores nothing for a task whose result is [], and asks for it again when it is opened.
        results: list[object] = [[] for _ in tasks]
        deadline = time.monotonic() + ANSWER_SECONDS
        for index, task in enumerate(tasks):
            try:
                work = self._prediction(task, config, finder, self.label_studio)
                results[index] = await asyncio.wait_for(work, deadline - time.monotonic())
            except (Refusal, LookonceError) as error:
                number = task.get("id", index + 1) if isinstance(task, dict) else index + 1
                log_once(f"Task {number} gets no prediction: {Refusal.of(error)}")
            except asyncio.TimeoutError:
                log_once(f"{len(tasks) - index:,} tasks get no prediction, as Label Studio would stop waiting.")
                break
        return {"results": results}

    async def _prediction(
        self, task: object, config: LabelConfig, finder: ModelFinder, label_studio: LabelStudio
    ) -> dict[str, Any]:
        data = task.get("data") if isinstance(task, dict) else None
        address = data.get(config.image_key) if isinstance(data, dict) else None
        if not isinstance(address, str):
            raise Refusal(400, f"It has no image under data.{config.image_key}. Check its data.")
        content = await asyncio.to_thread(label_studio.fetch, address)
        found, size = await self.queue.predict(Upload("its image", content), finder)
        regions = regions_of(found, size, config.objects, config.points)
        score = sum(region["score"] for region in regions) / max(len(regions), 1)
        return {"model_version": self.model_version(finder), "score": score, "result": regions}


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise Refusal(400, f"The body is neither an image nor a whole JSON object. {HOW_TO_SEND}")
    return request

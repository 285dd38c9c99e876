"""Label Studio's protocol for a model: its tasks come in, and predictions go out."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any

from utils.core.logs import warn
from utils.formats.shapes.studio_regions import regions_of
from utils.serving.bodies import HOW_TO_SEND
from utils.serving.label_config import LabelConfig
from utils.serving.label_studio import LabelStudio
from utils.serving.model_queue import ModelQueue, Upload
from utils.serving.refusals import Refusal
from utils.streams.pipeline.finders import ModelFinder

MAX_TASKS = 1000
NOT_STARTED_FOR_IT = "Label Studio's tasks are taken only if the server is started with --label-studio URL."


def is_json(body: bytes) -> bool:
    return body[:100].lstrip().startswith(b"{")


@dataclass
class PreLabeller:
    queue: ModelQueue
    label_studio: LabelStudio | None

    @property
    def model_version(self) -> str:
        """The run and the file, without the rest of their path."""
        path = self.queue.finder.path
        return f"lookonce-{path.parent.parent.name}-{path.stem}" if path.parent.name == "weights" else path.name

    def setup(self, body: bytes) -> dict[str, str]:
        """Nothing is kept, since each request for predictions brings the labelling config again."""
        if not self.label_studio:
            raise Refusal(400, NOT_STARTED_FOR_IT)
        finder = self.queue.finder
        config = LabelConfig.parse(_parsed(body).get("schema"), finder.names, finder.task.spec)
        labelled = config.objects.labels if config.objects else {}
        if missing := [name for class_id, name in enumerate(finder.names) if class_id not in labelled]:
            warn(f"the project has no label for {len(missing)} classes, such as {missing[0]}. They are left out.")
        return {"model_version": self.model_version}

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

        results = []
        for number, task in enumerate(tasks, 1):
            data = task.get("data") if isinstance(task, dict) else None
            address = data.get(config.image_key) if isinstance(data, dict) else None
            if not isinstance(address, str):
                raise Refusal(400, f"Task {number} has no image under data.{config.image_key}. Check its data.")
            content = await asyncio.to_thread(self.label_studio.fetch, address)
            found, size = await self.queue.predict(Upload(f"the image of task {number}", content), finder)
            regions = regions_of(found, size, config.objects, config.points)
            score = sum(region["score"] for region in regions) / max(len(regions), 1)
            results.append({"model_version": self.model_version, "score": score, "result": regions})
        return {"results": results}


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise Refusal(400, f"The body is neither an image nor a whole JSON object. {HOW_TO_SEND}")
    return request

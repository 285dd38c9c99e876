"""The routes of the cameras: their totals, and for the page their regions and pictures."""

import json

from fastapi import FastAPI, Request, Response

from utils.core.pages import PRIVATE
from utils.serving.model_queue import drawn_jpeg
from utils.serving.refusals import Refusal
from utils.serving.watching import Watch
from utils.video.pipeline.finders import Finder

PICTURE_SIDE = 960


def add_camera_routes(app: FastAPI, watch: Watch, finder: Finder) -> None:
    @app.get("/counts")
    async def counts() -> Response:
        """The totals at each line and zone, in all and by source, and whether each source is up."""
        return Response(json.dumps(watch.report) + "\n", headers=PRIVATE, media_type="application/json")

    @app.get("/regions", include_in_schema=False)
    async def regions() -> Response:
        return Response(json.dumps(watch.regions()), headers=PRIVATE, media_type="application/json")

    @app.get("/frame", include_in_schema=False)
    def frame(request: Request) -> Response:
        """A source's latest frame, with its objects. It is drawn only when it is asked for, on a thread."""
        latest = watch.latest.get(request.query_params.get("source", ""))
        if not latest:
            raise Refusal(404, "No source of that name has sent a frame. /counts lists them. Ask for ?source=NAME.")
        picture = drawn_jpeg(latest.frame.pixels, latest.frame.size, latest.found, finder, PICTURE_SIDE)
        return Response(picture, headers=PRIVATE, media_type="image/jpeg")

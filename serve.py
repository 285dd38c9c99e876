"""Answer HTTP requests with a model's detections, the same as detect.py's, and count what cameras see.

python serve.py --weights runs/train/exp
curl --data-binary @photo.jpg http://127.0.0.1:8000/predict
python serve.py --hyp shop.yaml --exist-ok      named cameras: a page with their pictures, and GET /counts
"""

import sys
from collections.abc import Sequence
from typing import Any

from utils.compat.flags import yolov5_flags
from utils.core.extras import require
from utils.core.logs import log
from utils.settings.cli import run_command
from utils.settings.parser import Parser
from utils.settings.resolve import resolve_settings
from utils.settings.schema import ServeSettings


def run(**flags: Any) -> dict[str, Any]:
    """Serve with these flags, named as in configs/default.yaml, until Ctrl-C or SIGTERM. Returns what --json prints."""
    settings = resolve_settings(ServeSettings, flags)
    require("serve.py", "fastapi", "uvicorn", "python_multipart", "prometheus_client")
    from utils.inference.model_finder import ModelFinder
    from utils.serving.app import create_app
    from utils.serving.gate import access_token
    from utils.serving.label_studio import LabelStudio
    from utils.serving.listening import bound_socket, serve_until_stopped, url_of
    from utils.serving.model_queue import ModelQueue
    from utils.serving.watching import Watch
    from utils.video.pipeline.finders import cores_left_to

    token = access_token(settings.token)
    label_studio = LabelStudio.of(settings)
    watch = Watch(settings)
    with bound_socket(settings.host, settings.port, has_token=bool(token)) as listener:
        url = url_of(listener)
        finder = ModelFinder.load(settings)
        with cores_left_to(finder), ModelQueue(finder, settings) as queue, watch.running(finder):
            app = create_app(queue, settings, token, label_studio, watch)
            listener.listen()
            purpose = "see the cameras" if watch.sources else "try a picture"
            log(f"Serving {finder.path} at {url}. Open that to {purpose}. Ctrl-C stops it.")
            serve_until_stopped(app, listener, settings.timeout.seconds, queue.metrics, watch.has_failed)
    watch.totals.log_counts()
    log(f"Stopped, after {queue.images_done:,} images.")
    result = {"weights": str(finder.path), "url": url, **finder.runtime(), "images": queue.images_done}
    if watch.folder:
        result |= {"save_dir": str(watch.folder), **watch.totals.counts_to_dict()}
    return result


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(ServeSettings, __doc__, yolov5_flags("serve")), run, argv)


if __name__ == "__main__":
    sys.exit(main())

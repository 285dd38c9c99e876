"""Label photos in a page that learns as you work, into a data set that train.py reads.

python label.py --data photos --out labelled --names cat dog
python label.py --data photos --suggest 20 --json
"""

import sys
from collections.abc import Sequence
from typing import Any

from utils.core.extras import require
from utils.core.files import typed_path
from utils.core.logs import log
from utils.core.shell import shell_quote
from utils.errors import InputError
from utils.settings.cli import print_result, run_command, typed_as
from utils.settings.labelling import LabelSettings
from utils.settings.parser import Parser
from utils.settings.resolve import resolve_settings

REQUEST_SECONDS = 60  # for a request to arrive, and for its answer to be read


def run(**flags: Any) -> dict[str, Any]:
    """Label with these flags, named as under `label` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(LabelSettings, flags)
    require("label.py", "torch")
    if not settings.data and not (settings.out and typed_path(settings.out).exists()):
        raise InputError("there is nothing to label. Give --data a folder of photos, a video or a labelled set.")
    return suggest(settings, settings.suggest) if settings.suggest else serve_page(settings)


def suggest(settings: LabelSettings, count: int) -> dict[str, Any]:
    from utils.labelling.session import assistant_for, suggested_files
    from utils.labelling.store import Store

    store = Store(settings)
    with assistant_for(store, settings) as assistant:
        files = suggested_files(store, assistant, count)
    log(f"To label next: {len(files):,} of the {len(store.ids()):,} pictures.")
    for file in files:
        print_result(file.encode(errors="replace").decode())
    return {"images": files}


def serve_page(settings: LabelSettings) -> dict[str, Any]:
    """Until Ctrl-C or SIGTERM."""
    if not settings.out:
        raise InputError("--out is missing. Name a folder for the labelled set, as in: --out labelled")
    require("label.py", "fastapi", "uvicorn", "python_multipart", "prometheus_client")
    from utils.labelling.routes import Routes
    from utils.labelling.session import Session, assistant_for
    from utils.labelling.store import Store, sole_use
    from utils.serving.gate import Gate, access_token
    from utils.serving.listening import bound_socket, serve_until_stopped, url_of
    from utils.serving.metrics import Metrics

    out, token, metrics = typed_path(settings.out), access_token(settings.token), Metrics()
    train_command = f"{typed_as('train')} --data {shell_quote(out)}"
    with sole_use(out), bound_socket(settings.host, settings.port, has_token=bool(token)) as listener:
        url, store = url_of(listener), Store(settings)
        with assistant_for(store, settings) as assistant:
            store.begin()
            session = Session(store, assistant)
            app = Gate(Routes(session, train_command).app(), token, settings.host, (), metrics)
            listener.listen()
            counts = session.counts()
            log(f"{counts['open']:,} pictures are to label, and {counts['finished']:,} are finished.")
            log(f"The page is at {url} and each edit is saved in {out}. Ctrl-C stops it.")
            serve_until_stopped(app, listener, REQUEST_SECONDS, metrics)
    counts = session.counts()
    log(f"Stopped, with {counts['finished']:,} pictures finished. To train on them: {train_command}")
    return {"out": str(out), "url": url, "names": store.labelled.classes.names, **counts}


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(LabelSettings, __doc__), run, argv)


if __name__ == "__main__":
    sys.exit(main())

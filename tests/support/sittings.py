"""The labelling server: in a thread with a scripted assistant, or as label.py in a process of its own."""

import http.client
import json
import re
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import uvicorn
from helpers import command_line, wait_for

from utils.core.instances import Instances
from utils.labelling.routes import Routes
from utils.labelling.session import Session, assistant_for
from utils.labelling.store import Store, sole_use
from utils.serving.gate import Gate
from utils.serving.listening import bound_socket
from utils.serving.metrics import Metrics
from utils.settings.labelling import LabelSettings
from utils.settings.resolve import resolve_settings


class ScriptedAssistant:
    """It goes through the pictures in order, and offers and snaps to what a test has set."""

    def __init__(self, keys, *_):
        self.keys, self.known_names, self.learnt = keys, (), {}
        self.offered = []  # rows of x1, y1, x2, y2 and the class; None while it is not ready
        self.snapped = None

    def learn(self, key, labels):
        self.learnt[key] = labels

    def forget(self, key):
        del self.learnt[key]

    def next(self, excluded=()):
        return next((key for key in self.keys if key not in self.learnt and key not in excluded), None)

    def offer(self, _key):
        rows = np.array(self.offered or [], float).reshape(-1, 5)
        return None if self.offered is None else Instances(rows[:, :4], rows[:, 4].astype(np.int64))

    def snap(self, _key, _box):
        return self.snapped and (np.array(self.snapped, float), None)

    def status(self):
        return {"source": "examples", "is_training": False, "rounds": 0, "problem": None}

    def set_names(self, names):
        self.names = list(names)

    def close(self):
        self.keys = []


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}/"

    def send(self, method, path, body=None, **headers):
        """The status, and the JSON or the bytes."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
            response = connection.getresponse()
            content = response.read()
        return response.status, json.loads(content) if "json" in response.headers["content-type"] else content

    def ask(self, method, path, body=None):
        status, answer = self.send(method, path, body)
        assert status == 200, answer
        return answer

    def next(self):
        return self.ask("POST", "/next")["picture"]

    def open(self, picture):
        return self.ask("POST", f"/pictures/{picture['id']}/open")["picture"]

    def save(self, picture, boxes, state=None):
        """As the tab does that has this view of the picture."""
        body = {"base": picture["boxes"], "boxes": boxes, "state": state}
        return self.ask("PUT", f"/pictures/{picture['id']}", body)["picture"]


def box(x1, y1, x2, y2, class_id=0):
    return {"box": [x1, y1, x2, y2], "class": class_id}


@contextmanager
def sitting(data, out="out", port=0, token=None, **flags):
    settings = resolve_settings(LabelSettings, {"data": data, "out": out, **flags})
    with ExitStack() as stack:
        stack.enter_context(mock.patch("utils.labelling.session.Assistant", ScriptedAssistant))
        stack.enter_context(sole_use(Path(out)))
        listener, store = stack.enter_context(bound_socket("127.0.0.1", port, False)), Store(settings)
        client = Client(listener.getsockname()[1])
        client.assistant = stack.enter_context(assistant_for(store, settings))
        store.begin()
        app = Gate(Routes(Session(store, client.assistant), "train").app(), token, "127.0.0.1", (), Metrics())
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
        listener.listen()
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def label_process(*flags):
    """It is killed at the end, with no chance to tidy up."""
    log = Path("label.log")
    with log.open("w") as file:
        process = subprocess.Popen(command_line("label", *flags), stderr=file, stdout=file)
    try:
        wait_for(lambda: " at http" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        client = Client(int(re.search(r" at http://[\d.]+:(\d+)", log.read_text())[1]))
        client.process = process
        yield client
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in log.read_text(), log.read_text()

"""Pre-labels for Label Studio, against a stand-in for its files. tools/try_label_studio.py tries the real one."""

import asyncio
import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import SAMPLE, serving
from moving import found
from servers import running_server

from utils.core.geometry.keypoints import KeypointLayout
from utils.core.geometry.task_spec import TaskSpec
from utils.datasets.formats.shapes.studio_regions import regions_of
from utils.inference.model_finder import ModelFinder
from utils.serving import pre_labels
from utils.serving.label_config import LabelConfig
from utils.serving.label_studio import LabelStudio
from utils.serving.model_queue import ModelQueue
from utils.serving.pre_labels import PreLabeller
from utils.serving.refusals import Refusal
from utils.settings.resolve import resolve_settings
from utils.settings.schema import ServeSettings
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS

UPLOAD = "/data/upload/1/a b.jpg"


def config(*controls):
    tags = [f'<{tag} name="{tag[:4]}" toName="pic">{labels}</{tag}>' for tag, labels in controls]
    return f'<View><Image name="pic" value="$photo"/>{"".join(tags)}</View>'


@pytest.fixture(scope="module")
def elsewhere():
    """Another server's address, and the requests that it has had."""
    requests = []
    with serving(SAMPLE.parent, requests) as address:
        yield f"{address}/{SAMPLE.name}", requests


@pytest.fixture(scope="module")
def studio(elsewhere):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] not in ("Token legacy", "Bearer short-lived"):
                return self.answer(401)
            self.answer({UPLOAD.replace(" ", "%20"): 200, "/moved": 302}.get(self.path, 404), SAMPLE.read_bytes())

        def do_POST(self):
            is_right = json.loads(self.rfile.read(int(self.headers["Content-Length"]))) == {"refresh": "a.b.c"}
            self.answer(200 if is_right else 401, b'{"access": "short-lived"}')

        def answer(self, status, body=b""):
            self.send_response(status)
            self.send_header("Location", elsewhere[0])
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def server(demo_onnx, studio):
    with running_server(
        "--weights", demo_onnx, "--label-studio", studio, env={"LABEL_STUDIO_API_KEY": "legacy"}
    ) as one:
        yield one


@pytest.fixture(scope="module")
def plain(server):
    """The sample's answer, and a config whose one label stands for the class of its first box."""
    answer = server.ask("/predict", SAMPLE.read_bytes()).json()
    label = f'<Label value="Thing" predicted_values="other, {answer["boxes"][0]["name"].upper()}"/>'
    return answer, config(("RectangleLabels", label))


def tasks(label_config, *addresses):
    return {"tasks": [{"data": {"photo": address}} for address in addresses], "label_config": label_config}


def test_tasks_get_regions_in_percent_under_the_projects_labels(server, studio, plain):
    answer, label_config = plain
    version = server.ask("/setup", {"project": "1", "schema": label_config}).json()["model_version"]
    assert "has no label for 3 classes" in server.log.read_text()
    first, second = server.ask("/predict", tasks(label_config, UPLOAD, studio + UPLOAD)).json()["results"]
    assert first == second and first["model_version"] == version

    boxes = [box for box in answer["boxes"] if box["name"] == answer["boxes"][0]["name"]]
    for region, box in zip(first["result"], boxes, strict=True):
        assert (region["from_name"], region["to_name"], region["value"]["rectanglelabels"]) == (
            "Rect",
            "pic",
            ["Thing"],
        )
        x, y, width, height = (region["value"][key] / 100 for key in ("x", "y", "width", "height"))
        np.testing.assert_allclose(
            np.multiply([x, y, x + width, y + height], answer["size"] * 2), box["xyxy"], atol=0.01
        )


def test_images_are_fetched_from_nowhere_else(server, studio, elsewhere, plain):
    url, requests = elsewhere
    bare = url.removeprefix("http:")
    for address in (url, bare, f"{studio}@{bare[2:]}", f"file://{SAMPLE}", "http://[", "/moved", str(SAMPLE)):
        assert server.ask("/predict", tasks(plain[1], address)).json() == {"results": [[]]}
    assert requests == []


def test_a_task_that_fails_costs_only_its_own_prediction_and_is_logged(server, plain):
    request = tasks(plain[1], "/data/gone.jpg", UPLOAD, None)
    request["tasks"][0]["id"] = 71
    gone, found, empty = server.ask("/predict", request).json()["results"]
    assert gone == empty == [] and found["result"]
    assert server.log.read_text().count("Task 71 gets no prediction: Label Studio answers 404") == 1


def labeller(weights, label_studio, **flags):
    settings = resolve_settings(ServeSettings, {"weights": weights, **flags})
    return PreLabeller(ModelQueue(ModelFinder.load(settings), settings), label_studio, settings.weights)


def test_late_tasks_get_nothing_and_the_earlier_ones_are_answered(demo_onnx, plain, monkeypatch):
    released = threading.Event()
    slow = SimpleNamespace(fetch=lambda address: released.wait() if address == "/slow" else SAMPLE.read_bytes())
    monkeypatch.setattr(pre_labels, "ANSWER_SECONDS", 2)
    one = labeller(demo_onnx, slow)

    async def ask():
        try:
            return await one.predict(json.dumps(tasks(plain[1], UPLOAD, "/slow", UPLOAD)).encode(), one.queue.finder)
        finally:
            released.set()

    with ThreadPoolExecutor(1) as thread:  # a browser's fixture may hold this thread's loop
        first, *late = thread.submit(asyncio.run, ask()).result()["results"]
    assert first["result"] and late == [[], []]


def test_the_version_follows_the_weights_and_the_thresholds(tmp_path):
    file, checkpoint = tmp_path / "best.safetensors", load_checkpoint(DEMO_WEIGHTS)

    def version(checkpoint, **flags):
        save_checkpoint(file, checkpoint)
        one = labeller(file, object(), **flags)
        return one.model_version(one.queue.finder)

    retrained = replace(checkpoint, weights={name: tensor * 2 for name, tensor in checkpoint.weights.items()})
    first = version(checkpoint)
    assert version(checkpoint) == first
    assert (
        len({first, version(retrained), version(checkpoint, conf_thres=0.5), version(checkpoint, iou_thres=0.1)}) == 4
    )


def test_a_personal_access_token_is_exchanged_and_a_wrong_one_is_named(studio):
    assert LabelStudio(urlsplit(studio), "a.b.c", 10**6, 10).fetch(UPLOAD) == SAMPLE.read_bytes()
    for token in ("x.y.z", "wrong", None):
        with pytest.raises(Refusal, match="refuses the token"):
            LabelStudio(urlsplit(studio), token, 10**6, 10).fetch(UPLOAD)
    with pytest.raises(Refusal, match=r"over 0\.001 MB"):
        LabelStudio(urlsplit(studio), "legacy", 1000, 10).fetch(UPLOAD)


@pytest.mark.parametrize(
    ("label_config", "message"),
    [("<View", "is not XML"), (None, "must be XML"), (config(("RectangleLabels", '<Label value="x"/>')), "Add <Label")],
)
def test_a_config_that_cannot_be_served_is_refused_when_it_is_connected(server, label_config, message):
    reply = server.ask("/setup", {"schema": label_config})
    assert reply.status == 400 and message in reply.json()["detail"]


def regions_under(objects, spec, *controls):
    parsed = LabelConfig.parse(config(*controls), ["cat"], spec)
    return regions_of(objects, (200, 100), parsed.objects, parsed.points)


def test_a_turned_box_is_given_by_its_first_corner_and_its_clockwise_angle():
    along, across = np.array([[math.cos(0.5), math.sin(0.5)], [-math.sin(0.5), math.cos(0.5)]]) * [[60], [20]]
    corners = np.array([50, 10]) + np.array([0 * along, along, along + across, across])
    objects = found([[0, 0, 1, 1]]).with_columns(corners=corners[None])
    (region,) = regions_under(objects, TaskSpec("oriented"), ("RectangleLabels", '<Label value="Cat"/>'))
    values = [region["value"][key] for key in ("x", "y", "width", "height", "rotation")]
    np.testing.assert_allclose(values, [25, 10, 30, 20, math.degrees(0.5)], atol=0.01)


def test_confident_keypoints_belong_to_their_box():
    spec = TaskSpec("keypoints", KeypointLayout((0.1, 0.1), names=("nose", "tail")))
    objects = found([[0, 0, 90, 90]]).with_columns(keypoints=np.array([[[20, 30, 0.1], [40, 50, 0.9]]]))
    points = "KeyPointLabels", '<Label value="Tail"/><Label value="Nose"/>'
    box, point = regions_under(objects, spec, ("RectangleLabels", '<Label value="cat"/>'), points)
    assert point["parentID"] == box["id"]
    assert point["value"] == {"x": 20, "y": 50, "width": 0.5, "keypointlabels": ["Tail"]}

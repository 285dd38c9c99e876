"""serve.py, through real sockets and a real browser."""

import base64
import io
import json
import signal
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SAMPLE, command, serving, wait_for, write
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from servers import reply_on, running_server

import detect
import serve
from utils.errors import InputError
from utils.serving.schemas import Prediction

JPEG = SAMPLE.read_bytes()
FORM = "multipart/form-data; boundary=edge"
SLOW = ("--imgsz", 1920, "--augment")  # for the checkpoint


def form(*files):
    part = b'--edge\r\nContent-Disposition: form-data; name="any"; filename="%s"\r\n\r\n%s\r\n'
    return b"".join(part % (name.encode(), content) for name, content in files) + b"--edge--\r\n"


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def detected(source, **flags):
    result = detect.run(source=source, save_jsonl=True, nosave=True, **flags)
    return json.loads(Path(result["save_dir"], "predictions.jsonl").read_text())


@pytest.fixture(scope="module")
def server(demo_onnx, tmp_path_factory):
    no_torch = write(tmp_path_factory.mktemp("no_torch") / "torch.py", "raise ImportError").parent
    limits = "--max-body-mb", 1, "--max-megapixels", 2, "--timeout", "2s"
    with running_server("--weights", demo_onnx, *limits, env={"PYTHONPATH": str(no_torch)}) as server:
        yield server


def test_the_answer_is_detects_line_for_a_body_and_for_a_form(server, demo_onnx, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = write(tmp_path / "turned.jpg", encoded(Image.open(SAMPLE), "JPEG", exif=exif))
    for file in (SAMPLE, turned):
        expected = detected(file, weights=demo_onnx)
        assert expected["boxes"]
        as_curl_sends = server.ask("/predict", file.read_bytes(), content_type="application/x-www-form-urlencoded")
        assert as_curl_sends.json() == expected | {"source": "image"}
        named = server.ask("/predict", form(("<猫>.jpg", file.read_bytes())), content_type=FORM)
        assert named.json() == expected | {"source": "<猫>.jpg"}
    assert server.ask("/predict", iter([JPEG[:999], JPEG[999:]])).json() == server.ask("/predict", JPEG).json()


def test_many_clients_each_get_their_own_answer(server):
    images = [encoded(Image.open(SAMPLE).rotate(40 * number), "JPEG") for number in range(4)]
    alone = [server.ask("/predict", image).json() for image in images]
    with ThreadPoolExecutor(32) as clients:
        assert list(clients.map(lambda image: server.ask("/predict", image).json(), images * 8)) == alone * 8


def test_a_request_may_choose_thresholds_and_classes(server, demo_onnx):
    name = server.ask("/predict", JPEG).json()["boxes"][0]["name"]
    expected = detected(SAMPLE, weights=demo_onnx, conf_thres=0.01, classes=name)["boxes"]
    assert server.ask(f"/predict?conf_thres=0.01&classes={name}", JPEG).json()["boxes"] == expected
    for query, message in [("conf_thres=2", "0 to 1"), ("classes=zebra", "zebra"), ("conf=1", "mean 'conf_thres'")]:
        reply = server.ask(f"/predict?{query}", JPEG)
        assert reply.status == 400 and message in reply.json()["detail"]


@pytest.mark.parametrize("query", ["classes={}", "classes=id:{}", "conf_thres={}", "conf_thres={}=0.5", "{}=1"])
def test_a_number_of_thousands_of_digits_is_a_bad_request(server, query):
    assert server.ask("/predict?" + query.format("9" * 5000), JPEG).status == 400


def test_with_no_token_only_this_machines_own_pages_are_answered(server):
    own = f"127.0.0.1:{server.port}"
    before = server.metric("lookonce_model_seconds_count")
    for origin in ("https://other.example", "null", "http://127.0.0.1:1", f"http://{own}.other.example"):
        assert server.ask("/predict", JPEG, origin=origin).status == 403
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "["):
        assert server.ask("/predict", JPEG, host=host, origin=f"http://{host}").status == 403
        assert server.ask("/metrics", host=host).status == 403
    assert server.metric("lookonce_model_seconds_count") == before
    for host in (own, "localhost:9000", "[::1]:9000"):
        assert server.ask("/predict", JPEG, host=host, origin=f"http://{host}").status == 200


def test_a_refusal_is_logged_once_on_one_line(server):
    for _ in range(3):
        server.ask("/predict?classes=oka%0Api", JPEG)
        server.ask("/v1/setup", {})
    log = server.log.read_text()
    assert log.count("Refused with 400: --classes oka pi") == log.count("no route for POST /v1/setup") == 1


PNG = encoded(Image.open(SAMPLE).resize((200, 150)), "PNG")
BAD_BODIES = {
    "empty": (b"", "", 400, "is empty"),
    "text": (b"hello", "", 400, "image"),
    "cut JPEG": (JPEG[: len(JPEG) // 2], "", 400, "cut off"),
    "cut PNG": (PNG[: len(PNG) // 2], "", 400, "a whole copy"),
    "many bytes": (bytes(8_000_000), "", 413, "over 1 MB"),
    "many pixels": (encoded(Image.new("1", (2000, 2000)), "PNG"), "", 413, "is 2000x2000, over 2 megapixels"),
    "two files": (form(("a", PNG), ("b", PNG)), FORM, 400, "one file"),
    "cut form": (form(("a", PNG))[:-500], FORM, 400, "no whole file"),
    "no form": (PNG, FORM, 400, "form cannot be read"),
    "no boundary": (PNG, "multipart/form-data", 400, "form cannot be read"),
    "cut JSON": (b'{"tasks": [', "application/json", 400, "whole JSON"),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_body_gets_a_clear_refusal(server, case):
    """urllib sends the whole body before it reads, and asks for the connection to be closed."""
    body, content_type, status, message = BAD_BODIES[case]
    request = urllib.request.Request(f"http://127.0.0.1:{server.port}/predict", body, {"Content-Type": content_type})
    with pytest.raises(urllib.error.HTTPError) as raised:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    assert raised.value.status == status and message in json.load(raised.value)["detail"]


def test_a_body_with_no_stated_length_has_the_same_limit(server):
    assert server.ask("/predict", iter([bytes(100_000)] * 30)).status == 413


def test_no_path_or_url_in_a_request_is_opened(server):
    fetched = []
    with serving(SAMPLE.parent, fetched) as address:
        url = f"{address}/{SAMPLE.name}"
        bodies = [url.encode(), bytes(SAMPLE), {"url": url}, {"tasks": [{"data": {"image": url}}]}]
        assert [server.ask("/predict", body).status for body in bodies] == [400] * 4
        assert server.ask(f"/predict?source={url}", JPEG).status == 400
    assert fetched == []


def test_slow_clients_get_408_and_hold_up_nobody(server):
    silent, in_headers = (socket.create_connection(("127.0.0.1", server.port), timeout=60) for _ in range(2))
    in_headers.sendall(b"POST /predict HTTP/1.1\r\nHo")
    with silent, in_headers, server.begin(JPEG, sent=100) as in_body, server.begin(JPEG, sent=100) as cut:
        cut.shutdown(socket.SHUT_WR)
        assert "body is cut off" in reply_on(cut).json()["detail"]
        assert server.ask("/predict", JPEG).status == 200
        assert [reply_on(connection).status for connection in (silent, in_headers, in_body)] == [408] * 3


def test_health_metrics_and_the_schema(server):
    assert server.ask("/health").json() == {"status": "UP"}
    answered = 'lookonce_requests_total{path="/predict",status="200"}'
    before = server.metric(answered)
    answer = server.ask("/predict", JPEG).json()
    assert server.ask("/anything").status == 404
    assert server.metric(answered) == before + 1
    text = server.ask("/metrics").body.decode()
    assert "lookonce_model_seconds" in {family.name for family in text_string_to_metric_families(text)}
    assert "anything" not in text
    assert Prediction(**answer).model_dump(exclude_unset=True) == answer
    assert "413" in server.ask("/openapi.json").json()["paths"]["/predict"]["post"]["responses"]


def test_a_full_queue_refuses_and_sigterm_finishes_what_is_under_way():
    with running_server("--weights", ROOT / "data" / "demo.safetensors", *SLOW, "--max-queue", 2, "--json") as server:
        uploading = server.begin(JPEG, sent=100)
        server.process.send_signal(signal.SIGSTOP)  # so that all five are there before the first is done
        connections = [server.begin(PNG) for _ in range(5)]
        server.process.send_signal(signal.SIGCONT)
        wait_for(lambda: server.metric('lookonce_requests_total{path="/predict",status="503"}') == 2)
        server.process.terminate()
        replies = [reply_on(connection) for connection in connections]
        assert sorted(reply.status for reply in replies) == [200, 200, 200, 503, 503]
        assert {reply.headers["Retry-After"] for reply in replies} == {None, "1"}
        uploading.sendall(JPEG[100:])
        assert reply_on(uploading).status == 200
        assert server.process.wait(30) == 0 and '"images": 4' in server.log.read_text()


def test_another_address_needs_a_token_and_a_taken_port_is_named(server, monkeypatch, tmp_path):
    monkeypatch.delenv("LOOKONCE_TOKEN", raising=False)
    assert "Set LOOKONCE_TOKEN" in command("serve", "--host", "0.0.0.0", cwd=tmp_path, code=2).stderr
    with pytest.raises(InputError, match="Change --port"):
        serve.run(port=server.port)


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """A model for masks, with a token, and with its settings in detect's section of a file."""
    weights = ROOT / "tests" / "stored" / "format6" / "masks.safetensors"
    settings = write(
        tmp_path_factory.mktemp("locked") / "a.yaml", f"detect:\n  weights: {weights}\n  conf_thres: 0.02\n"
    )
    with running_server("--hyp", settings, env={"LOOKONCE_TOKEN": "s3cret\n"}) as server:
        yield server, settings


def test_a_token_guards_all_but_the_page_and_health(locked):
    server, settings = locked
    assert [server.ask(path).status for path in ("/", "/health", "/metrics", "/openapi.json")] == [200, 200, 401, 401]
    for wrong in ("", "Bearer s3cre", "Basic !", "Bearer é"):
        assert server.ask("/predict", JPEG, authorization=wrong).status == 401
    expected = detected(SAMPLE, hyp=settings)["boxes"]
    assert expected[0]["polygon"]
    for right in ("Bearer s3cret", f"Basic {base64.b64encode(b'anyone:s3cret').decode()}"):
        assert server.ask("/predict", JPEG, authorization=right).json()["boxes"] == expected
    assert server.ask("/metrics", authorization="Bearer s3cret", host="models.example").status == 200
    assert "s3cret" not in server.log.read_text()


@pytest.fixture
def page(browser):
    """Any script error fails the test, and so does a request to another machine."""
    page, trouble = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: "//127.0.0.1:" in request.url or trouble.append(request.url))
    yield page
    page.close()
    assert trouble == []


def drawn_share(server, window):
    """Of the pixels in this window of the sample, those that the page's picture has painted over."""
    files = SAMPLE, io.BytesIO(server.ask("/picture", JPEG).body)
    plain, drawn = (np.array(Image.open(file).crop(window), int) for file in files)
    return (np.abs(drawn - plain).max(axis=2) > 20).mean()


def test_the_page_shows_the_objects_of_a_dropped_picture(server, page):
    page.goto(f"http://127.0.0.1:{server.port}/")
    drop = """([bytes, name]) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
      document.getElementById("drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(drop, [list(JPEG), "<i>.jpg"])
    page.wait_for_selector("#rows tr")
    boxes = server.ask("/predict", JPEG).json()["boxes"]
    assert page.inner_text("#status") == f"<i>.jpg: {len(boxes)} objects."
    assert page.locator("#rows td:first-child").all_inner_texts() == [box["name"] for box in boxes]
    assert page.evaluate("picture.decode().then(() => picture.naturalWidth)") == Image.open(SAMPLE).width
    left, top, _, bottom = map(round, boxes[0]["xyxy"])
    assert drawn_share(server, (left, top, left + 1, bottom)) > 0.5
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.evaluate(drop, [list(b"hello"), "notes.txt"])
    assert "notes.txt: " in page.wait_for_selector("#status.failed").inner_text()
    assert not page.is_visible("#result")


@pytest.mark.parametrize("kind", ["TIFF", "WEBP"])
def test_the_page_shows_the_picture_upright_whatever_the_browser_makes_of_its_file(server, page, kind):
    upright = Image.new("RGB", (200, 100), "blue")
    upright.paste("red", (0, 0, 100, 50))
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(upright.rotate(90, expand=True), kind, exif=exif)
    page.goto(f"http://127.0.0.1:{server.port}/")
    page.set_input_files("#file", {"name": f"a.{kind}", "mimeType": f"image/{kind.lower()}", "buffer": content})
    page.wait_for_selector("#result")
    page.evaluate("picture.decode()")
    shown = Image.open(io.BytesIO(page.locator("#picture").screenshot())).convert("RGB")
    colours = [shown.getpixel((shown.width * x // 4, shown.height * y // 4)) for y in (1, 3) for x in (1, 3)]
    assert [(red > 200, blue > 200) for red, _, blue in colours] == [(True, False), *[(False, True)] * 3]


def test_the_page_asks_for_the_token_and_draws_masks(locked, page):
    page.goto(f"http://127.0.0.1:{locked[0].port}/")
    page.set_input_files("#file", SAMPLE)
    for wrong in ("s3cre", "s3cret\u2019"):
        page.fill("#token", wrong)
        page.evaluate("document.getElementById('status').textContent = ''")
        page.press("#token", "Enter")
        page.wait_for_selector("#status:has-text('token is wrong')")
    page.fill("#token", "s3cret")
    page.press("#token", "Enter")
    page.wait_for_selector("#rows tr")
    assert page.evaluate("picture.decode().then(() => picture.naturalWidth)") == Image.open(SAMPLE).width

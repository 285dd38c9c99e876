"""serve.py with cameras: /counts, /metrics, other sites' pages, and its own page in Chromium."""

import csv
import json
import signal
from contextlib import closing

import numpy as np
import pytest
from helpers import SAMPLE, serving, wait_for, write
from servers import running_server
from streams import Camera

import serve
from utils.errors import InputError
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings

LOGIN, TOKEN = "admin:s3cr@t/#pw", "Bearer open"
NAME = '<img src=x> "é"'
WHOLE = [0, 0, 1, 0, 1, 1, 0, 1]


@pytest.fixture(scope="module")
def shop(demo_onnx, tmp_path_factory):
    """A settings file with one camera that is up, and one that is down."""
    up, down, folder = Camera("http", LOGIN, rate=5), Camera("http", LOGIN), tmp_path_factory.mktemp("shop")
    down.stop()
    urls = [f"http://{LOGIN}@127.0.0.1:{camera.port}/live" for camera in (up, down)]
    sources = {
        NAME: {"source": urls[0], "zone": {"all": WHOLE}, "line": {"door": [80, 0, 80, 240]}},
        "yard": {"source": urls[1], "line": {"gate": [10, 20, 30, 40]}},
    }
    settings = {"weights": str(demo_onnx), "project": str(folder), "exist_ok": True, "sources": sources}
    yield write(folder / "shop.yaml", json.dumps({"detect": settings}))
    up.stop()


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Two other sites, of which the first is allowed."""
    folder = write(tmp_path_factory.mktemp("site") / "page.html", "<!doctype html>").parent
    with serving(folder) as allowed, serving(folder) as other:
        yield allowed, other


@pytest.fixture(scope="module")
def server(shop, sites):
    with running_server("--hyp", shop, "--allow-origin", f"{sites[0]}/") as server:
        wait_for(lambda: server.ask("/counts").json()["sources"][NAME]["frames"] > 10)
        yield server


@pytest.fixture
def page(browser):
    with closing(browser.new_context(permissions=["clipboard-read", "clipboard-write"])) as context:
        page, errors = context.new_page(), []
        page.set_viewport_size({"width": 1280, "height": 900})
        page.on("pageerror", errors.append)
        yield page
        assert errors == []


def test_counts_and_metrics_agree_with_the_events_and_show_no_password(server, shop):
    report = server.ask("/counts").json()
    events = list(csv.DictReader(shop.with_name("exp").joinpath("events.csv").read_text("utf-8").splitlines()))
    assert report["counts_by_source"][NAME]["all"]["entries"] == report["counts"]["all"]["entries"] == len(events) > 0
    assert report["counts_by_source"]["yard"]["gate"]["total"] == 0
    assert [state["state"] for state in report["sources"].values()] == ["up", "down"]
    label = NAME.replace('"', '\\"')
    assert server.metric(f'lookonce_entries_total{{name="all",source="{label}"}}') == len(events)
    assert server.metric(f'lookonce_source_up{{source="{label}"}}') == 1
    assert b'lookonce_crossings_total{direction="in",name="gate",source="yard"} 0' in server.ask("/metrics").body
    assert server.ask("/predict", SAMPLE.read_bytes()).json()["boxes"]
    assert server.ask("/frame?source=yard").status == 404
    answers = [server.ask(path).body for path in ("/", "/counts", "/regions", "/metrics", "/openapi.json")]
    assert not any(b"s3cr" in content for content in (*answers, server.log.read_bytes()))


def test_only_the_named_sites_pages_may_call_it(server, sites, page):
    url = f"http://127.0.0.1:{server.port}"
    for site, is_allowed in zip(sites, (True, False), strict=True):
        page.goto(f"{site}/page.html")
        for options in ({}, {"headers": {"Authorization": TOKEN}}):  # the second is preceded by a preflight
            script = "([url, options]) => fetch(url, options).then(answer => answer.ok, () => false)"
            assert page.evaluate(script, [f"{url}/counts", options]) == is_allowed
    script = """([url, source]) => Object.assign(new Image(), {src: `${url}/frame?${new URLSearchParams({source})}`})
        .decode().then(() => true, () => false)"""
    assert not page.evaluate(script, [url, NAME])
    assert server.ask("/counts", origin=sites[1]).status == 403
    assert server.ask("/counts", origin=sites[0], host="shop.example").status == 403


@pytest.mark.parametrize("origin", ["*", "null", "shop.example", "https://shop.example/page", "https://*.example"])
def test_an_origin_is_one_site(origin):
    with pytest.raises(InputError, match="--allow-origin: expected a site with no path or wildcard"):
        serve.run(allow_origin=origin)


def test_what_is_drawn_on_the_page_is_copied_as_yaml_that_the_server_takes(server, shop, page, tmp_path):
    page.goto(f"http://127.0.0.1:{server.port}")
    camera = page.locator(".camera").first
    page.wait_for_function("() => document.querySelector('.camera img')?.naturalWidth === 320")
    first_picture = camera.locator("img").get_attribute("src")
    page.wait_for_function("old => document.querySelector('.camera img').src !== old", arg=first_picture)
    assert page.locator(".camera h2").all_inner_texts() == [NAME, "yard"]
    assert page.locator(".state").all_inner_texts() == ["up", "no picture"]
    entries = server.ask("/counts").json()["counts"]["all"]["entries"]
    assert camera.locator(".totals").all_inner_texts() == ["0 in, 0 out", f"{entries} entered, {entries} inside"]

    def place(x, y):
        box = camera.locator("svg").bounding_box()
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    def drag(start, end):
        page.mouse.move(*place(*start))
        page.mouse.down()
        page.mouse.move(*place(*end), steps=2)
        page.mouse.up()

    camera.get_by_text("Add a line").click()
    for point in ((0.1, 0.5), (0.9, 0.6)):
        page.mouse.click(*place(*point))
    camera.get_by_text("Add a zone").click()
    for point in ((0.4, 0.1), (0.8, 0.1), (0.4, 0.4), (0.7, 0.4), (0.4, 0.1)):
        page.mouse.click(*place(*point))
    assert "The sides of zone1 cross" in page.inner_text("#fault") and page.is_disabled("#copy")
    drag((0.4, 0.4), (0.9, 0.3))
    camera.locator("tr").nth(2).get_by_text("Flip").click()
    camera.locator("tr").nth(1).get_by_text("Remove").click()
    camera.locator("input").last.fill("no: #1 \x85'")
    assert camera.locator(".totals").all_inner_texts() == ["0 in, 0 out", "not counted yet", "not counted yet"]
    page.click("#copy")
    page.get_by_text("Copied").wait_for()

    copied = write(tmp_path / "regions.yaml", page.evaluate("navigator.clipboard.readText()"))
    settings = resolve_settings(DetectSettings, {"hyp": [shop, copied]})
    own = settings.of_camera(NAME)
    expected = {
        "door": [(0.25, 0), (0.25, 1)],
        "line1": [(0.9, 0.6), (0.1, 0.5)],
        "no: #1 \x85'": [(0.4, 0.1), (0.8, 0.1), (0.9, 0.3), (0.7, 0.4)],
    }
    for region, (name, points) in zip((*own.line.regions, *own.zone.regions), expected.items(), strict=True):
        assert region.name == name
        np.testing.assert_allclose(region.points, points, atol=0.005)
    assert settings.of_camera("yard").line.regions[0].points == ((10, 20), (30, 40))  # its frame's size is unknown

    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth === 390")


def test_with_a_token_the_page_asks_for_it_and_a_restart_has_the_same_totals(shop, page):
    def report():
        return server.ask("/counts", authorization=TOKEN).json()

    flags = "--hyp", shop, "--name", "again", "--token", "open"
    with running_server(*flags) as server:
        assert {server.ask(path).status for path in ("/counts", "/regions", "/frame?source=yard")} == {401}
        page.goto(f"http://127.0.0.1:{server.port}")
        page.fill("#token", "open")
        page.press("#token", "Enter")
        page.wait_for_function("() => document.querySelector('.camera img')?.naturalWidth === 320")
        wait_for(lambda: report()["sources"][NAME]["frames"] > 10)
        entries = report()["counts"]["all"]["entries"]
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0
    page.get_by_text("The server gives no answer").wait_for()
    with running_server(*flags) as server:
        assert report()["counts"]["all"]["entries"] == entries > 0

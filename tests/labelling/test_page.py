"""The labelling page, in Chromium."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import picture
from pages import Stage
from PIL import Image
from playwright.sync_api import expect
from sittings import box, label_process, sitting

import train
from utils.core.geometry.boxes import overlaps
from utils.datasets.load import load_dataset
from utils.datasets.shapes import NAMES, write_shapes

expect.set_options(timeout=90_000)


@pytest.fixture
def open_page(browser):
    """A script's error, or a request to another server, fails the test."""
    contexts, trouble = [], []

    def open_page(client, width=1280, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: client.url in request.url or trouble.append(request.url))
        page.goto(client.url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert trouble == []


@pytest.fixture
def client():
    for index in range(3):
        picture(Path(f"photos/{index}.jpg"), (400, 300))
    with sitting("photos", names=["cat", "dog"]) as client:
        yield client


def settled(page, name=None):
    """Once the page shows a picture and has saved all."""
    if name:
        expect(page.locator("#name")).to_have_text(name)
    page.wait_for_selector("body[aria-busy=false] #saved:text-is('Saved')")
    expect(page.locator("#hint")).not_to_contain_text("Looking")
    return Stage(page)


def saved(client, page):
    """The boxes that the server has for the page's picture, as rows that end in the class."""
    settled(page)
    boxes = client.open({"id": page.evaluate("location.hash")[1:]})["boxes"]
    return [[*map(round, one["box"]), one["class"]] for one in boxes]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


@pytest.mark.parametrize("width", [1280, 390])
def test_from_photos_to_a_model_with_a_kill_on_the_way(open_page, tiny, width, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # so that it loads only the shipped weights
    monkeypatch.setenv("HF_HOME", "empty")
    data = write_shapes(Path("set"), {"train": 4})[-1]
    truth = {record.path.name: record.labels for record in load_dataset(str(data)).records}
    flags = "--data", "set/images", "--out", "out", "--names", *NAMES

    def box_all(page):
        stage, labels = Stage(page), truth[Path(page.inner_text("#name")).name]
        for _ in range(page.locator(".around").count()):  # what the assistant has offered
            press(page, "ArrowDown", "Delete")
        for xyxy, class_id in zip(labels.boxes_xyxy, labels.classes, strict=True):
            stage.drag(xyxy[:2], xyxy[2:])
            press(page, str(class_id + 1), "Escape")
        return len(labels)

    def accept(page, count):
        press(page, "Enter")
        expect(page.locator("#counts")).to_contain_text(f"{count} finished")
        settled(page)

    with label_process(*flags, "--port", 0) as first:
        page = open_page(first, width)
        settled(page)
        press(page, "m")  # no snapping
        box_all(page)
        accept(page, 1)
        name = page.inner_text("#name")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        first.process.kill()
        count = box_all(page)
        expect(page.locator("#trouble")).to_contain_text("does not answer")
    assert len(load_dataset("out").records) == 1

    with label_process(*flags, "--port", first.port) as second:
        page.once("dialog", lambda dialog: dialog.accept())
        page.reload()
        assert len(saved(second, page)) == count and page.inner_text("#name") == name
        accept(page, 2)
        box_all(page)
        press(page, "Enter")
        expect(page.locator("#counts")).to_contain_text("3 finished")

    records = load_dataset("out", strict=True).records
    assert len(records) == 3
    for record in records:
        true = truth[record.path.name]
        assert record.labels.classes.tolist() == true.classes.tolist()
        assert overlaps(record.labels.boxes_xyxy, true.boxes_xyxy).diagonal().min() > 0.9
    run = train.run(**tiny | {"data": "out", "epochs": 1})
    assert Path(run.save_dir, "weights", "best.safetensors").exists()


def test_drawing_moving_sizing_deleting_and_undoing(client, open_page):
    page = open_page(client)
    stage = settled(page, "0.jpg")
    stage.drag((150, 150), (50, 60))
    assert saved(client, page) == [[50, 60, 150, 150, 0]]
    stage.drag((100, 100), (399, 100), (110, 120))  # to the edge, and back
    stage.drag((160, 170), (200, 190))
    stage.drag((100, 100), (100.4, 100))  # a slip
    press(page, "2")
    assert saved(client, page) == [[60, 80, 200, 190, 1]]
    page.keyboard.down("Shift")
    stage.drag((100, 100), (120, 130))
    page.keyboard.up("Shift")
    press(page, "1", "Shift+ArrowRight", "Shift+Alt+ArrowDown")
    both = [[60, 80, 200, 190, 1], [101, 100, 121, 131, 0]]
    assert saved(client, page) == both
    stage.click((70, 150))
    press(page, "Delete")
    assert saved(client, page) == both[1:]
    press(page, *["Control+z"] * 8)
    assert saved(client, page) == [[50, 60, 150, 150, 0]]
    press(page, *"r" * 7)
    assert saved(client, page) == both

    place, whole = stage.on_screen((300, 40)), page.get_attribute(".stage > svg", "viewBox")
    page.mouse.move(*place)
    page.mouse.wheel(0, -300)
    expect(page.locator(".stage > svg")).not_to_have_attribute("viewBox", whole)
    np.testing.assert_allclose(stage.on_screen((300, 40)), place, atol=2)
    stage.drag((300, 40), (310, 30), button="right")
    assert stage.on_screen((300, 40))[0] > place[0] + 20
    stage.drag((300, 40), (320, 70))
    assert saved(client, page)[2] == [300, 40, 320, 70, 0]


def test_offers_snapping_skipping_and_going_back(client, open_page):
    client.assistant.offered = None
    page = open_page(client)
    expect(page.locator("#hint")).to_contain_text("Looking for objects")
    client.assistant.offered, client.assistant.snapped = [[10, 10, 60, 60, 1]], [200, 100, 260, 160]
    stage = settled(page)
    assert page.get_attribute(".around", "stroke-dasharray") != "none"
    stage.drag((190, 95), (270, 170))
    expect(page.locator(".editable")).to_have_attribute("x", "200")
    press(page, "u")
    assert saved(client, page) == [[10, 10, 60, 60, 1], [190, 95, 270, 170, 0]]
    press(page, "u")
    stage.click((230, 130))
    expect(page.locator(".editable")).to_have_attribute("x", "200")
    page.click("#classes >> text=dog")
    for key, name in [("Enter", "1.jpg"), ("s", "2.jpg"), ("ArrowLeft", "1.jpg"), ("ArrowLeft", "0.jpg")]:
        settled(page)
        press(page, key)
        settled(page, name)
    press(page, "s", "ArrowDown", "d")
    assert saved(client, page) == [[200, 100, 260, 160, 1]]
    assert [record.labels.boxes_xyxy.tolist() for record in load_dataset("out").records] == [[[200, 100, 260, 160]]]
    press(page, "End")
    settled(page, "2.jpg")
    press(page, "Enter")
    settled(page, "Done")
    page.click("text=Go back to a picture")
    page.click("#pictures >> text=1.jpg")
    settled(page, "1.jpg")
    assert page.inner_text("#state") == "skipped"


def test_classes_are_named_in_the_page_and_stay_text(open_page):
    picture(Path("photos/<img src=x onerror=alert(1)>.jpg"))
    with sitting("photos", token="secret") as client:
        page = open_page(client)
        page.fill("#token input", "secret")
        press(page, "Enter")
        settled(page, "<img src=x onerror=alert(1)>.jpg").drag((10, 10), (50, 50))
        page.click("[aria-label='Rename object']")
        page.keyboard.type("<b>sad</b>\n")  # these letters are keys of the editor too
        for number in range(2, 13):
            expect(page.locator(".class")).to_have_count(number - 1)
            page.fill("#new-class input", f"class {number}")
            press(page, "Enter")
        expect(page.locator(".class")).to_have_count(12)
        assert page.text_content(".stage text") == "<b>sad</b>"
        page.evaluate(
            """for (const key of "12")  // with no time between them, however busy the machine is
            document.body.dispatchEvent(new KeyboardEvent("keydown", { key, code: `Digit${key}`, bubbles: true }))"""
        )
        assert page.text_content(".stage text") == "class 12"
        press(page, "u", "Enter")
        settled(page, "Done")
    dataset = load_dataset("out")
    assert dataset.names[:2] == ("<b>sad</b>", "class 2") and dataset.records[0].labels.classes.tolist() == [0]


def test_a_second_tabs_boxes_are_kept_and_shown_before_they_are_accepted(client, open_page):
    page = open_page(client)
    stage = settled(page)
    stage.drag((10, 10), (50, 50))
    settled(page)
    client.save(other := client.next(), [*other["boxes"], box(100, 100, 150, 150, 1)])
    press(page, "Enter")
    expect(page.locator("#hint")).to_contain_text("another tab")
    assert len(saved(client, page)) == page.locator(".around").count() == 2
    assert json.loads(Path("out/annotations/instances_train.json").read_text())["images"] == []
    press(page, "u", "Enter")
    settled(page, "1.jpg")
    assert len(load_dataset("out").records[0].labels) == 2


def test_fingers_draw_size_and_pinch(client, open_page):
    page = open_page(client, 390, has_touch=True, is_mobile=True)
    stage = settled(page)
    stage.swipe([(50, 50), (150, 150)])
    stage.swipe([(155, 155), (205, 185)])
    assert saved(client, page) == [[50, 50, 200, 180, 0]]
    width = np.ptp([stage.on_screen((x, 0))[0] for x in (50, 200)])
    stage.swipe([(150, 120), (100, 120)], [(250, 120), (300, 120)])
    assert np.ptp([stage.on_screen((x, 0))[0] for x in (50, 200)]) == pytest.approx(2 * width, rel=0.05)
    assert saved(client, page) == [[50, 50, 200, 180, 0]]
    page.tap("#accept")
    settled(page, "1.jpg")


def test_the_browser_turns_a_photo_as_the_model_does(open_page):
    marked = np.zeros((40, 80, 3), np.uint8)
    marked[:20, :20] = 255
    Path("photos").mkdir()
    for orientation in (2, 6, 8):
        exif = Image.Exif()
        exif[0x112] = orientation
        Image.fromarray(marked).save(f"photos/{orientation}.jpg", exif=exif)
    brightness = """([x, y]) => { const canvas = new OffscreenCanvas(80, 80).getContext("2d");
        canvas.drawImage(document.querySelector(".stage img"), 0, 0);
        return canvas.getImageData(x, y, 1, 1).data[0]; }"""
    with sitting("photos") as client:
        page = open_page(client)
        for orientation, corner in {2: [75, 5], 6: [35, 5], 8: [5, 75]}.items():
            settled(page, f"{orientation}.jpg")
            assert page.evaluate(brightness, corner) > 200 > 50 > page.evaluate(brightness, [5, 5])
            press(page, "s")

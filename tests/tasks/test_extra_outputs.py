"""A further output of a head stays with its box, from the back end to predictions.jsonl."""

import json
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest

import detect
from utils.core.images import write_image
from utils.core.instances import Instances
from utils.core.tiling import Framing, tile_windows
from utils.devices.description import DeviceInfo
from utils.inference.model_finder import ModelFinder
from utils.inference.nms import Nms
from utils.inference.predictor import PredictOptions, Predictor
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings
from utils.storage.card import ModelCard
from utils.tasks.task import BOXES
from utils.video.frames import Frame
from utils.video.outputs.tables import RowFile, json_line
from utils.video.sources import Source, list_sources

STRIDE = 8
SIZE = (320, 160)
# Each rectangle's box, by its shade: its value in the green channel.
RECTANGLES = {40: [8, 12, 48, 52], 120: [60, 80, 260, 140], 200: [272, 20, 308, 60]}
NMS = Nms(conf_thres=0.25, iou_thres=0.5, max_det=100)
WHOLE = PredictOptions(Framing(320), NMS)
AUGMENTED = PredictOptions(Framing(320), NMS, augment=True)
TILED = PredictOptions(Framing(160, tile=160), NMS)
TILED_AND_AUGMENTED = PredictOptions(TILED.framing, NMS, augment=True)


class RectangleFinder:
    """Each cell inside a red rectangle gives its box, and two further outputs: its shade, and the input's size.

    It is most confident for inputs of `best_size`, so a test can choose which view's boxes survive NMS.
    """

    name = "rectangles"
    card = ModelCard(("rectangle",), stride=32, imgsz=320)
    device = DeviceInfo()

    def __init__(self, best_size):
        self.best_size = best_size

    def __call__(self, images):
        outputs = [self.cells_of(image) for image in images]
        return {name: np.stack([output[name] for output in outputs]) for name in outputs[0]}

    def cells_of(self, image):
        size = image.shape[1], image.shape[0]
        count, regions, stats, _ = cv2.connectedComponentsWithStats((image[..., 0] > 127).astype(np.uint8))
        boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]).astype(np.float32)
        shades = np.array([np.median(image[regions == region, 1]) for region in range(count)], np.float32)
        cell_regions = regions[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE].ravel()  # (N,); 0 is the background
        confidence = 0.9 if size == self.best_size else 0.6
        return {
            "boxes_xyxy": boxes[cell_regions],
            "scores": np.where(cell_regions > 0, confidence, 0).astype(np.float32)[:, None],
            "shade": shades[cell_regions],
            "input_size": np.tile(size, (len(cell_regions), 1)),
        }


def scene(rectangles=RECTANGLES):
    image = np.zeros((SIZE[1], SIZE[0], 3), np.uint8)
    for shade, (left, top, right, bottom) in rectangles.items():
        image[top:bottom, left:right] = 255, shade, 0
    return image


def predictor(best_size):
    return Predictor(RectangleFinder(best_size), RectangleFinder.card, Path("rectangles"))


def assert_each_box_has_its_shade(boxes, shades, rectangles=RECTANGLES):
    assert sorted(shades) == sorted(rectangles)
    np.testing.assert_allclose(boxes, [rectangles[shade] for shade in shades], atol=2)


CASES = pytest.mark.parametrize(
    ("options", "best_size"),
    [
        pytest.param(WHOLE, (320, 160), id="nms"),
        pytest.param(AUGMENTED, (288, 160), id="mirrored view"),
        pytest.param(AUGMENTED, (224, 128), id="smallest view"),
        pytest.param(TILED, (160, 160), id="tiles"),
        pytest.param(TILED_AND_AUGMENTED, (128, 128), id="smallest view of tiles"),
    ],
)


@CASES
def test_a_further_output_arrives_as_a_column(options, best_size):
    (found,) = predictor(best_size).predict([scene()], [SIZE], options)
    assert_each_box_has_its_shade(found.boxes_xyxy, found.shade.tolist())
    assert found.input_size.tolist() == [list(best_size)] * 3


def test_an_object_that_no_tile_holds_whole_keeps_its_column():
    left, _, right, _ = RECTANGLES[120]
    windows = tile_windows(SIZE, TILED.framing.tile, TILED.framing.overlap)
    assert len(windows) > 1 and not any(window[0] <= left and right <= window[2] for window in windows)
    (found,) = predictor((160, 160)).predict([scene()], [SIZE], TILED)
    joined = found[found.shade == 120]
    assert joined.boxes_xyxy.tolist() == [RECTANGLES[120]]
    assert joined.input_size.tolist() == [[160, 160]]  # from the tiles, not from the pass over the whole image


def test_each_image_of_a_batch_gets_its_own_values():
    batch = [RECTANGLES, {}, {77: RECTANGLES[40]}]
    first, empty, last = predictor((320, 160)).predict([scene(part) for part in batch], [SIZE] * 3, AUGMENTED)
    assert_each_box_has_its_shade(first.boxes_xyxy, first.shade.tolist())
    assert_each_box_has_its_shade(last.boxes_xyxy, last.shade.tolist(), batch[2])
    assert (empty.shade.shape, empty.input_size.shape) == ((0,), (0, 2))


@CASES
def test_a_further_output_is_a_key_in_the_jsonl(tmp_path, options, best_size):
    write_image(tmp_path / "in" / "a.png", scene())
    write_image(tmp_path / "in" / "b.png", scene({}))
    table = tmp_path / "predictions.jsonl"
    stages = [RowFile(table, partial(json_line, RectangleFinder.card.names, BOXES))]
    finder = ModelFinder(predictor(best_size), options)
    detect.detect(finder, list_sources(["in"]), stages, resolve_settings(DetectSettings, {}), None)

    boxes, no_boxes = (json.loads(line)["boxes"] for line in table.read_text().splitlines())
    assert_each_box_has_its_shade([box["xyxy"] for box in boxes], [box["shade"] for box in boxes])
    assert [box["input_size"] for box in boxes] == [list(best_size)] * 3
    assert list(boxes[0]) == ["xyxy", "conf", "cls", "name", "shade", "input_size"]
    assert no_boxes == []


def jsonl_box(path, **columns):
    found = Instances(np.array([[1.0, 2, 3, 4]]), np.array([0]), confidence=np.array([0.5]), **columns)
    stage = RowFile(path, partial(json_line, ["cat"], BOXES))
    try:
        stage.process(Frame(Source("image", "a.png", "a.png", "a"), Framing(32), SIZE, scene), found)
    finally:
        stage.close(failed=False)
    return json.loads(path.read_text())["boxes"][0]


def test_a_column_of_any_type_gives_valid_json(tmp_path):
    points = np.array([[[0.5, np.nan], [np.inf, 2]]], np.float32)
    box = jsonl_box(tmp_path / "a.jsonl", points=points, track=np.array([7]), seen=np.array([True]))
    assert json.dumps([box["points"], box["track"], box["seen"]]) == "[[[0.5, null], [null, 2.0]], 7, true]"


def test_a_column_cannot_replace_a_key_of_the_format(tmp_path):
    with pytest.raises(ValueError, match="the column conf"):
        jsonl_box(tmp_path / "a.jsonl", conf=np.array([1]))

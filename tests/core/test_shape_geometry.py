"""Masks, oriented boxes and keypoints against shapely and pycocotools, and through every kind of move."""

import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given, strategies
from pycocotools import mask as coco_masks
from shape_samples import oriented_overlaps

from models.definition import read_definition
from models.shape_heads import OrientedHead
from utils.core.files import Place
from utils.core.geometry.affine import IDENTITY, hulls, move_points
from utils.core.geometry.masks import Bitmap, Patch, Polygons, mask_column, packed, sampled, unpacked
from utils.core.geometry.oriented import corners_of, xywhr_of
from utils.core.geometry.outlines import crossing_point, joined
from utils.core.instances import Instances
from utils.datasets.formats.shapes.bitmaps import coco_bitmap
from utils.inference.nms import Nms
from utils.tasks.box_assignment import Assignment
from utils.tasks.shape_losses import Assigned, oriented_losses

seeds = strategies.integers(0, 10**6)
# Whole numbers and eighths of a turn, so that edges often touch or lie on each other.
plain_boxes = strategies.tuples(
    *[strategies.integers(0, 8)] * 2,
    *[strategies.integers(1, 8)] * 2,
    strategies.integers(0, 7).map(lambda eighths: eighths * math.pi / 4),
)
any_boxes = strategies.tuples(
    *[strategies.floats(0, 30)] * 2, *[strategies.floats(0.5, 40)] * 2, strategies.floats(-7, 7)
)


def blob(rng, center=(50, 40), radius=30):
    angles = np.linspace(0, math.tau, 12, endpoint=False) + rng.uniform(0, 0.4, 12)
    return center + np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.3, 1, (12, 1)) * radius


def turn(degrees, zoom=1.0, shift=(0, 0)):
    cos, sin = zoom * math.cos(math.radians(degrees)), zoom * math.sin(math.radians(degrees))
    return np.array([[cos, -sin, shift[0]], [sin, cos, shift[1]]])


def with_mask(mask, box):
    return Instances(np.array([box], float), np.array([0]), mask=mask_column([mask]), mask_matrix=IDENTITY[None])


def painted(patch, size):
    canvas = np.zeros(size[::-1], bool)
    patch.paste(canvas)
    return canvas


def pixel_centers(width, height):
    return np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)


@given(strategies.lists(plain_boxes | any_boxes, min_size=2, max_size=6))
def test_turned_iou_equals_shapelys(boxes):
    corners = corners_of(np.array(boxes, float))
    polygons = shapely.polygons(corners)
    shared = shapely.area(shapely.intersection(polygons[:, None], polygons, grid_size=1e-10))
    expected = shared / (shapely.area(polygons)[:, None] + shapely.area(polygons) - shared)
    np.testing.assert_allclose(oriented_overlaps(corners, corners), expected, atol=1e-7)


@given(any_boxes)
def test_a_box_keeps_its_corners_through_xywhr(box):
    corners = corners_of(np.array([box]))
    ((_, _, width, height, angle),) = xywhr = xywhr_of(corners)
    assert width >= height - 1e-9 and -math.pi / 2 <= angle <= math.pi / 2
    assert oriented_overlaps(corners, corners_of(xywhr))[0, 0] == pytest.approx(1)


@given(seeds)
def test_oriented_nms_equals_the_plain_greedy_one(seed):
    rng = np.random.default_rng(seed)
    corners = corners_of(rng.uniform((0, 0, 3, 3, 0), (25, 25, 30, 10, 3), (40, 5)))
    scores = rng.random((40, 1))
    overlaps, expected = oriented_overlaps(corners, corners), []
    for cell in np.argsort(-scores[:, 0]):
        if (overlaps[cell, expected] <= 0.2).all():
            expected.append(cell)
    assert Nms(0, 0.2, max_det=9).select(hulls(corners), scores, corners)[0].tolist() == expected[:9]


def ideal_outputs(width, height, angle):
    stretch = math.log(width / height) / 2
    return {
        "boxes_xyxy": torch.tensor([[[40.0, 40, 60, 60]]]),
        "log_side": torch.tensor([[[math.log(width * height) / 2]]]),
        "stretch": torch.tensor([[[stretch * math.cos(2 * angle), stretch * math.sin(2 * angle)]]]),
        "turn": torch.tensor([[[math.cos(4 * angle), math.sin(4 * angle)]]]),
    }


def oriented_loss(outputs, width, height, angle):
    targets = {"xywhr": torch.tensor([[[50, 50, width, height, angle]]]), "classes": torch.zeros(1, 1)}
    assignment = Assignment(torch.zeros(1, 1).long(), torch.ones(1, 1), None, None, None)
    return sum(oriented_losses(Assigned(outputs, targets, assignment, ())).values()).item()


@pytest.mark.parametrize("sides", [(30, 10), (20, 20), (20.1, 20)])
@pytest.mark.parametrize("degrees", [0, -22.5, 17, 44.99, 45.01, 67.5, 89.99, 90, -90, 135])
def test_an_angle_has_no_jump_at_its_wrap_around_or_for_squares(sides, degrees):
    (width, height), angle = sides, math.radians(degrees)
    outputs = ideal_outputs(width, height, angle)
    geometry = OrientedHead(read_definition("n"), 1).for_inference(outputs["boxes_xyxy"], outputs)
    (left, top, right, bottom), (found_angle,) = geometry["boxes_xyxy"][0, 0], geometry["fields"][0, 0]
    boxes = np.array([[50, 50, right - left, bottom - top, found_angle], [50, 50, width, height, angle]])
    assert oriented_overlaps(corners_of(boxes[:1]), corners_of(boxes[1:]))[0, 0] > 0.999

    for same_box in ((width, height, angle), (width, height, angle + math.pi), (height, width, angle + math.pi / 2)):
        assert oriented_loss(outputs, *same_box) < 1e-4
    assert (
        oriented_loss(outputs, width, height, angle + 0.01) < 0.1 < oriented_loss(outputs, width, height, angle + 0.3)
    )


@given(seeds, strategies.floats(-180, 180))
def test_a_turned_mask_has_a_tight_box_and_is_sampled_where_it_lies(seed, degrees):
    rng = np.random.default_rng(seed)
    parts, matrix = (blob(rng), blob(rng, (75, 50), 15)), turn(degrees, 0.7, (5, 9))
    moved = with_mask(Polygons(parts), hulls(np.concatenate(parts))).transformed(matrix)
    union = shapely.union_all([shapely.Polygon(move_points(part, matrix)) for part in parts])
    np.testing.assert_allclose(moved.boxes_xyxy[0], union.bounds)

    left, top, right, bottom = union.bounds
    x, y = pixel_centers(16, 16)
    expected = shapely.contains_xy(union, left + x / 16 * (right - left), top + y / 16 * (bottom - top))
    assert (sampled(moved.mask.tolist(), moved.mask_matrix, moved.boxes_xyxy, 16)[0] == expected).all()


def test_a_window_shrinks_each_box_to_what_is_left_of_its_shape():
    diagonal = np.array([[0, 0], [4, 0], [100, 96], [100, 100], [96, 100], [0, 4]], float)
    labels = with_mask(Polygons((diagonal,)), (0, 0, 100, 100))
    np.testing.assert_allclose(labels.clipped((0, 0, 50, 100)).boxes_xyxy[0], (0, 0, 50, 54), atol=3.2)
    left, top, right, bottom = labels.clipped((70, 0, 100, 30)).boxes_xyxy[0]
    assert (right - left) * (bottom - top) == 0

    corners = corners_of(np.array([[50, 50, 100, 10, math.pi / 4]]))
    cut = Instances(hulls(corners), np.array([0]), corners=corners).clipped((0, 0, 50, 100))
    np.testing.assert_allclose(xywhr_of(cut.corners)[0, 2:], (55, 10, math.pi / 4), atol=1e-3)

    points = Instances(np.array([[0.0, 0, 100, 20]]), np.array([0]), keypoints=np.array([[[10.0, 5, 2], [90, 5, 2]]]))
    moved = points.clipped((0, 0, 50, 100)).scaled((2, 2)).shifted((1, 0))
    assert moved.keypoints.tolist() == [[[21, 10, 2], [181, 10, 0]]]


@given(seeds, strategies.floats(0.05, 1))
def test_a_bitmap_equals_pycocotools_in_every_form(seed, density):
    pixels = np.random.default_rng(seed).random((6, 9)).repeat(3, 0).repeat(5, 1) < density
    pixels[4, 7] = True
    encoded = coco_masks.encode(np.asfortranarray(pixels.astype(np.uint8)))
    bitmap = unpacked(packed(coco_bitmap(encoded["counts"].decode(), encoded["size"], Place("a"))))
    assert (painted(bitmap.decoded(), (45, 18)) == pixels).all()
    assert (bitmap.area(), bitmap.run_ends.tolist()) == (pixels.sum(), Bitmap.of(pixels).run_ends.tolist())
    points = np.stack(pixel_centers(49, 22), -1) - 2
    assert (bitmap.holds(points) == np.pad(pixels, 2)).all()
    assert (painted(bitmap.patch(turn(0, 2), None), (90, 36))[1::2, 1::2] == pixels).all()


def test_one_outline_keeps_a_masks_parts_and_holes():
    pixels = np.zeros((40, 64), bool)
    pixels[2:30, 3:33], pixels[10:20, 12:22], pixels[25:38, 45:60] = True, False, True
    outline = joined(Patch(0, 0, pixels).outlines())
    assert crossing_point(outline) is None
    filled = sampled([Polygons((outline,))], IDENTITY[None], np.array([[0.0, 0, 64, 64]]), 64)[0, :40]
    assert (filled != pixels).sum() <= 4  # the hole's corners are cut


@given(seeds)
def test_crossings_are_found_where_shapely_finds_them(seed):
    rng = np.random.default_rng(seed)
    assert crossing_point(blob(rng)) is None
    tangled = rng.uniform(0, 1e5, (5, 2))
    assert (crossing_point(tangled) is None) == shapely.LinearRing(tangled).is_simple

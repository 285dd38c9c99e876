"""A column that Instances knows nothing about stays with its row, whatever is done to the table."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utils.core.instances import Instances

COUNTS = st.lists(st.integers(0, 5), min_size=1, max_size=6)


def numbered(count):
    """Each object's class, box and `tag` all follow from its number."""
    numbers = np.arange(count)
    boxes = (numbers[:, None] * 10 + np.array([0, 1, 5, 7])).astype(np.float32)
    return Instances(boxes, numbers, tag=np.stack([numbers, -numbers], axis=1))


def assert_holds(instances, numbers):
    expected = numbered(max(numbers, default=-1) + 1)
    assert len(instances) == len(numbers)
    assert instances.columns.keys() == expected.columns.keys()
    for name, column in expected.columns.items():
        np.testing.assert_array_equal(getattr(instances, name), column[numbers])


@given(st.lists(st.booleans(), max_size=8))
def test_a_mask_and_indices_select_the_same_rows(mask):
    table, numbers = numbered(len(mask)), np.flatnonzero(mask).tolist()
    assert_holds(table[np.array(mask, bool)], numbers)
    assert_holds(table[numbers], numbers)


@given(COUNTS, st.data())
def test_parts_join_in_any_order_whether_or_not_they_share_a_table(counts, data):
    parts = numbered(sum(counts)).split(counts)
    assert [len(part) for part in parts] == counts
    chosen = data.draw(st.lists(st.sampled_from(parts), min_size=1, max_size=5))
    numbers = [number for part in chosen for number in part.classes.tolist()]
    assert_holds(Instances.concatenate(chosen), numbers)
    assert_holds(Instances.concatenate([part[:] for part in chosen]), numbers)


def test_a_part_is_pickled_without_the_rest_of_its_table():
    part = numbered(10_000).split([9_998, 2])[1]
    pickled = pickle.dumps(part)
    assert len(pickled) < 1_000
    assert_holds(pickle.loads(pickled), [9_998, 9_999])


def test_rows_that_lack_a_column_get_zeros_in_it():
    plain = Instances(np.ones((1, 4), np.float32), np.array([7]))
    joined = Instances.concatenate([plain, numbered(3)[1:]])
    assert joined.tag.tolist() == [[0, 0], [1, -1], [2, -2]]


@given(st.floats(0.1, 4), st.floats(0.1, 4), st.floats(-50, 50), st.floats(-50, 50))
def test_scaling_and_shifting_is_the_affine_map_and_moves_only_the_boxes(scale_x, scale_y, shift_x, shift_y):
    table = numbered(4)
    moved = table.scaled([scale_x, scale_y]).shifted([shift_x, shift_y])
    mapped = table.transformed(np.array([[scale_x, 0, shift_x], [0, scale_y, shift_y]], np.float32))
    np.testing.assert_allclose(moved.boxes_xyxy, mapped.boxes_xyxy, atol=1e-3)
    for result in (moved, mapped):
        assert_holds(result.with_columns(boxes_xyxy=table.boxes_xyxy), [0, 1, 2, 3])
    assert_holds(table, [0, 1, 2, 3])


def test_an_object_outside_the_window_keeps_its_row_and_has_no_area():
    clipped = numbered(3).clipped([2, 0, 13, 100])
    assert clipped.boxes_xyxy.tolist() == [[2, 1, 5, 7], [10, 11, 13, 17], [13, 21, 13, 27]]


def test_a_missing_column_and_one_of_the_wrong_length_are_named():
    with pytest.raises(AttributeError, match="no column confidence"):
        _ = numbered(2).confidence
    with pytest.raises(ValueError, match="confidence has 3 rows, for 2 objects"):
        numbered(2).with_columns(confidence=np.ones(3))

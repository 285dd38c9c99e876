"""The pairing that tracking uses, against SciPy's."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from utils.core.assignment import cheapest_pairs


def test_a_row_gives_way_only_where_both_gain():
    assert np.array_equal(cheapest_pairs(np.array([[1.0, 2], [1.5, 9]]), 5), [[0, 1], [1, 0]])
    assert np.array_equal(cheapest_pairs(np.array([[0.0, 4], [4, 9]]), 5), [[0], [0]])
    assert np.array_equal(cheapest_pairs(np.array([[np.nan, 5], [np.inf, 1]]), 5), [[1], [1]])


@pytest.mark.parametrize("has_ties", [False, True])
def test_it_gains_as_much_as_scipys(has_ties):
    random = np.random.default_rng(0)
    for _ in range(400):
        costs, max_cost = random.normal(0, 3, random.integers(0, 25, 2)), random.integers(-5, 10)
        costs = costs.round() if has_ties else costs
        rows, columns = cheapest_pairs(costs, max_cost)
        gains = np.maximum(max_cost - costs, 0)
        assert len(set(rows)) == len(set(columns)) == len(rows)
        assert (costs[rows, columns] < max_cost).all()
        assert gains[rows, columns].sum() == pytest.approx(gains[linear_sum_assignment(-gains)].sum())

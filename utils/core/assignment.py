"""The cheapest pairing of rows with columns, by shortest augmenting paths (Jonker and Volgenant, 1987).

SciPy has this too, but would make the runtime's install a third larger.
"""

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats

Indices = NDArray[np.intp]
FREE = -1


def cheapest_pairs(costs: Floats, max_cost: float) -> tuple[Indices, Indices]:
    """The rows and columns of the best assignment, in which a pair is worth as much as it is under `max_cost`."""
    is_good = costs < max_cost
    rows, columns = np.flatnonzero(is_good.any(axis=1)), np.flatnonzero(is_good.any(axis=0))
    if not len(rows):
        return rows, columns
    # Each row gets a further column of its own, which stands for staying alone.
    alone = np.where(np.eye(len(rows), dtype=bool), max_cost, np.inf)
    chosen = _assigned_columns(np.hstack([np.where(is_good, costs, np.inf)[np.ix_(rows, columns)], alone]))
    is_paired = chosen < len(columns)
    return rows[is_paired], columns[chosen[is_paired]]


def _assigned_columns(costs: Floats) -> Indices:
    """(rows, columns) -> a different column for each row, with the lowest sum of costs."""
    column_of, row_of = np.full(len(costs), FREE), np.full(costs.shape[1], FREE)
    # Most rows simply get their cheapest column. Only those that find it taken need a search.
    wanted, first_rows = np.unique(costs.argmin(axis=1), return_index=True)
    column_of[first_rows], row_of[wanted] = wanted, first_rows
    prices = np.zeros(costs.shape[1])  # with these added, every row that has a column has its cheapest

    for new_row in np.flatnonzero(column_of == FREE).tolist():
        column, came_from = _nearest_free_column(costs, new_row, row_of, prices)
        while column != FREE:  # each row on the path moves on to the next column
            row = came_from[column]
            row_of[column] = row
            column_of[row], column = column, column_of[row]
    return column_of


def _nearest_free_column(costs: Floats, new_row: int, row_of: Indices, prices: Floats) -> tuple[int, Indices]:
    """Dijkstra's search. Also returns the row from which each column is reached, and raises the `prices` in place."""
    distances = costs[new_row] + prices
    came_from = np.full(len(prices), new_row)
    is_open = np.ones(len(prices), bool)
    while True:
        column = int(np.where(is_open, distances, np.inf).argmin())
        row = row_of[column]
        if row == FREE:
            prices += np.maximum(distances[column] - distances, 0)
            return column, came_from
        is_open[column] = False
        priced = costs[row] + prices
        through_row = distances[column] + priced - priced[column]
        is_shorter = is_open & (through_row < distances)
        distances[is_shorter], came_from[is_shorter] = through_row[is_shorter], row

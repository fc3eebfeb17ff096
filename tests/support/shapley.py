"""Shapley values from their definition, through a model's own prediction."""

import itertools
import math

import numpy as np
import pandas as pd


def compute_brute_force_shapley(predict, row, background, players=None):
    """Return the value of each player, a list of column indices, against the rows `background`.

    `predict` takes a table of the type of `background`.
    """
    cells, row = np.asarray(background), np.ravel(row)
    players = players or [[column] for column in range(len(row))]
    coalitions = list(itertools.product([False, True], repeat=len(players)))
    table = np.tile(cells, (len(coalitions), 1, 1))
    for rows, coalition in zip(table, coalitions, strict=True):
        for columns in itertools.compress(players, coalition):
            rows[:, columns] = row[columns]
    table = table.reshape(-1, len(row))
    if isinstance(background, pd.DataFrame):
        table = pd.DataFrame(table, columns=background.columns).astype(background.dtypes)
    means = np.asarray(predict(table), float).reshape(len(coalitions), -1).mean(axis=1)
    payoffs = dict(zip(coalitions, means, strict=True))
    values = np.zeros(len(players))
    for coalition, player in itertools.product(coalitions, range(len(players))):
        if not coalition[player]:
            joined = (*coalition[:player], True, *coalition[player + 1 :])
            weight = 1 / len(players) / math.comb(len(players) - 1, sum(coalition))
            values[player] += weight * (payoffs[joined] - payoffs[coalition])
    return values


def assert_matches_brute_force(attribution, predict, row, background, players=None, tolerance=1e-5):
    """Check the values, the baseline and the raw score of an exact `Attribution`."""
    expected = compute_brute_force_shapley(predict, row, background, players)
    baseline = np.mean(np.asarray(predict(background), float))
    actual = [*attribution.values.values(), attribution.baseline, attribution.raw_score]
    np.testing.assert_allclose(
        actual, [*expected, baseline, baseline + expected.sum()], rtol=tolerance, atol=tolerance
    )
    assert attribution.exact
    assert not attribution.standard_errors

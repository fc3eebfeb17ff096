"""Least-cost recourse for XGBoost as a MILP in HiGHS, in the encoding of Kantchelian et al. (2016).

It reads the booster's own JSON, and shares no code with the package.
"""

import json
import math

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array


class RecourseProgram:
    """The program of a binary `XGBClassifier`, for rows with no missing value.

    It has a binary variable `x < t` for each threshold, and a continuous one for each leaf. New
    values keep to the range of `X`, and to `decimals` (for each feature: a number, or None).
    """

    def __init__(self, model, X, decimals):
        content = json.loads(model.get_booster().save_raw("json"))
        trees = content["learner"]["gradient_booster"]["model"]["trees"]
        splits = sorted(
            {
                (feature, np.float32(threshold))
                for tree in trees
                for feature, threshold, left in zip(
                    tree["split_indices"],
                    tree["split_conditions"],
                    tree["left_children"],
                    strict=True,
                )
                if left >= 0
            }
        )
        self._variable_by_split = {split: index for index, split in enumerate(splits)}
        self._features, self._thresholds = map(np.array, zip(*splits, strict=True))
        self._lows, self._highs, self._decimals = X.min(axis=0), X.max(axis=0), decimals
        self._gains = [0.0] * len(splits)
        self._rows = [  # each has its coefficients by variable, and its bounds
            ({index: 1, index + 1: -1}, -math.inf, 0)
            for index in np.flatnonzero(self._features[:-1] == self._features[1:])
        ]
        for tree in trees:
            self._rows.append((self._add_subtree(tree, 0), 1, 1))
        leaves = model.apply(X[:1]).astype(int)[0]
        leaf_sum = sum(t["split_conditions"][leaf] for t, leaf in zip(trees, leaves, strict=True))
        self._base_score = float(model.predict(X[:1], output_margin=True)[0]) - leaf_sum

    def solve(self, row, sign, timeout, *, counts_changes=False):
        """Return the least cost at which `sign` times the raw score is positive.

        That is infinite if there is no such row, and None on a timeout.
        """
        objective, offset = np.zeros(len(self._gains)), 0.0
        lower, upper = np.zeros(len(self._gains)), np.ones(len(self._gains))
        gains = dict(enumerate(sign * np.array(self._gains)))
        rows = [*self._rows, (gains, -sign * self._base_score, math.inf)]
        for feature in np.unique(self._features):
            variables = np.flatnonzero(self._features == feature)
            costs = self._compute_cell_costs(feature, self._thresholds[variables], row[feature])
            for cell in np.flatnonzero(np.isinf(costs)):  # no value lies in it
                if cell == 0:
                    upper[variables[0]] = 0
                elif cell == len(variables):
                    lower[variables[-1]] = 1
                else:
                    rows.append(({variables[cell - 1]: 1, variables[cell]: -1}, 0, 0))
            costs = np.nan_to_num(costs, posinf=0)
            costs = np.sign(costs) if counts_changes else costs
            objective[variables] = -np.diff(costs)
            offset += costs[-1]
        entries = [(i, j, value) for i, row in enumerate(rows) for j, value in row[0].items()]
        row_indices, variable_indices, values = zip(*entries, strict=True)
        _, lows, highs = zip(*rows, strict=True)
        result = milp(
            1e3 * objective,  # scaled, since the absolute gap of HiGHS is 1e-6
            integrality=np.arange(len(objective)) < len(self._features),
            bounds=Bounds(lower, upper),
            constraints=LinearConstraint(
                coo_array((values, (row_indices, variable_indices))), lows, highs
            ),
            options={"time_limit": timeout, "mip_rel_gap": 1e-9},
        )
        if result.status == 2:
            return math.inf
        return result.fun / 1e3 + offset if result.success else None

    def _add_subtree(self, tree, node):
        """Add the variables and the constraints below `node`, and return its leaves' variables."""
        value = np.float32(tree["split_conditions"][node])
        if tree["left_children"][node] < 0:
            self._gains.append(float(value))
            return {len(self._gains) - 1: 1}
        left = self._add_subtree(tree, tree["left_children"][node])
        right = self._add_subtree(tree, tree["right_children"][node])
        variable = self._variable_by_split[tree["split_indices"][node], value]
        self._rows.append((left | {variable: -1}, -math.inf, 0))
        self._rows.append((right | {variable: 1}, -math.inf, 1))
        return left | right

    def _compute_cell_costs(self, feature, thresholds, original):
        """Return the least cost of a value in each interval between `thresholds`."""
        low, high, decimals = self._lows[feature], self._highs[feature], self._decimals[feature]
        if decimals is None:
            values = np.concatenate([thresholds, np.nextafter(thresholds, -math.inf)]).astype(float)
        else:
            steps = np.rint(thresholds.astype(float) * 10**decimals) + np.array([[-1], [0], [1]])
            values = steps.ravel() / 10**decimals
        values = np.append(np.clip(values, low, high), original)
        costs = np.full(len(thresholds) + 1, math.inf)
        cells = np.searchsorted(thresholds, values.astype(np.float32), side="right")
        np.minimum.at(costs, cells, abs(values - original) / (high - low))
        return costs

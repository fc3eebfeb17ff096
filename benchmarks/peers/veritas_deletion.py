"""Deletion over Veritas, for a class and in both formulations of a pair."""

import math
import time

import numpy as np
import veritas
from veritas import Config, HeuristicType, Interval, StopReason

STEPS_PER_CHECK = 20  # between two readings of the bounds
FINISHED = (StopReason.NO_MORE_OPEN, StopReason.OPTIMAL)


class VeritasExplainer:
    """Sufficiency checks on a `TreeEnsemble`.

    Each check takes rows of intervals, the fixed features and a deadline. It returns whether those
    features suffice, or raises `TimeoutError`.
    """

    def __init__(self, ensemble):
        self.feature_count = len(ensemble.inputs)
        self.used_features = set(np.concatenate([tree.feature for tree in ensemble.trees]).tolist())
        weights = np.array([-1.0, 1.0])[-len(ensemble.base_scores) :]  # a forest has both classes
        self.base_score = float(ensemble.base_scores @ weights)
        self.model = _convert_ensemble(ensemble, weights)
        second_copy = _convert_ensemble(ensemble, weights, self.feature_count)
        self.difference = self.model.concat_negated(second_copy)

    def run_deletion(self, check, rows, order, timeout):
        """Return the features that deletion in `order` keeps."""
        deadline = time.perf_counter() + timeout
        rows = list(map(_convert_row, rows))
        kept = set(order) & self.used_features
        for feature in order:
            if feature in kept and check(*rows, sorted(kept - {feature}), deadline):
                kept.remove(feature)
        return tuple(sorted(kept))

    def check_class(self, is_positive, row, fixed, deadline):
        """Search for a point of the other class. A tie goes to the negative class."""
        heuristic = HeuristicType.MIN_OUTPUT if is_positive else HeuristicType.MAX_OUTPUT
        config, level = _create_config(heuristic), 1e-12 - self.base_score
        config.ignore_state_when_worse_than = config.stop_when_atleast_bound_better_than = level
        search = config.get_search(self.model, [(i, row[i]) for i in fixed])
        while True:
            is_finished = _advance_search(search, deadline)
            if search.num_solutions() and (search.get_solution(0).output > level) != is_positive:
                return False
            if is_finished:
                return True

    def check_pair_jointly(self, a, b, fixed, deadline):
        """Search both boxes together for a point at which b's score exceeds a's."""
        config = _create_config(HeuristicType.MAX_OUTPUT)
        config.ignore_state_when_worse_than = 0.0
        config.stop_when_atleast_bound_better_than = 1e-12
        box = [(i, b[i]) for i in fixed] + [(i + self.feature_count, a[i]) for i in fixed]
        search = config.get_search(self.difference, box)
        while True:
            is_finished = _advance_search(search, deadline)
            if search.num_solutions() and search.get_solution(0).output > 1e-12:
                return False
            if is_finished:
                return True

    def check_pair_separately(self, a, b, fixed, deadline):
        """Tighten a's least score and b's greatest in turn, until they decide the check."""
        heuristics = HeuristicType.MIN_OUTPUT, HeuristicType.MAX_OUTPUT
        searches = [
            _create_config(heuristic).get_search(self.model, [(i, row[i]) for i in fixed])
            for heuristic, row in zip(heuristics, (a, b), strict=True)
        ]
        incumbents, bounds = [math.inf, -math.inf], [-math.inf, math.inf]
        is_finished = [False, False]
        while incumbents[0] >= incumbents[1] and bounds[0] < bounds[1]:
            for side, search in enumerate(searches):
                if is_finished[side]:
                    continue
                is_finished[side] = _advance_search(search, deadline)
                if search.num_solutions():
                    incumbents[side] = search.get_solution(0).output
                bounds[side] = (
                    incumbents[side] if is_finished[side] else search.current_bounds().best
                )
        return incumbents[0] >= incumbents[1]


def _convert_ensemble(ensemble, weights, feature_offset=0):
    """Copy the trees with exact thresholds, since Veritas's own converters round them."""
    converted = veritas.AddTree(1, veritas.AddTreeType.REGR)
    for source in ensemble.trees:
        tree = converted.add_tree()
        stack = [(0, tree.root())]
        while stack:
            node, copy = stack.pop()
            if source.feature[node] < 0:
                tree.set_leaf_value(copy, 0, source.value[node] @ weights)
                continue
            strict_threshold = math.nextafter(source.threshold[node], math.inf)
            tree.split(copy, int(source.feature[node]) + feature_offset, strict_threshold)
            stack += [(source.left[node], tree.left(copy)), (source.right[node], tree.right(copy))]
    return converted


def _convert_row(row):
    """Return the half-open interval that holds each value alone."""
    return [Interval(value, math.nextafter(value, math.inf)) for value in row.tolist()]


def _create_config(heuristic):
    config = Config(heuristic)
    config.max_memory = 2**31
    return config


def _advance_search(search, deadline):
    """Take some steps, and return whether the search has finished."""
    reason = search.steps(STEPS_PER_CHECK)
    if time.perf_counter() > deadline or reason == StopReason.OUT_OF_MEMORY:
        raise TimeoutError
    return reason in FINISHED

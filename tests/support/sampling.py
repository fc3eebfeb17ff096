"""Questions and assertions that the tests of errors and short explanations share."""

import numpy as np

from suffice import Explainer
from tests.support.brute_force import BruteForceErrors


def make_quadratic_question(seed, batch_sizes=None):
    """Return a class question on a black box with 9 features, and its brute-force errors.

    The size of each batch that the model scores is appended to `batch_sizes`, if that is given.
    """
    rng = np.random.default_rng(seed)
    X = rng.integers(4, size=(400, 9)).astype(float)
    weights = rng.normal(size=(9, 9))

    def predict(rows):
        if batch_sizes is not None:
            batch_sizes.append(len(rows))
        return np.einsum("ni,ij,nj->n", rows - 1.4, weights, rows - 1.4) > 0

    return Explainer(predict, data=X).why_class(X[0]), BruteForceErrors(predict, X[:1], X)


def compute_step_errors(explanation, true_error):
    """Return the true error of each prefix of an explanation's `steps`."""
    order = [feature for feature, _ in explanation.steps]
    return [float(true_error(order[: index + 1])) for index in range(len(order))]

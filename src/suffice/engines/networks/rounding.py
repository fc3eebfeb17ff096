"""Bounds on an objective in the model's own arithmetic, from exact outputs and error bounds."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.models.network import Network
from suffice.models.outputs import links
from suffice.models.outputs.heads import SoftmaxHead
from suffice.models.outputs.objectives import (
    LinearObjective,
    Objective,
    RawOutputs,
    perturb_outputs,
)
from suffice.models.outputs.softmax import SoftmaxObjective


class RoundingErrorBound(NamedTuple):
    """The rounding error of a network's link function, which adds to that of its raw outputs.

    Attributes
    ----------
    relative, absolute
        Bounds on the error of a float32 sigmoid's probability, which amounts to ever more log-odds
        as it nears 1. Both are 0 for any other link.
    link_error
        A bound on the error of any other link, in the units of the raw outputs.
    """

    relative: float
    absolute: float
    link_error: float

    @classmethod
    def from_model(cls, model: Network) -> RoundingErrorBound:
        """Return the bounds for the link and the precision of `model`."""
        head = model.head
        if model.is_float32 and head.link is links.sigmoid:
            return cls(2.0**-22, model.link_error + 2e-38, 0.0)
        if head.link is links.identity and not isinstance(head, SoftmaxHead):
            return cls(0.0, 0.0, 0.0)
        unit_roundoff = 2.0**-24 if model.is_float32 else 2.0**-53
        return cls(0.0, 0.0, (model.output_count + 8) * unit_roundoff)

    def shift_value(self, value: float, sign: float, offset: float) -> float:
        """Shift a linear objective by `offset`, and then by a float32 sigmoid's error.

        Parameters
        ----------
        value
            The exact value of the objective.
        sign
            The objective's first weight, so that `sign * value` is the sigmoid's log-odds.
        offset
            A signed error bound. The sigmoid's error is added in the same direction.

        Returns
        -------
        float
            The shifted value. It is infinite if the probability could round to 0 or 1.
        """
        value += offset
        if not self.relative or not math.isfinite(value):
            return value
        odds = math.exp(min(max(sign * value, -700), 700))
        direction = math.copysign(1, sign * offset)
        error = direction * (self.relative + self.absolute * (1 + 1 / odds))
        if min(error, -error * odds) <= -1:
            return math.copysign(math.inf, offset)
        return value + sign * (math.log1p(error) - math.log1p(-error * odds))

    def compute_radius(self, outputs: RawOutputs, error_bounds: NDArray[Any]) -> NDArray[Any]:
        """Combine the errors of the raw outputs and of the link.

        Parameters
        ----------
        outputs
            Exact raw outputs, of shape (outputs, points).
        error_bounds
            A bound on their rounding error, for each point.

        Returns
        -------
        NDArray
            A bound on both errors together for each point, in the units of the raw outputs.
        """
        if not self.relative:
            return np.asarray(error_bounds + self.link_error)
        above = self.bound_objective(LinearObjective((1.0,)), outputs, error_bounds) - outputs[0]
        below = self.bound_objective(LinearObjective((-1.0,)), outputs, error_bounds) + outputs[0]
        return np.asarray(np.minimum(np.maximum(above, below), 1e300))

    def bound_objective(
        self, objective: Objective, outputs: RawOutputs, error_bounds: Any
    ) -> NDArray[Any]:
        """Bound an objective from above, in the model's own arithmetic.

        Parameters
        ----------
        objective
            The function of the raw outputs.
        outputs, error_bounds
            As for `compute_radius`.

        Returns
        -------
        NDArray
            An upper bound for each point.
        """
        if isinstance(objective, LinearObjective):
            return self.bound_linear_objective(objective, objective.evaluate(outputs), error_bounds)
        if isinstance(objective, SoftmaxObjective):
            return objective.compute_upper_bound(outputs, error_bounds + self.link_error)
        perturbed = perturb_outputs(outputs, 2 * self.compute_radius(outputs, error_bounds))
        return np.asarray(np.max([*map(objective.evaluate, perturbed)], axis=0))

    def bound_linear_objective(
        self, objective: LinearObjective, values: NDArray[Any], error_bounds: Any
    ) -> NDArray[Any]:
        """Return `bound_objective` from the objective's exact `values` instead of the outputs."""
        errors = (error_bounds + self.link_error) * sum(map(abs, objective))
        if not self.relative:
            return np.asarray(values + errors)
        pairs = np.broadcast(values, errors)
        return np.array([self.shift_value(value, objective[0], error) for value, error in pairs])

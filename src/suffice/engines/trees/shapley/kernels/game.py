"""The game whose Shapley values both kernels compute.

A coalition of *players* takes its features from a foreground row, and the other features come from
a background row. A row *violates* a player at a leaf if it fails a test of that player on the path.
If both rows violate one player, no coalition reaches the leaf. Otherwise let the background row
violate `a` players and the foreground row `b`. The leaf is reached if the coalition has all of the
former and none of the latter. So each of the former gains `order_fractions[a - 1, b]` of the leaf's
value, and each of the latter loses `order_fractions[a, b - 1]` of it (Lundberg et al., 2020).
"""

from typing import NamedTuple

from suffice._utils.arrays import FloatArray, IntArray
from suffice._utils.jit.decorators import jit_inline_kernel
from suffice.engines.trees.kernels.layout import FlatForest


class TreeGame(NamedTuple):
    """The players and the payoff. A matrix of cells has the shape (used features, rows)."""

    players: IntArray  # (features,); the player of each feature
    cell_rows: IntArray  # (features,); the index of each used feature in a matrix of cells
    weights: FloatArray  # (outputs,); the payoff is this weighted sum of the raw outputs
    order_fractions: FloatArray  # [p, q] is p! q! / (p + q + 1)!


@jit_inline_kernel
def compute_leaf_payoff(forest: FlatForest, game: TreeGame, tree: int, leaf: int) -> float:
    """Return what the node `leaf` of `tree` adds to the payoff."""
    payoff = 0.0
    for column in range(forest.values.shape[1]):
        payoff += game.weights[forest.first_outputs[tree] + column] * forest.values[leaf, column]
    return payoff

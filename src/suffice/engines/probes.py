"""Probe rows, on which an engine's outputs are compared with the model's own predictions."""

from collections.abc import Callable, Sequence

import numpy as np

from suffice.engines.points import MAX_BATCH_CODES
from suffice.exceptions import SufficeError
from suffice.space.domains import FeatureValue
from suffice.space.space import Row

MAX_PROBE_COUNT = 128


def generate_probe_rows(
    samplers: Sequence[Callable[[np.random.Generator], list[FeatureValue]]], input_count: int
) -> list[Row]:
    """Combine the features' probe values at random, with a fixed seed.

    Parameters
    ----------
    samplers
        For each feature, a function that returns values likely to reveal an import error.
    input_count
        The number of the model's inputs. A very wide model gets fewer rows.

    Returns
    -------
    list of Row
        Between 1 and `MAX_PROBE_COUNT` rows.
    """
    rng = np.random.default_rng(0)
    row_count = max(1, min(MAX_PROBE_COUNT, MAX_BATCH_CODES // input_count))
    columns = []
    for sample_values in samplers:
        values = sample_values(rng)
        if len(values) == 1:
            columns.append(values * row_count)
        else:
            indices = rng.integers(len(values), size=row_count).tolist()
            columns.append([values[index] for index in indices])
    return list(zip(*columns, strict=True))


def build_mismatch_error(native: float, computed: float, row: Row) -> SufficeError:
    """Return the error for a `row` whose `native` prediction differs from the `computed` one."""
    return SufficeError(
        f"The model predicts {native!r} where its parameters give {computed!r}, at {row}. If it "
        "was refitted or changed, create a new Explainer. Otherwise one of its settings is not "
        "supported exactly, and nothing can be proved about it."
    )

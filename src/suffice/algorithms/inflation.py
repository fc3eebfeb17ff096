"""Widening the bounds of a box for as long as a proof holds in it.

The result is an inflated explanation: Izza, Ignatiev, Stuckey and Marques-Silva, "Delivering
Inflated Explanations", 2024.
"""

from collections.abc import Callable, Sequence


def inflate_bounds(
    max_steps: Sequence[int], try_extension: Callable[[int, int], bool | None]
) -> list[int]:
    """Extend every bound until one more step would break the proof.

    Bounds that can go all the way do so first. The others advance in rounds, by doubling and then
    by bisection, so that they share the slack.

    Parameters
    ----------
    max_steps
        For each bound, the number of steps to the end of its domain.
    try_extension
        Takes the index of a bound and a number of steps from its original value. It keeps that
        extension if the proof holds, and returns whether it does, or None if that is undecided.

    Returns
    -------
    list[int]
        The bounds that were unfinished at the first undecided check; empty if there was none.
    """
    proved = [0] * len(max_steps)
    refuted = [steps + 1 for steps in max_steps]
    next_steps = {bound: steps for bound, steps in enumerate(max_steps) if steps}
    while next_steps:
        for bound, steps in list(next_steps.items()):
            holds = try_extension(bound, steps)
            if holds is None:
                return list(next_steps)
            if holds:
                proved[bound] = steps
            else:
                refuted[bound] = steps
            next_steps[bound] = min(2 * proved[bound] + 1, (proved[bound] + refuted[bound]) // 2)
            if next_steps[bound] == proved[bound]:
                del next_steps[bound]
    return []

"""The order in which bounds are extended."""

from suffice.algorithms.inflation import inflate_bounds


def test_inflation_shares_slack_between_bounds_and_leaves_none():
    extents = [0, 0, 0, 0]

    def try_extension(bound, steps):
        candidate = [*extents[:bound], steps, *extents[bound + 1 :]]
        holds = candidate[0] + candidate[1] <= 101
        if holds:
            extents[:] = candidate
        return holds

    assert inflate_bounds([1000, 1000, 500, 0], try_extension) == []
    assert extents[0] + extents[1] == 101
    assert min(extents[:2]) > 30
    assert extents[2:] == [500, 0]

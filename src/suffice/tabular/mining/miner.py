"""The three miners in turn, each of which skips what the earlier ones have related."""

import numpy as np

from suffice.tabular.mining.chains import mine_chains
from suffice.tabular.mining.dependencies import mine_dependencies
from suffice.tabular.mining.implications import mine_implications
from suffice.tabular.mining.sample import MiningSample, Suggestion


def find_suggestions(sample: MiningSample, max_count: int) -> list[Suggestion]:
    """Return up to `max_count` constraints, in the order of `ConstraintSuggestions`."""
    if not sample.held_out_count:
        return []
    groups = np.arange(len(sample.names))  # the same for the columns that a `Linked` connects
    links = sorted(mine_dependencies(sample), key=lambda item: -item.excluded_share)
    for link in links:
        groups[np.isin(groups, groups[link.columns])] = groups[link.columns[0]]
    chains = mine_chains(sample, groups)
    suggestions = [*links, *chains][:max_count]
    # An implication on a chain's column would mostly restate where that column is 0.
    ordered = [column for chain in chains for column in chain.columns]
    columns = np.setdiff1d(np.arange(len(groups)), ordered)
    implications = mine_implications(sample, columns, groups, max_count - len(suggestions))
    return suggestions + sorted(implications, key=lambda item: -item.excluded_share)

"""Model builders that the search engines share: float32 rankers with normalized features."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.exceptions import SufficeError, UnsupportedModelError, format_values
from suffice.importers.formats.java_numbers import parse_float32
from suffice.importers.options import MISSING_RULES, ImportOptions
from suffice.importers.tree_building import pull_back_thresholds, split_into_trees
from suffice.models.base import InputEncoding
from suffice.models.float32 import FLOAT32_MAX
from suffice.models.network import Network, NetworkBuilder
from suffice.models.trees import Tree, TreeEnsemble
from suffice.space.space import FeatureName
from suffice.tabular.conventions import InputConventions

# ("standard", mean, deviation) or ("min_max", minimum, maximum), with the numbers unparsed.
type NormalizerSettings = Mapping[FeatureName, tuple[str, Any, Any]]

_MISSING_VALUE_HINT = (
    "Search engines differ in how they score a missing value, so state the rule of yours: pass "
    f"`missing`, one of {format_values(MISSING_RULES)}."
)


class RankerFeatures(NamedTuple):
    """A ranker's features, each of which is normalized to `(x - center) / scale` in float32.

    Attributes
    ----------
    names
        The name of each feature.
    centers, scales
        The parameters of each feature's normalizer.
    conventions
        How rows and tables identify the features.
    """

    names: tuple[FeatureName, ...]
    centers: NDArray[np.float32]
    scales: NDArray[np.float32]
    conventions: InputConventions

    @classmethod
    def from_settings(
        cls, names: tuple[FeatureName, ...], settings: NormalizerSettings, **conventions: Any
    ) -> RankerFeatures:
        """Parse the normalizers of the features `names`.

        Parameters
        ----------
        names
            The name of each feature.
        settings
            The normalizer of each feature that has one.
        **conventions
            Fields of `InputConventions`.

        Returns
        -------
        RankerFeatures

        Raises
        ------
        UnsupportedModelError
            If a scale is not positive and finite.
        """
        centers, scales = np.zeros(len(names), np.float32), np.ones(len(names), np.float32)
        for index, name in enumerate(names):
            if name not in settings:
                continue
            method, *literals = settings[name]
            centers[index], scales[index] = parse_float32(literals)
            if method == "min_max":
                scales[index] -= centers[index]
            if not 0 < scales[index] < np.inf:
                raise UnsupportedModelError(
                    f"The normalizer of {name!r}, whose scale is {scales[index]},"
                )
        return cls(names, centers, scales, InputConventions(**conventions))

    def normalize_values(self, features: NDArray[Any], values: NDArray[np.float32]) -> Any:
        """Normalize `values`, which belong to the feature indices `features`."""
        return (values - self.centers[features]) / self.scales[features]


def build_tree_ranker(
    nodes: Tree, tree_offsets: Sequence[int], features: RankerFeatures, missing_rule: str | None
) -> TreeEnsemble:
    """Build a ranker that sums its trees in float32, with no base score.

    Parameters
    ----------
    nodes
        The concatenated nodes, with thresholds on the normalized features and any learned
        directions for missing values.
    tree_offsets
        The index of each root in `nodes`, followed by the node count.
    features
        The features.
    missing_rule
        One of `MISSING_RULES`, or None to reject missing values.

    Returns
    -------
    TreeEnsemble
    """
    if features.centers.any() or (features.scales != 1).any():
        nodes = pull_back_thresholds(nodes, features.normalize_values)
    if missing_rule != "learned":
        nodes = nodes._replace(missing_left=(nodes.threshold >= 0) & (missing_rule == "zero"))
    return TreeEnsemble(
        split_into_trees(nodes, tree_offsets),
        base_scores=(0.0,),
        inputs=(InputEncoding(),) * len(features.names),
        feature_names=features.names,
        is_float32=True,
        max_input_magnitude=FLOAT32_MAX,
        accepts_missing=missing_rule is not None,
        missing_value_hint=_MISSING_VALUE_HINT,
        is_search_engine=True,
        conventions=features.conventions,
    )


def build_linear_ranker(
    weights: NDArray[Any], features: RankerFeatures, options: ImportOptions, bias: float = 0.0
) -> Network:
    """Build the ranker `normalized features @ weights + bias`. See `start_ranker_network`."""
    builder = start_ranker_network(features, options)
    builder.add_dense(weights[:, None], bias)
    return finish_ranker_network(builder, features)


def start_ranker_network(features: RankerFeatures, options: ImportOptions) -> NetworkBuilder:
    """Start a network with the normalization of its features.

    Parameters
    ----------
    features
        The features.
    options
        The user's options.

    Returns
    -------
    NetworkBuilder

    Raises
    ------
    SufficeError
        If `options.missing` is neither None nor "zero".
    """
    missing_rule = options.get_missing_rule()
    if missing_rule not in (None, "zero"):
        raise SufficeError(
            f"The model has no splits, so `missing` can only be 'zero'; got {missing_rule!r}."
        )
    builder = NetworkBuilder(len(features.names))
    builder.add_scaling(features.centers, 1 / features.scales.astype(float))
    return builder


def finish_ranker_network(builder: NetworkBuilder, features: RankerFeatures) -> Network:
    """Build a ranker, which reads a missing value as 0 and has no classes even after a sigmoid."""
    network = builder.build_network(
        is_float32=True,
        inputs=(InputEncoding(missing_code=0.0),) * len(features.names),
        feature_names=features.names,
        is_search_engine=True,
        conventions=features.conventions,
    )
    return network.replace_head(classes=None)


def resolve_unlearned_rule(options: ImportOptions, engine_name: str) -> str:
    """Return the missing-value rule for trees that store no direction for missing values.

    Parameters
    ----------
    options
        The user's options.
    engine_name
        The search engine's name, for the message.

    Returns
    -------
    str
        `options.missing`, by default "zero".

    Raises
    ------
    SufficeError
        If `options.missing` is "learned" or a number.
    """
    missing_rule = options.get_missing_rule()
    if missing_rule == "learned":
        raise SufficeError(
            f"This {engine_name} model has no learned direction for missing values, so `missing` "
            "must be 'zero' or 'right'; got 'learned'."
        )
    return missing_rule or "zero"

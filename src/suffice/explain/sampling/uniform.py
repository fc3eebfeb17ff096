"""The uniform distribution on a space, within each row's scope."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from suffice._utils.bitsets import list_members, to_mask
from suffice.engines.masking import DomainPartition, MaskedEvaluator, OutputDistribution
from suffice.engines.points import Point, find_code_index
from suffice.explain.sampling.background import MAX_EXACT_COST, BackgroundDistribution
from suffice.explain.sampling.components import ComponentCache, ComponentDistribution
from suffice.explain.sampling.distributions import (
    NO_JOINT_CASES,
    DeadlineCheck,
    GridDistribution,
    JointCases,
    MixtureDistribution,
    ignore_deadline,
    normalize_masses,
)
from suffice.space.domain_operations import intersect_domains
from suffice.space.domains import Domain, Range
from suffice.space.space import Space

MAX_GRID_POINTS = 2**19
MAX_GRID_OUTPUTS = 2**23
MAX_MIXTURE_SIZE = 512  # joint cases, for each of which the leaves of a tree are summed

type RowDomains = Sequence[tuple[Domain, ...]]
"""The domains that a scope allows each varying row. It is empty without a scope."""


class UniformBackground(BackgroundDistribution):
    """Resamples each free feature independently and uniformly from its domain.

    In an unbounded domain, each part that the model can distinguish has the same probability. With
    a scope, each row's distribution is the one on `space`, conditional on that row's scope.

    Parameters
    ----------
    space
        The domains.
    evaluator
        Partitions the domains.
    row_domains
        The scope.
    as_fractions
        Whether exact probabilities are `Fraction` objects instead of floats.
    """

    over = "uniform"
    space: Space
    _constrained_features = 0

    def __init__(
        self,
        space: Space,
        evaluator: MaskedEvaluator,
        row_domains: RowDomains = (),
        *,
        as_fractions: bool = False,
    ) -> None:
        self.space = space
        self._evaluator = evaluator
        self._row_domains = row_domains
        self._as_fractions = as_fractions
        self._last_grid: GridDistribution | None = None
        self._partitioned: dict[int, _PartitionedDomains] = {}

    def get_domains(self, row_index: int) -> tuple[Domain, ...]:
        """Return the domains that one row is resampled from."""
        return self._get_partitioned(row_index).domains

    def can_evaluate_exactly(self, evaluator: MaskedEvaluator, points: Point, fixed: int) -> bool:
        if self._can_sum_leaves(len(points)):
            return True
        free_features = self._list_independent(evaluator.used_features & ~fixed)
        max_points = min(MAX_GRID_POINTS, MAX_GRID_OUTPUTS / evaluator.output_count)
        for row_index, instance in enumerate(points):
            partitioned = self._get_partitioned(row_index)
            # Check the counts first: a partition can be too large to build.
            part_counts = (float(partitioned.part_counts[feature]) for feature in free_features)
            if math.prod(part_counts) > max_points:
                return False
            axes = partitioned.build_axes(instance, free_features)
            point_count = math.prod(len(axis.codes) for axis in axes.values())
            total = point_count * self._count_joint_cases(row_index)
            if total > max_points or evaluator.estimate_cost(1, int(total)) > MAX_EXACT_COST:
                return False
        return True

    def build_exact_distributions(
        self, evaluator: MaskedEvaluator, points: Point, fixed: int, check_deadline: DeadlineCheck
    ) -> list[OutputDistribution]:
        free_features = self._list_independent(evaluator.used_features & ~fixed)
        distributions: list[OutputDistribution] = []
        grid = self._last_grid
        can_sum_leaves = self._can_sum_leaves(len(points))
        # The rows advance together, so all or none of them must be mixtures.
        all_cases = list(map(self._build_joint_cases, range(len(points))))
        has_cases = any(cases.features for cases in all_cases)
        for row_index, (instance, cases) in enumerate(zip(points, all_cases, strict=True)):
            partitioned = self._get_partitioned(row_index)
            if can_sum_leaves and (build := partitioned.leaf_distribution_factory):
                distributions.append(
                    MixtureDistribution(build, instance, cases) if has_cases else build(instance)
                )
                continue
            axes = partitioned.build_axes(instance, free_features)
            grid = GridDistribution(
                evaluator,
                instance,
                axes,
                cases,
                check_deadline,
                grid,
                as_fractions=self._as_fractions,
            )
            distributions.append(grid)
        self._last_grid = grid
        return distributions

    def draw_samples(
        self,
        evaluator: MaskedEvaluator,
        rng: np.random.Generator,
        sample_count: int,
        row_index: int = 0,
        check_deadline: DeadlineCheck = ignore_deadline,
    ) -> Point:
        used_features, domains = list_members(evaluator.used_features), self.get_domains(row_index)
        samples: Point = np.empty((len(used_features), sample_count), evaluator.code_dtype)
        for index, feature in enumerate(used_features):
            samples[index] = evaluator.sample_codes(feature, domains[feature], rng, sample_count)
        return samples

    def iter_case_counts(self, row_index: int, free: int, *, used: bool) -> Iterator[float]:
        """Yield factors of the number of ways to resample the features `free` in one row.

        They are those of the cases that can change an output if `used`, and otherwise the rest.
        """
        domains, used_features = self.get_domains(row_index), self._evaluator.used_features
        for feature in self._list_independent(free & (used_features if used else ~used_features)):
            yield domains[feature].size
        for component in self._list_components(row_index):
            if bool(component.used_features) == used:
                yield component.count_rows()

    def _list_components(self, row_index: int) -> Sequence[ComponentDistribution]:
        """List the distributions of the free features that constraints make dependent."""
        return ()

    def _list_independent(self, features: int) -> list[int]:
        """List the members of `features` that no constraint refers to."""
        return list_members(features & ~self._constrained_features)

    def _count_joint_cases(self, row_index: int) -> float:
        """Return the number of cases of `_build_joint_cases`, or inf if they cannot be listed."""
        components = [part for part in self._list_components(row_index) if part.used_features]
        if not all(component.is_enumerable for component in components):
            return math.inf
        return math.prod(float(len(component.partition.masses)) for component in components)

    def _build_joint_cases(self, row_index: int) -> JointCases:
        """Return the distribution of the constrained features that are free and used."""
        cases = NO_JOINT_CASES
        for component in self._list_components(row_index):
            if component.used_features:
                codes, masses = component.partition
                probabilities = normalize_masses(masses, self._as_fractions)
                cases = cases.join_independent(
                    JointCases(component.used_features, codes, probabilities)
                )
        return cases

    def _can_sum_leaves(self, row_count: int) -> bool:
        """Return whether the model is one tree, and no row has many joint cases."""
        return self._get_partitioned(0).leaf_distribution_factory is not None and all(
            self._count_joint_cases(row_index) <= MAX_MIXTURE_SIZE for row_index in range(row_count)
        )

    def _get_partitioned(self, row_index: int) -> _PartitionedDomains:
        """Return the domains of one row. Rows with the same scope share them."""
        domains = self._row_domains[row_index] if self._row_domains else self.space.domains
        key = id(domains)  # `self` keeps the tuple alive, and hashing it would read every category
        if key not in self._partitioned:
            if self._row_domains:
                domains = tuple(map(_condition_domain, self.space.domains, domains, strict=True))
            self._partitioned[key] = _PartitionedDomains(
                domains, self._evaluator, as_fractions=self._as_fractions
            )
        return self._partitioned[key]


class ConditionalUniformBackground(UniformBackground):
    """The uniform distribution on the allowed rows that agree with the question's on a set.

    It serves only the sets that fix the same constrained features.

    Parameters
    ----------
    base
        The distribution without constraints, whose caches this one shares.
    components
        The question's distributions of constrained features.
    fixed
        The model's features that are fixed in each row.
    """

    def __init__(
        self, base: UniformBackground, components: ComponentCache, fixed: Sequence[int]
    ) -> None:
        vars(self).update(vars(base))
        self._base = base
        self._cache = components
        self._constrained_features = components.constraints.features
        self._components = [
            components.list_distributions(row_index, base.get_domains(row_index), features)
            for row_index, features in enumerate(fixed)
        ]

    def get_domains(self, row_index: int) -> tuple[Domain, ...]:
        domains = list(super().get_domains(row_index))
        for component in self._components[row_index]:
            for feature in component.free_features:
                domains[feature] = component.domains[feature]
        return tuple(domains)

    def draw_samples(
        self,
        evaluator: MaskedEvaluator,
        rng: np.random.Generator,
        sample_count: int,
        row_index: int = 0,
        check_deadline: DeadlineCheck = ignore_deadline,
    ) -> Point:
        # Each part has its own stream, so sets share the samples of the parts that they fix alike.
        seed, get_samples = int(rng.integers(2**63)), self._cache.get_samples
        draw = partial(self._base.draw_samples, evaluator, row_index=row_index)
        samples = get_samples(None, [seed, 0], sample_count, draw).copy()
        sample_rows = np.cumsum(to_mask(evaluator.used_features, len(self.space.names))) - 1
        for component in self._components[row_index]:
            if features := component.used_features:
                draw = partial(component.draw_codes, check_deadline=check_deadline)
                stream = [seed, 1 + features[0]]
                samples[sample_rows[features]] = get_samples(component, stream, sample_count, draw)
        return samples

    def _list_components(self, row_index: int) -> Sequence[ComponentDistribution]:
        return self._components[row_index]


class _PartitionedDomains:
    """The domains of one row, with the parts of them that the model distinguishes."""

    def __init__(
        self, domains: tuple[Domain, ...], evaluator: MaskedEvaluator, *, as_fractions: bool
    ) -> None:
        self.domains = domains
        self._evaluator = evaluator
        self._as_fractions = as_fractions
        self._partitions: dict[int, DomainPartition] = {}

    @cached_property
    def part_counts(self) -> dict[int, float]:
        """The number of parts in the domain of each used feature."""
        return {
            feature: self._evaluator.count_parts(feature, self.domains[feature])
            for feature in list_members(self._evaluator.used_features)
        }

    @cached_property
    def leaf_distribution_factory(self) -> Callable[[Point], OutputDistribution] | None:
        """Builds exact distributions without a grid, if the engine can, as for a single tree."""
        return self._evaluator.build_leaf_distribution(
            self.domains, as_fractions=self._as_fractions
        )

    def build_axes(self, instance: Point, free_features: list[int]) -> dict[int, DomainPartition]:
        """Return the partition of each free feature, extended to contain the instance's code."""
        axes = {}
        for feature in free_features:
            if feature not in self._partitions:
                domain = self.domains[feature]
                self._partitions[feature] = self._evaluator.partition_domain(feature, domain)
            axes[feature] = _include_code(self._partitions[feature], instance[feature])
        return axes


def _condition_domain(domain: Domain, scoped: Domain) -> Domain:
    """Return the part of `scoped` inside `domain`, which may have the bounds of `data`."""
    # Listed values are those of the question's rows, which are kept even if they are infinite.
    return intersect_domains(scoped, domain) if isinstance(scoped, Range) else scoped


def _include_code(partition: DomainPartition, code: Any) -> DomainPartition:
    """Add `code` with zero mass if it is absent, as a missing value is in a continuous domain."""
    nearest_code = partition.codes[find_code_index(partition.codes, code)]
    if np.array_equal(nearest_code, code, equal_nan=True):
        return partition
    return DomainPartition(np.append(partition.codes, code), np.append(partition.masses, 0))

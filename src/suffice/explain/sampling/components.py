"""The uniform distribution on the allowed values of one connected component of the constraints.

Components are independent, so rejection sampling pays for each separately, not for their product.
A box in which it would starve is split into disjoint boxes, each with its own `Proposal`.
"""

import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

import numpy as np

from suffice._utils.bitsets import list_members
from suffice.engines.masking import DomainPartition, MaskedEvaluator
from suffice.engines.points import Point
from suffice.exceptions import SufficeError, format_values
from suffice.explain.sampling.background import group_equal_rows, is_bounded
from suffice.explain.sampling.distributions import DeadlineCheck
from suffice.explain.sampling.proposals import Proposal, ValueTable, count_table_rows, select_rows
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.constraints.relations import Domains
from suffice.space.domains import Choices, normalize_value
from suffice.space.space import FeatureName, Row
from suffice.tabular.columns import build_column

MAX_ENUMERATED_ROWS = 2**18  # of a proposal; a larger one is sampled by rejection
MAX_PROPOSAL_BATCH_SIZE = 2**16
MIN_ACCEPTANCE_RATE = 1e-3
PILOT_SAMPLE_COUNT = 64
MIN_PILOT_ACCEPTANCE_RATE = 1 / 16  # below it, a box is split
MAX_SPLIT_COUNT = 128
MAX_CACHED_SAMPLE_COUNT = 2**12  # in one matrix of samples
MAX_CACHE_SIZE = 2**10  # distributions, or matrices of samples


class NoAllowedRowError(SufficeError):
    """The constraints allow no resampled row, or too few to draw."""


class ComponentDistribution:
    """The uniform distribution on the allowed rows of one component.

    Propagation comes first, so a continuous feature that fixed ones force to one value takes it.

    Parameters
    ----------
    component
        Connected constraints.
    domains
        The domain of each feature. A fixed feature has one value.
    free
        The bitset of the component's free features.
    evaluator
        Defines the codes.
    names
        The name of each feature.

    Attributes
    ----------
    domains
        The domains after propagation.
    free_features, used_features
        The free features, and those of them that the model uses.
    """

    def __init__(
        self,
        component: ConstraintSet,
        domains: Domains,
        free: int,
        evaluator: MaskedEvaluator,
        names: Sequence[FeatureName],
    ) -> None:
        self._component = component
        self._evaluator = evaluator
        self._names = names
        self.free_features = list_members(free)
        self.used_features = list_members(free & evaluator.used_features)
        narrowed = component.narrow_domains(domains)
        if narrowed is None:
            raise self._build_rejection_error()
        self.domains = narrowed
        self._root = Proposal(component, narrowed)

    @property
    def is_enumerable(self) -> bool:
        """Whether the allowed rows are few enough to list."""
        return self._root.size <= MAX_ENUMERATED_ROWS

    @cached_property
    def partition(self) -> DomainPartition:
        """The distinct codes of `used_features`, with their counts. It needs `is_enumerable`."""
        codes = self._encode_rows(self._enumerate_rows())
        first_rows, groups = group_equal_rows(codes)
        return DomainPartition(codes[:, first_rows], np.bincount(groups).astype(float))

    def count_rows(self) -> float:
        """Return the number of allowed rows, or inf unless `is_enumerable`."""
        if not self.is_enumerable:
            return math.inf
        if self.used_features:
            return float(self.partition.masses.sum())
        return count_table_rows(self._enumerate_rows())

    def draw_codes(
        self, rng: np.random.Generator, sample_count: int, check_deadline: DeadlineCheck
    ) -> Point:
        """Draw independent allowed rows, as codes of shape (`used_features`, `sample_count`).

        Raises
        ------
        SufficeError
            If a free feature is unbounded.
        NoAllowedRowError
            If the constraints reject nearly every proposal.
        """
        if self.is_enumerable:
            codes, masses = self.partition
            return codes[:, rng.choice(len(masses), sample_count, p=masses / masses.sum())]
        if unbounded := [
            self._names[f] for f in self.free_features if not is_bounded(self.domains[f])
        ]:
            raise SufficeError(
                "Uniform sampling needs a bounded domain for each constrained feature, and there "
                f"is none for {format_values(unbounded)}. Pass `Explainer(data=...)`, or bound "
                "them in `domains`."
            )
        batches: list[Point] = []
        proposed_count = accepted_count = 0
        while accepted_count < sample_count:
            check_deadline()
            if accepted_count < MIN_ACCEPTANCE_RATE * (proposed_count - MAX_PROPOSAL_BATCH_SIZE):
                raise self._build_rejection_error()
            proposals_per_sample = (proposed_count + 1) / (accepted_count + 1)
            batch_size = int(1.2 * proposals_per_sample * (sample_count - accepted_count)) + 16
            batch_size = min(batch_size, MAX_PROPOSAL_BATCH_SIZE)
            batches.append(self._draw_allowed_codes(rng, batch_size))
            proposed_count += batch_size
            accepted_count += batches[-1].shape[1]
        return np.concatenate(batches, axis=1)[:, :sample_count]

    def _enumerate_rows(self) -> ValueTable:
        """List the allowed rows."""
        allowed = self._select_allowed(self._root.list_rows())
        if not count_table_rows(allowed):
            raise self._build_rejection_error()
        return allowed

    def _draw_allowed_codes(self, rng: np.random.Generator, proposal_count: int) -> Point:
        """Draw rows from the mixture of the proposals, and encode those that are allowed."""
        log_volumes = np.array([proposal.log_volume for proposal in self._proposals])
        weights = np.exp(log_volumes - log_volumes.max()) if len(log_volumes) > 1 else np.ones(1)
        counts = rng.multinomial(proposal_count, weights / weights.sum())
        batches = [
            self._encode_rows(self._select_allowed(proposal.draw_rows(self._evaluator, rng, count)))
            for proposal, count in zip(self._proposals, counts, strict=True)
            if count
        ]
        return rng.permutation(np.concatenate(batches, axis=1), axis=1)

    @cached_property
    def _proposals(self) -> list[Proposal]:
        """Proposals for disjoint boxes that have all the probability of the allowed rows."""
        rng, pending, proposals = np.random.default_rng(0), deque([self._root]), []
        for _ in range(MAX_SPLIT_COUNT):
            if not pending:
                break
            proposal = pending.popleft()
            pilot = proposal.draw_rows(self._evaluator, rng, PILOT_SAMPLE_COUNT)
            is_allowed = self._component.compute_mask(pilot)
            if is_allowed.all() or is_allowed.mean() >= MIN_PILOT_ACCEPTANCE_RATE:
                proposals.append(proposal)
                continue
            features, index = range(len(self.domains)), is_allowed.argmin()
            row = tuple(normalize_value(pilot[f][index]) if f in pilot else None for f in features)
            boxes = self._component.split_domains(proposal.domains, row)
            pending += (Proposal(self._component, box) for box in boxes)
        proposals += pending
        if not proposals:
            raise self._build_rejection_error()
        dimension = max(proposal.dimension for proposal in proposals)
        return [proposal for proposal in proposals if proposal.dimension == dimension]

    def _select_allowed(self, rows: ValueTable) -> ValueTable:
        """Return those of `rows` that the constraints allow."""
        return select_rows(rows, self._component.compute_mask(rows))

    def _encode_rows(self, columns: ValueTable) -> Point:
        """Return the codes of `used_features`, with shape (features, rows)."""
        evaluator = self._evaluator
        codes: Point = np.empty(
            (len(self.used_features), count_table_rows(columns)), evaluator.code_dtype
        )
        for index, feature in enumerate(self.used_features if codes.size else ()):
            values = columns[feature]
            column = build_column(values.tolist()) if values.dtype == object else values
            codes[index] = evaluator.encode_column(feature, column)
        return codes

    def _build_rejection_error(self) -> NoAllowedRowError:
        """Build the error for constraints that leave nothing to draw."""
        constraints = [relation.constraint for relation in self._component.relations]
        return NoAllowedRowError(
            f"The constraints {format_values(constraints)} allow too few of the uniform samples of "
            'their features to measure a failure rate. Use `over="data"`, or narrow `domains`.'
        )


class ComponentCache:
    """The distributions of the components of one question, and their recent samples.

    Parameters
    ----------
    constraints
        The question's constraints.
    rows
        Its varying rows.
    evaluator, names
        As for `ComponentDistribution`.
    """

    def __init__(
        self,
        constraints: ConstraintSet,
        rows: Sequence[Row],
        evaluator: MaskedEvaluator,
        names: Sequence[FeatureName],
    ) -> None:
        self.constraints = constraints
        self._rows = rows
        self._evaluator = evaluator
        self._names = names
        self._distributions: dict[Hashable, ComponentDistribution] = {}
        self._samples: dict[Hashable, Point] = {}

    def list_distributions(
        self, row_index: int, domains: Domains, fixed: int
    ) -> list[ComponentDistribution]:
        """Return the distribution of each component of one row that has a feature not `fixed`."""
        if len(self._distributions) > MAX_CACHE_SIZE:
            self._distributions.clear()
        row, distributions = self._rows[row_index], []
        for component in self.constraints.components:
            if not (free := component.features & ~fixed):
                continue
            values = {feature: row[feature] for feature in list_members(component.features & fixed)}
            key = free, id(domains), *values.values()  # the background keeps `domains` alive
            if key not in self._distributions:
                box = list(domains)
                for feature, value in values.items():
                    box[feature] = Choices((value,))
                self._distributions[key] = ComponentDistribution(
                    component, tuple(box), free, self._evaluator, self._names
                )
            distributions.append(self._distributions[key])
        return distributions

    def get_samples(
        self,
        source: Hashable,
        seed: list[int],
        sample_count: int,
        draw: Callable[[np.random.Generator, int], Point],
    ) -> Point:
        """Return the samples that `draw` takes from `source` with `seed`. Do not modify them."""
        key = source, *seed, sample_count
        if key in self._samples:
            return self._samples[key]
        samples = draw(np.random.default_rng(seed), sample_count)
        if len(self._samples) > MAX_CACHE_SIZE:
            self._samples.clear()
        if sample_count <= MAX_CACHED_SAMPLE_COUNT:
            self._samples[key] = samples
        return samples

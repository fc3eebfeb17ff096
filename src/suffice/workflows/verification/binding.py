"""Binding a model with a record's space, settings and constraints."""

from dataclasses import replace
from typing import Any

from suffice.api.explainer import Explainer
from suffice.exceptions import InvalidConstraintError, SufficeError
from suffice.explain.context import BoundModel
from suffice.results.claims import ModelProvenance
from suffice.space.constraints.definitions import Constraint, Linked
from suffice.space.domains import Choices
from suffice.space.space import Row, Space
from suffice.tabular.aligned_table import AlignedTable
from suffice.tabular.combinations import fill_combinations
from suffice.workflows.verification.assertions import (
    RefutationError,
    check_condition,
    check_equal,
)
from suffice.workflows.verification.audits import MODEL_ERRORS


def bind_model(model: Any, space: Space, provenance: ModelProvenance) -> BoundModel:
    """Load `model` with a record's space and settings, and check that it is the recorded model."""
    groups = dict(provenance.groups)
    domains = {
        name: list(domain.values) if isinstance(domain, Choices) else domain
        for name, domain in zip(space.names, space.domains, strict=True)
    }
    try:
        explainer = Explainer(
            model,
            None if provenance.data is None else provenance.data.build_sample_table(space, groups),
            domains=domains,
            groups=groups or None,
            families=dict(provenance.families),
            constraints=provenance.constraints or None,
            target=provenance.target,
            ordinal=provenance.ordinal,
            feature_names=provenance.feature_names,
            missing=provenance.missing,
        )
    except (*MODEL_ERRORS, InvalidConstraintError):
        raise
    except SufficeError as error:
        raise RefutationError(
            "The record is about another model: this one cannot be read with its features, values "
            "and settings."
        ) from error
    bound_model = explainer.bound_model
    _check_provenance(provenance, bound_model.provenance)
    actual = bound_model.space
    check_condition(
        (actual.names, actual.domains) == (space.names, space.domains),
        "The recorded space is not the model's.",
    )
    check_condition(
        set(space.unseen) <= set(actual.unseen), "A category that the model knows is called unseen."
    )
    # Every domain was just declared, so restore the record's flags of which ones were inferred.
    return bound_model.replace_space(replace(space, domains=actual.domains))


def bind_explainer(
    explainer: Explainer, space: Space, provenance: ModelProvenance, rows: tuple[Row, ...]
) -> BoundModel:
    """Check that a record has the model, settings, constraints and space of `explainer`.

    The recorded `space` may be extended to a question's `rows`, and to an audit's categories and
    missing values.
    """
    bound_model = explainer.bound_model
    _check_provenance(provenance, bound_model.provenance)
    for setting in ("groups", "families", "target", "ordinal", "missing"):
        recorded, actual = getattr(provenance, setting), getattr(bound_model.provenance, setting)
        check_equal(f"the explainer's `{setting}`", recorded, actual)
    check_equal("the explainer's features", space.names, bound_model.space.names)
    if bound_model.space.include_rows(rows) == space:
        return bound_model
    loaded = bound_model.loaded.include_values(
        {
            feature: domain.values if isinstance(domain, Choices) else [None] * domain.missing
            for feature, domain in enumerate(space.domains)
        }
    )
    check_condition(
        loaded.space.include_rows(rows).domains == space.domains,
        "The recorded space is not the explainer's.",
    )
    return BoundModel.from_loaded(
        loaded, bound_model.provenance, bound_model.target, bound_model.class_order
    )


def check_combinations(
    provenance: ModelProvenance, space: Space, table: AlignedTable, fingerprint: str
) -> None:
    """Check each `Linked` that was filled from `table`, whose digest is `fingerprint`."""
    for constraint, source in zip(
        provenance.constraints, provenance.constraint_sources, strict=False
    ):
        if source == fingerprint and isinstance(constraint, Linked):
            actual = fill_combinations(Linked(constraint.features), space, table)
            check_condition(
                _is_same_constraint(constraint, actual),
                f"The recorded combinations of {constraint} are not those of `data`.",
            )


def _check_provenance(recorded: ModelProvenance, actual: ModelProvenance) -> None:
    """Check that two provenances have the same model, and the same constraints in any order."""
    check_condition(
        recorded.fingerprint == actual.fingerprint, "The record is about another model."
    )
    for first, second, message in (
        (recorded, actual, "The record has a constraint that the explainer lacks"),
        (actual, recorded, "The explainer has a constraint that the record lacks"),
    ):
        for constraint in first.constraints:
            if not any(_is_same_constraint(constraint, other) for other in second.constraints):
                is_similar = str(constraint) in map(str, second.constraints)
                detail = ", with these combinations" if is_similar else ""
                raise RefutationError(f"{message}: {constraint}{detail}.")
    check_equal(
        "the constrained features that the model ignores",
        recorded.unused_constrained_features,
        actual.unused_constrained_features,
    )


def _is_same_constraint(first: Constraint, second: Constraint) -> bool:
    """Return whether two constraints are equal, up to the order of a `Linked`'s combinations."""
    if isinstance(first, Linked) and isinstance(second, Linked):
        return first.features == second.features and {*first.combinations} == {*second.combinations}
    return first == second

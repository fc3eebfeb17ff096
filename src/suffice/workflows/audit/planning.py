"""The entry point of an audit: validating its arguments, scoring its items and fixing its plan."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import IO, Any

import numpy as np

from suffice._utils.files import FilePath
from suffice.api.explainer import Explainer
from suffice.exceptions import SufficeError
from suffice.explain.context import OFFSET_SUFFIX, BoundModel, validate_not_given
from suffice.explain.problems.cutoff import parse_threshold
from suffice.explain.recourse.actions import read_actions
from suffice.explain.recourse.planner import validate_recourse_options
from suffice.explain.scoping import resolve_scope
from suffice.results.audit import Audit
from suffice.results.audit_plan import AuditPlan, RecourseOptions
from suffice.space.actions import Action
from suffice.space.domains import normalize_value
from suffice.space.scope import ResolvedScope, Scope
from suffice.space.space import FeatureName
from suffice.tabular.table import Table
from suffice.workflows.audit.attribution import plan_attribution
from suffice.workflows.audit.fingerprint import compute_audit_fingerprint
from suffice.workflows.audit.protected import find_relevant_features, validate_protected_columns
from suffice.workflows.audit.reason_codes import resolve_reason_codes
from suffice.workflows.audit.runner import AuditOutputs, run_audit
from suffice.workflows.audit.settings import AuditSettings
from suffice.workflows.audit.tasks import AuditTaskBuilder
from suffice.workflows.batch import prepare_options
from suffice.workflows.items import ItemTable


def audit(
    explainer: Explainer,
    items: Any,
    k: int | None = None,
    *,
    threshold: Any = None,
    depth: int | None = None,
    adverse: str = "low",
    scope: Scope = None,
    protected: Iterable[FeatureName] = (),
    ids: Any = None,
    queries: Any = None,
    offsets: Any = None,
    given: Iterable[FeatureName] = (),
    kind: str = "sufficient",
    reason_count: int | None = None,
    reason_codes: Mapping[FeatureName, str | int] | None = None,
    attribution: bool = True,
    path: FilePath | IO[str] | None = None,
    csv: FilePath | None = None,
    n_jobs: int = 1,
    scheduler: str | None = None,
    timeout: float | None = 10.0,
    **options: Any,
) -> Audit:
    """Rank a list, or each query's list, and explain every decision in it.

    The decisions are the order of each pair of neighbours, the last item in the top `k`, and the
    first item outside it. With a `threshold`, or with reasons or recourse, they are instead each
    item's side of the cut-off.

    Parameters
    ----------
    explainer : Explainer
        The model. For the audit, its space is extended with the missing values and the categories
        of all the items, and with their numbers in protected columns.
    items : data frame, 2-D array or sparse matrix
        The rows, in any order. A frame may have columns that the model does not take. A row that
        cannot be scored, or violates a constraint, is excluded, and its entry gives the reason.
    k : int, optional
        The size of the top; 10 unless there is a `threshold`. Equal scores share the better rank,
        so the top can hold more items.
    threshold : float, optional
        A cut-off to audit in place of the top `k`, as for `Explainer.why_cutoff`.
    depth : int, optional
        Explain only the pairs among the first `depth` items of each list. The boundary and the
        findings on protected columns are still about the whole list.
    adverse : {"low", "high"}, default="low"
        The scores that get the adverse outcome. With `"high"`, as for a risk score, it is adverse
        to reach the threshold or to be in the top `k`. It decides who has reasons, and whom
        selection rates count.
    scope : "between", Between or Radius, optional
        Where the free features of the explanations may move. `"between"` needs pairs. An item at
        the boundary then moves towards its rival, the item whose score it must reach to be in the
        top `k`.
    protected : list of names, optional
        Features, families, or other columns of `items`, to report on. A family stands for its
        members. The findings ignore `scope` and families:

        - For each column, the selection rate of each group, and the inputs that best predict it.
        - For each item, whether other values of its protected features alone, each separately or
          together, can move it across the cut-off, while the other items stay fixed. Every value
          of the space is tried, except missing and categories that the model has not seen, unless
          `domains` lists them. A row that violates a constraint is not tried.
        - For each decision, whether the feature is in every abductive explanation, in some, or in
          none. With reasons, whether it is among the reasons.
        - Whether the model reads the column at all. That a black box does not is never proved,
          and nothing is tried for a column that is not an input.

        If the model reads an encoding of a protected column, such as a dummy, a recoded copy or a
        band, list that input too, or combine the dummies with `groups`. Proxies are not detected.
    ids : column name or sequence, optional
        Each row's name; by default, its index. An id that repeats within a query is numbered, as
        in `d7 (2)`.
    queries : column name or sequence, optional
        Each row's query. Each query is ranked as a separate list.
    offsets : column name or sequence, optional
        A number that is added to each row's score and held fixed, such as a first-pass score.
    given : list of names, optional
        Features or families that stay fixed and are not counted. Without a `threshold`, features
        that vary between queries but never within one are given too, unless they are protected.
    kind : {"sufficient", "smallest", "short", "reasons", "recourse"}, default="sufficient"
        The answer that explains each decision. `"reasons"` gives each item with the adverse
        outcome up to `count` reasons, as `Question.list_reasons` does. In a top `k`, the default
        `over` of `"short"` and `"reasons"` is the query's own rows, if it has at least 20.

        `"recourse"` gives those items both reasons and plans, as `Question.find_recourse` does with
        the options `actions`, `count`, `margin` and `robust`. No plan changes a protected feature.
    reason_count : int, default=4
        For `"recourse"`, the greatest number of reasons. Its `count` is that of the plans.
    reason_codes : dict, optional
        For reasons, the code of each feature or family. Reasons that share a code give it
        once, and a reason without a code is listed under its own name.
    attribution : bool, default=True
        Whether to compute the items' Shapley values, against `data` or else against the items.
        They give `Audit.importance`. Of many items, or on a costly model, a sample is attributed.
    path : str, path-like or text stream, optional
        Where to write the records, as JSON Lines, each as soon as it is ready. If the file holds
        part of the same audit, only the missing entries are computed. A function counts as the
        same model if it has the same name and gives the items the same scores.
    csv : str or path-like, optional
        Where to write a table with a row for each entry. Text that a spreadsheet would run as a
        formula is prefixed with an apostrophe.
    n_jobs : int, default=1
        The number of worker processes, or -1 for one on each core, as for `answer_all`.
    scheduler : str, optional
        The address of a Dask scheduler, such as `"tcp://host:8786"`, whose workers then answer all
        the questions. It needs the `dask` extra. The model, `data` and the rows are sent as
        pickles, so use a cluster that you trust.
    timeout : float or None, default=10.0
        The time limit for each answer, in seconds. None means no limit.
    **options
        Other keyword arguments of the method `kind`, such as `max_size` or `count`.

    Returns
    -------
    Audit
        An entry for each decision, and their totals. Check `unsettled` for the decisions that have
        no answer or an unfinished one.

    Raises
    ------
    SufficeError
        If an argument is invalid or conflicts with another, or no row can be scored. If a
        protected feature is `given`, has only one value to try, or has an encoding that is not
        protected. If `path` holds anything but this audit, which is then left unchanged, or
        another run is writing it. If a local worker dies or a cluster has no worker for 60
        seconds, after which the audit can resume.

    Examples
    --------
    >>> import numpy as np
    >>> import suffice
    >>> rows = np.array([[3, 0], [1, 1], [2, 0], [0, 0]])
    >>> explainer = suffice.Explainer(lambda X: X[:, 0] + 1.5 * X[:, 1], data=rows)
    >>> result = suffice.audit(explainer, rows, k=2, protected=[1], ids=["a", "b", "c", "d"])
    >>> [entry.subject.ids for entry in result.entries if entry.subject.kind == "pair"]
    [('a', 'b'), ('b', 'c'), ('c', 'd')]
    >>> [entry.subject.ids[0] for entry in result.changed]
    ['b', 'c']
    >>> result = suffice.audit(explainer, rows, threshold=2.5, kind="reasons")
    >>> [(entry.subject.ids[0], entry.features) for entry in result.entries]
    [(0, ()), (1, ()), (2, (1,)), (3, (0, 1))]
    """
    if not isinstance(explainer, Explainer):
        raise SufficeError(
            f"`explainer` must be an Explainer; got {type(explainer).__name__}. "
            "Call audit(Explainer(model, data), items)."
        )
    settings = AuditSettings(
        k=k,
        threshold=threshold,
        depth=depth,
        adverse=adverse,
        scope=scope,
        given=given,
        kind=kind,
        reason_count=reason_count,
        reason_codes=reason_codes,
        attribution=attribution,
        options=options | {"timeout": timeout},
    )
    bound_model = explainer.bound_model
    protected_names = _resolve_protected_names(bound_model, protected, items)
    non_inputs = [name for name in protected_names if name not in bound_model.space.index_by_name]
    item_table = ItemTable.from_rows(
        bound_model, items, ids=ids, queries=queries, offsets=offsets, protected=non_inputs
    )
    builder = plan_audit(bound_model, item_table, settings, protected_names)
    return run_audit(builder, AuditOutputs(log=path, csv=csv), n_jobs, scheduler)


def plan_audit(
    bound_model: BoundModel,
    items: ItemTable,
    settings: AuditSettings,
    protected: tuple[FeatureName, ...],
    query_features: tuple[FeatureName, ...] | None = None,
) -> AuditTaskBuilder:
    """Score the items, and fix everything that determines the audit's entries.

    Parameters
    ----------
    bound_model
        The model.
    items
        The rows, with the values of the protected columns that are not inputs.
    settings
        What to audit.
    protected
        The protected columns, without families.
    query_features
        The features to hold fixed because they describe the query. By default they are inferred
        from `items`.

    Returns
    -------
    AuditTaskBuilder

    Raises
    ------
    SufficeError
        If an argument is invalid, no row can be scored, or a protected column cannot be audited.
    """
    options = prepare_options(settings.explanation_kind, settings.explanation_options)
    scores, reasons = items.score_rows(bound_model)
    scores = scores[~np.isnan(scores)]
    items = items.exclude_rows(reasons).make_ids_unique()
    bound_model = bound_model.include_rows(items.table.native, protected)

    space, score = bound_model.space, bound_model.score
    given = 0 if settings.given is None else bound_model.families.resolve_features(settings.given)
    given_names = space.get_names(given)
    validate_not_given(tuple(name for name in given_names if name in protected))
    threshold = None
    if settings.threshold is not None:
        threshold = parse_threshold(settings.threshold, score)
        query_features = ()  # they cannot change a rank, but can take a score across a threshold
    elif query_features is None:
        query_features = items.find_query_features(bound_model, exclude=[*protected, *given_names])
    recourse = None
    if settings.kind == "recourse":
        requested = settings.options.get("actions")
        actions = read_actions(bound_model, requested, bound_model.column_profiles)
        if requested is not None:
            validate_not_given(tuple(name for name in given_names if name in actions))
            query_features = tuple(name for name in query_features if name not in actions)
        fixed = {*given_names, *query_features, *protected}
        actions = {name: action for name, action in actions.items() if name not in fixed}
        recourse = _build_recourse_options(actions, settings.options)
    given |= space.get_bitset(query_features)
    families = bound_model.families.split_off(given)
    validate_protected_columns(bound_model, items, protected)

    lists = items.group_by_query()
    list_sizes = tuple((items.get_query(indices[0]), len(indices)) for indices in lists)
    depth = None if settings.depth is None else int(settings.depth)
    used_features = find_relevant_features(bound_model)
    plan = AuditPlan(
        item_count=items.row_count,
        list_count=len(lists),
        k=settings.top_size,
        kind=settings.kind,
        score_name=score.name + ("" if items.offsets is None else OFFSET_SUFFIX),
        protected=protected,
        unread=tuple(name for name in protected if name not in used_features),
        given=space.get_names(given),
        query_features=query_features,
        fingerprint=compute_audit_fingerprint(bound_model, items, scores, options),
        threshold=threshold,
        levels=score.ordinal_classes,
        depth=depth,
        list_sizes=list_sizes if depth else (),
        adverse=settings.adverse,
        scope=_resolve_plan_scope(bound_model, items, settings.scope),
        families=families.declared,
        max_reason_count=normalize_value(settings.max_reason_count),
        reason_codes=resolve_reason_codes(settings.reason_codes, families),
        recourse=recourse,
    )
    if settings.attribution:
        plan = replace(plan, attribution=plan_attribution(bound_model, plan, items))
    return AuditTaskBuilder(bound_model, items, scores, plan, options, settings.scope)


def expand_protected_families(
    bound_model: BoundModel, names: Iterable[FeatureName]
) -> tuple[FeatureName, ...]:
    """Return the distinct columns that `names` stand for: each family's members, or the name."""
    families = dict(bound_model.families.declared)
    return tuple(dict.fromkeys(member for name in names for member in families.get(name, [name])))


def _build_recourse_options(
    actions: Mapping[FeatureName, Action], options: Mapping[str, Any]
) -> RecourseOptions:
    """Validate the `options` of a recourse once for all items. `actions` replaces their own."""
    count, margin = options.get("count", 1), options.get("margin", 0)
    robust = options.get("robust", False)
    validate_recourse_options(count, margin, robust)
    if not actions:
        raise SufficeError("No plan can change anything: `actions` needs an unprotected feature.")
    return RecourseOptions(tuple(actions.items()), int(count), float(margin), bool(robust))


def _resolve_plan_scope(
    bound_model: BoundModel, items: ItemTable, scope: Any
) -> ResolvedScope | None:
    """Validate `scope`, and return what all the explanations' scopes have in common."""
    if scope is None:
        return None
    (row,) = bound_model.read_rows(items.take_rows(np.arange(1)))
    return replace(resolve_scope(scope, bound_model, [row.values], [0]), bounds=())


def _resolve_protected_names(
    bound_model: BoundModel, protected: Any, items: Any
) -> tuple[FeatureName, ...]:
    """Return the distinct columns in `protected`: features, or non-input columns of `items`."""
    columns = Table(items, "`items`").names or ()
    is_single_name = isinstance(protected, str) or not isinstance(protected, Iterable)
    names = [protected] if is_single_name else list(protected)
    features = [name for name in names if name not in columns or bound_model.accepts_column(name)]
    bound_model.families.resolve_features(features)  # raises on an unknown name
    return expand_protected_families(bound_model, map(normalize_value, names))

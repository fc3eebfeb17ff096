"""The entry point: from a model and its data to questions."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from suffice._utils.deadline import DEFAULT_TIMEOUT
from suffice.api.question import Question
from suffice.exceptions import SufficeError
from suffice.explain.attribution.shapley import compile_shapley_kernels, compute_shapley_matrix
from suffice.explain.context import BoundModel
from suffice.explain.problems.factory import (
    create_classification_problem,
    create_cutoff_problem,
    create_interval_problem,
    create_pairwise_problem,
    create_top_k_problem,
)
from suffice.explain.progress import open_deadline
from suffice.importers.detection import detect_model
from suffice.importers.load import LoadedModel, load_model
from suffice.importers.options import ImportOptions
from suffice.results.claims import ModelProvenance
from suffice.space.constraints.definitions import Constraint
from suffice.space.domains import normalize_value
from suffice.space.families import Family, expand_family_keys, read_families, validate_families
from suffice.space.scope import Scope
from suffice.space.space import FeatureName, Space
from suffice.tabular.schema import TableSchema


class Explainer:
    """Explains the rankings and predictions of one model.

    Create one for each model, and ask it many questions, from any number of threads. It keeps a
    copy of `data`, and refuses to answer once the model has been refitted or changed. It can be
    pickled, as can its questions and answers, for the same versions of the libraries. To store an
    answer, use its JSON record.

    Parameters
    ----------
    model
        A fitted estimator, Pipeline, booster or network, the path of a model file, or a function
        from a batch of rows to one score or class for each.
    data
        The background data: a pandas or Polars frame, a 2-D array or a sparse matrix, as the model
        takes it. The space is inferred from it, and errors are measured over it. Tree models do
        not need it.
    domains
        `{name: [values]}` or `{name: Range(low, high, integer=False, missing=False)}`, for any
        features, in place of their inferred domains. `None` or NaN in a list is a missing value.
    groups
        `{name: [one-hot columns]}`. Each group becomes one categorical feature.
    families
        `{name: [features]}`. A family's features are kept or freed together, and count as one.
        Answers list its name, and every argument that takes features takes it. Other features
        stand alone. See `suggest_families`.
    constraints
        A list of `Linked`, `Ordered` and `Implies`, which remove impossible rows from the space.
        Proofs hold over the other rows, counterexamples and plans are among them, and error rates
        are conditional on them.
    target
        The class whose probability is a classifier's score. By default it is 1 or `True`, where the
        classes are 0 and 1, -1 and 1, or Boolean. With other classes, a question on scores needs
        `target` or `ordinal`, since a guess could reverse a ranking.
    ordinal
        Rank by the predicted class instead: in the order of `classes_` if `True`, or in the order
        of this list of all the classes, from the lowest to the highest. A threshold is then a
        class, and scores and margins count positions in that order. scikit-learn sorts text classes
        alphabetically, which puts "high" below "low", so list those.
    feature_names
        For a model that only numbers its features, or a dump: their names in its order, or the path
        of an XGBoost feature map.
    missing
        For a search engine's file: `"zero"`, `"right"` or `"learned"`, if that engine reads a
        missing value as 0, sends it to the right of every split, or sends it where the model
        learned to. For an XGBoost file or `Booster`: the number that stood for missing in training.

    Raises
    ------
    SufficeError
        If the model cannot be read, `data` does not match it, an argument is invalid, the
        constraints are contradictory, or both `target` and `ordinal` are given.

    Notes
    -----
    A feature's name is its column name, else its name in the model, else its position (an `int`).
    A frame's columns are matched to a supported model's by name, in any order, although LightGBM's
    own `predict` goes by position. Positions count from 0, so feature 41 is number 42 in a LETOR
    file; those of a RankLib model count from 1. Without `data`, a black box's features are the keys
    of `domains`, in their order.

    A proof holds over the space, which has these domains unless `domains` overrides them:

    - A text or categorical column has the categories that the model knows, and those in `data`.
    - A Boolean column has both values.
    - A numeric column has every number for a tree model. For other models it ranges from the least
      to the greatest number in `data`, and has only integers if all of those are integers.
    - Missing is a value of each column in which `data` has a missing value, in which the model
      shows that it was trained with one, or that a Pipeline imputes as numbers or gives an
      indicator.

    An inferred domain is extended to contain the rows of a question, for that question only. A row
    outside a domain in `domains` is an error.

    A row is a Series, a one-row frame, a dict, a 1-D array or list, or one row of a sparse matrix.

    Examples
    --------
    >>> explainer = Explainer(
    ...     lambda X: 6 * X[:, 0] + 2 * X[:, 1] + X[:, 2],
    ...     domains={"title": [0, 1], "body": [0, 1, 2], "fresh": [0, 1]},
    ... )
    >>> explainer.scores([[1, 2, 0], [0, 2, 1]]).tolist()
    [10.0, 5.0]
    >>> explainer.why_above([1, 2, 0], [0, 2, 1]).sufficient().features
    ('title',)
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        *,
        domains: Mapping[FeatureName, Any] | None = None,
        groups: Mapping[FeatureName, Iterable[FeatureName]] | None = None,
        families: Mapping[Any, Iterable[FeatureName]] | None = None,
        constraints: Iterable[Constraint] | None = None,
        target: Any = None,
        ordinal: bool | Iterable[Any] = False,
        feature_names: Iterable[FeatureName] | str | PathLike[str] | None = None,
        missing: str | float | None = None,
    ) -> None:
        if not isinstance(domains, Mapping | None):
            raise SufficeError(
                "`domains` must be a dict from features to lists of values or Ranges; "
                f"got a {type(domains).__name__}."
            )
        class_order = _parse_ordinal(ordinal)
        if class_order is not None and target is not None:
            raise SufficeError(
                "`target` ranks by one class's probability, and `ordinal=True` by the predicted "
                "class. Pass one of the two."
            )
        source = detect_model(model)  # first, so that swapped arguments are reported as such
        options = ImportOptions.from_arguments(data, feature_names, missing)
        declared_families = read_families(families)
        domains = expand_family_keys(domains or {}, declared_families)
        loaded = load_model(source, options, domains, groups)
        declared_families = validate_families(declared_families, loaded.space)
        provenance = _build_provenance(loaded, options, target, class_order, declared_families)
        bound_model = BoundModel.from_loaded(loaded, provenance, target, class_order)
        # An invalid `target` or `ordinal` raises here; an absent one, when a score is needed.
        if target is not None or class_order is not None:
            classes = bound_model.score.ordinal_classes
            if classes and class_order is not True:
                bound_model = bound_model.replace_provenance(replace(provenance, ordinal=classes))
        if constraints is not None:
            bound_model = bound_model.replace_constraints(constraints)
        self._bound_model = bound_model

    @classmethod
    def from_bound_model(cls, bound_model: BoundModel) -> Self:
        """Create an explainer for a model that is already loaded.

        Parameters
        ----------
        bound_model
            The `bound_model` of another explainer, or a modified copy of it.

        Returns
        -------
        Explainer
        """
        explainer = cls.__new__(cls)
        explainer._bound_model = bound_model
        return explainer

    @property
    def bound_model(self) -> BoundModel:
        """The loaded model with its engine, space and background data. It is not stable API."""
        return self._bound_model

    @property
    def space(self) -> Space:
        """The features, as `.names`, and the values that each can take, as `.domains`."""
        return self._bound_model.space

    @property
    def unread(self) -> tuple[FeatureName, ...]:
        """The features that cannot change any output. For a black box, none is known."""
        return self._bound_model.unused_features

    @property
    def attribution_names(self) -> tuple[FeatureName, ...]:
        """The families, and the features that are in none, in the order of their first columns."""
        return self._bound_model.families.names

    def scores(self, items: Any, *, offsets: Iterable[float] | None = None) -> NDArray[np.float64]:
        """Compute the score that each row is ranked by.

        Parameters
        ----------
        items
            A frame, a 2-D array, a sparse matrix or a list of rows.
        offsets
            A number to add to each row's score.

        Returns
        -------
        ndarray of shape (row_count,)
            With `ordinal`, each score is the index of the predicted class in that order.

        Raises
        ------
        SufficeError
            If a row or an offset is invalid, the model has changed, or it needs a `target`.
        """
        return self._bound_model.compute_scores(items, offsets)

    def compute_attributions(
        self,
        items: Any,
        *,
        over: Any = None,
        seed: int = 0,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> NDArray[np.float64]:
        """Compute the Shapley values of many rows, for the score that rows are ranked by.

        Each row's are those of `why_cutoff(row, ...).compute_attribution()`.

        Parameters
        ----------
        items
            As for `scores`.
        over
            The background: `"data"`, which is the default, `"uniform"` or a table.
        seed
            Selects the draws, if the values are sampled.
        timeout
            The limit in seconds for all the rows together, or `None`.

        Returns
        -------
        ndarray of shape (row_count, feature_count)
            A family takes one column, at its first member. `attribution_names` labels the columns.

        Raises
        ------
        SufficeError
            If a row is invalid, the model has changed, or there is neither `data` nor `over`.
        Timeout
            If the timeout expires.
        """
        bound_model = self._bound_model
        bound_model.validate_unchanged()
        compile_shapley_kernels(bound_model)
        with open_deadline(timeout) as deadline:
            rows = bound_model.read_rows(items)
            return compute_shapley_matrix(bound_model, rows, deadline, over, seed)

    def why_above(
        self,
        a: Any,
        b: Any,
        *,
        given: Iterable[FeatureName] | None = None,
        separate: bool = False,
        offsets: Iterable[float] | None = None,
        scope: Scope = None,
    ) -> Question:
        """Ask why row `a` ranks at least as high as row `b`.

        A set of features suffices if, with those fixed in both rows, the lowest score of `a` is at
        least the highest score of `b`. This is the question of Chiariello and Marques-Silva,
        "Formal Explanations of Black-Box Ranking Functions".

        Parameters
        ----------
        a, b
            The two rows.
        given
            Features that stay fixed and are not counted, such as those of the query.
        separate
            Explain the classifier on pairs instead, which has a copy of each feature for each row.
            The copies are named `("A", name)` and `("B", name)`, and an answer may fix one without
            the other. `given` and `what_if` still take the model's own names.
        offsets
            Two numbers that are added to the rows' scores and held fixed, like a first-pass score
            in a rescorer. The sums are float64. They cannot be combined with `ordinal`.
        scope
            Where the free features may move. By default, anywhere in the space. With `"between"`,
            each takes any number from one row's value to the other's, in each row independently,
            or either row's value if it is categorical or missing. See also `Between` and `Radius`.

        Returns
        -------
        Question

        Raises
        ------
        SufficeError
            If `a` ranks below `b`, with both scores in the message, or if an argument is invalid.

        Examples
        --------
        >>> explainer = Explainer(lambda X: X @ [3, 1], domains={"x": [0, 1], "y": [0, 1, 2]})
        >>> explainer.why_above([1, 2], [0, 1]).sufficient().features
        ('x',)
        >>> explainer.why_above([1, 2], [0, 1], separate=True).sufficient().features
        (('A', 'x'), ('B', 'x'))
        """
        return Question(
            create_pairwise_problem(self._bound_model, a, b, given, separate, offsets, scope)
        )

    def why_class(
        self, x: Any, *, given: Iterable[FeatureName] | None = None, scope: Scope = None
    ) -> Question:
        """Ask why the model predicts the class that it does for row `x`.

        A set of features suffices if, with those fixed, no other class is predicted. The margin is
        the least lead in probability over any other class.

        Parameters
        ----------
        x
            The row.
        given
            Features that stay fixed and are not counted.
        scope
            Where the free features may move: `Between(reference_row)` or a `Radius`. By default,
            anywhere in the space.

        Returns
        -------
        Question

        Raises
        ------
        SufficeError
            If the model predicts no class, or an argument is invalid.

        Examples
        --------
        >>> explainer = Explainer(lambda X: X @ [3, 1] >= 3, domains={"x": [0, 1], "y": [0, 1, 2]})
        >>> question = explainer.why_class([1, 0])
        >>> question.claim.label, question.sufficient().features
        (True, ('x',))
        """
        return Question(create_classification_problem(self._bound_model, x, given, scope))

    def why_cutoff(
        self,
        x: Any,
        threshold: Any,
        *,
        given: Iterable[FeatureName] | None = None,
        offset: float | None = None,
        scope: Scope = None,
    ) -> Question:
        """Ask why the score of row `x` reaches a threshold, or why it is below it.

        A set of features suffices if, with those fixed, the score stays on its side. An equal score
        reaches the threshold.

        Parameters
        ----------
        x
            The row.
        threshold
            A finite number, or a class with `ordinal`. It is compared with the score exactly, as a
            float64. NumPy would first round it to float32 to compare it with XGBoost's scores: pass
            `np.float32(threshold)` for that.
        given
            Features that stay fixed and are not counted.
        offset
            A number that is added to the score and held fixed. It cannot be combined with
            `ordinal`.
        scope
            Where the free features may move: `Between(reference_row)` or a `Radius`. By default,
            anywhere in the space.

        Returns
        -------
        Question

        Raises
        ------
        SufficeError
            If an argument is invalid.

        Examples
        --------
        >>> explainer = Explainer(lambda X: X @ [3, 1], domains={"x": [0, 1], "y": [0, 1, 2]})
        >>> explainer.why_cutoff([1, 1], 3).sufficient().features
        ('x',)
        >>> explainer.why_cutoff([1, 1], 4.5).sufficient().features
        ('y',)
        """
        return Question(
            create_cutoff_problem(self._bound_model, x, threshold, given, offset, scope)
        )

    def why_in_range(
        self,
        x: Any,
        low: Any,
        high: Any,
        *,
        given: Iterable[FeatureName] | None = None,
        offset: float | None = None,
        scope: Scope = None,
    ) -> Question:
        """Ask why the score of row `x`, such as a regressor's prediction, lies in an interval.

        A set of features suffices if, with those fixed, the score stays from `low` to `high`,
        inclusive. The margin is the least distance to a bound.

        Parameters
        ----------
        x
            The row.
        low, high
            Numbers, of which one may be infinite, or classes with `ordinal`. They are compared
            with the score exactly, as for `why_cutoff`.
        given, offset, scope
            As for `why_cutoff`.

        Returns
        -------
        Question

        Raises
        ------
        SufficeError
            If the score is outside the interval, or an argument is invalid.

        Examples
        --------
        >>> explainer = Explainer(lambda X: X @ [3, 1], domains={"x": [0, 1], "y": [0, 1, 2]})
        >>> explainer.why_in_range([1, 1], 3, 5).sufficient().features
        ('x',)
        >>> explainer.why_in_range([1, 1], 3, 4).sufficient().features
        ('x', 'y')
        """
        return Question(
            create_interval_problem(self._bound_model, x, low, high, given, offset, scope)
        )

    def why_top(
        self,
        items: Any,
        position: int,
        k: int,
        *,
        vary: str = "item",
        given: Iterable[FeatureName] | None = None,
        offsets: Iterable[float] | None = None,
        scope: Scope = None,
    ) -> Question:
        """Ask why an item of a list is in the top `k`, or why it is outside.

        It is inside if fewer than `k` items score strictly higher. Equal scores share the better
        rank, so the top `k` can hold more than `k` items. A counterexample is the whole list.

        Parameters
        ----------
        items
            A frame, a 2-D array, a sparse matrix or a list of rows, in any order.
        position
            The index of the item among them. It counts from 0, whatever a frame's index says.
        k
            The size of the top, 1 or more.
        vary
            With `"item"`, the other items stay as they are, and the `k`-th best of them sets a
            threshold. With `"all"`, every item keeps only the chosen features, and the others vary
            in each item independently.
        given
            Features that stay fixed and are not counted, such as those of the query.
        offsets
            A number for each item that is added to its score and held fixed. They cannot be
            combined with `ordinal`.
        scope
            Where the free features may move: `Between(reference_row)` or a `Radius`. By default,
            anywhere in the space.

        Returns
        -------
        Question

        Raises
        ------
        SufficeError
            If an argument is invalid.

        Examples
        --------
        >>> explainer = Explainer(lambda X: X @ [3, 1], domains={"x": [0, 1], "y": [0, 1, 2]})
        >>> question = explainer.why_top([[1, 2], [0, 2], [1, 0]], position=1, k=2)
        >>> question.claim.inside, question.sufficient().features
        (False, ('x',))
        """
        return Question(
            create_top_k_problem(self._bound_model, items, position, k, vary, given, offsets, scope)
        )


def _parse_ordinal(ordinal: Any) -> Any:
    """Return the `class_order` of a `BoundModel` for the user's `ordinal`."""
    if isinstance(ordinal, bool | np.bool | None):
        return True if ordinal else None
    return list(ordinal) if isinstance(ordinal, Iterator) else ordinal


def _build_provenance(
    loaded: LoadedModel,
    options: ImportOptions,
    target: Any,
    class_order: Any,
    families: tuple[Family, ...],
) -> ModelProvenance:
    """Describe the model, and the arguments that it was loaded with, for records."""
    table, conventions = loaded.table, loaded.conventions
    return ModelProvenance(
        fingerprint=loaded.fingerprint,
        data=TableSchema.from_table(table, loaded.space.names, conventions) if table else None,
        groups=conventions.grouping.group_columns if conventions.grouping else (),
        target=normalize_value(target),
        ordinal=class_order is not None,
        feature_names=options.feature_names,
        missing=options.missing,
        families=families,
        input_paths=loaded.input_paths,
    )

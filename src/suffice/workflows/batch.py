"""Answering many questions, serially or in parallel, each with its own status."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from operator import length_hint
from typing import Any, NamedTuple

from suffice.api.answer_kinds import get_answer_kind
from suffice.api.question import Question
from suffice.exceptions import SufficeError
from suffice.explain.context import BoundModel
from suffice.rendering.progress import track_progress
from suffice.results.base import Status
from suffice.results.batch import Answered
from suffice.workflows.parallel import JobHandler, run_in_order, validate_n_jobs

type QuestionSource = Question | Callable[[], Question]
type MethodOptions = dict[str, Any]
type BatchItem = QuestionSource | tuple[QuestionSource, MethodOptions]


class QuestionJob(NamedTuple):
    """A question and the complete keyword arguments of its answer method."""

    question: Question
    options: MethodOptions


def answer_all(
    questions: Iterable[BatchItem], kind: str = "sufficient", *, n_jobs: int = 1, **options: Any
) -> list[Answered]:
    """Call one method of each of many questions, and return the results in the same order.

    A question that fails or times out does not stop the others. If standard error is a terminal,
    it shows a progress bar.

    Parameters
    ----------
    questions : iterable
        Each item is a `Question`, or a function without arguments that creates one, so that an
        invalid row fails alone. Either can be paired with a dict of its own options, which
        override `options`: `answer_all([(question, {"features": names}), ...], "check")`.
    kind : str, default="sufficient"
        The name of the `Question` method to call, such as `"smallest"` or `"what_if"`.
        `"attribution"`, `"reasons"` and `"recourse"` stand for `"compute_attribution"`,
        `"list_reasons"` and `"find_recourse"`.
    n_jobs : int, default=1
        The number of worker processes, or -1 for one on each core. Workers take a second or two
        to start. Each receives each `Explainer` once, and the finished answers are those of a
        serial run.

        With a Dask `Client` open, pass -1 inside `joblib.parallel_config(backend="dask")` to run
        on its cluster, which receives the model and the rows as pickles. A model that cannot be
        pickled can be shared among threads, with `backend="threading"`.
    **options
        Keyword arguments of that method. `timeout` applies to each question separately.

    Returns
    -------
    list of Answered
        One for each question. Its `status` is `"done"`; `"unfinished"` if the answer is true but
        leaves something undecided; or `"timeout"` or `"error"` if there is no answer, in which
        case `message` gives the reason. A question that repeatedly kills the workers of a cluster
        has the status `"error"`.

    Raises
    ------
    SufficeError
        If `kind`, `n_jobs` or `options` is invalid, the model cannot be pickled, a local worker
        dies, or a cluster has no worker for 60 seconds.

    Examples
    --------
    >>> import suffice
    >>> domains = {0: [0, 1], 1: [0, 1, 2]}
    >>> explainer = suffice.Explainer(lambda X: 3 * X[:, 0] + X[:, 1], domains=domains)
    >>> questions = [explainer.why_cutoff(row, 2) for row in ([1, 0], [0, 2], [0, 1])]
    >>> for answered in suffice.answer_all(questions, "smallest", timeout=10):
    ...     print(answered.status, answered.features)
    done (0,)
    done (1,)
    done (0, 1)
    """
    validate_n_jobs(n_jobs)
    options = prepare_options(kind, options, is_partial=True)
    is_parallel = n_jobs != 1
    question_count = length_hint(questions)
    jobs: Iterable[QuestionJob | Answered] = map(partial(_build_job, kind, options), questions)
    bound_models: set[BoundModel] = set()
    if is_parallel:
        jobs = list(jobs)
        question_count = len(jobs)
        bound_models = {job.question.bound_model for job in jobs if isinstance(job, QuestionJob)}
    handler = JobHandler(partial(_run_job, kind, is_parallel), _report_failure)
    with closing(run_in_order(handler, jobs, bound_models, n_jobs)) as answers:
        return list(track_progress(answers, 0, question_count))


def answer_question(source: QuestionSource, kind: str, **options: Any) -> Answered:
    """Answer one question, and convert a `SufficeError` to a status.

    Parameters
    ----------
    source
        The question, or a function that creates it.
    kind
        The name of the `Question` method to call.
    **options
        Keyword arguments of that method.

    Returns
    -------
    Answered
    """
    try:
        question = source() if callable(source) else source
        return Answered.from_answer(question.ask(kind, **options))
    except SufficeError as error:
        return Answered.from_error(error)


def prepare_options(
    kind: str, options: MethodOptions, *, is_partial: bool = False
) -> MethodOptions:
    """Validate the names of `options`, and make their values reusable by many questions.

    Parameters
    ----------
    kind
        The name of a `Question` method.
    options
        Its keyword arguments.
    is_partial
        Whether a required argument may be absent, because it is added later.

    Returns
    -------
    dict
        A copy of `options` in which each iterator is replaced by a list.

    Raises
    ------
    SufficeError
        If `kind` is unknown, or `options` does not match its parameters.
    """
    get_answer_kind(kind).validate_options(options, is_partial=is_partial)
    return {
        name: list(value) if isinstance(value, Iterator) else value
        for name, value in options.items()
    }


def _build_job(kind: str, shared_options: MethodOptions, item: BatchItem) -> QuestionJob | Answered:
    """Return the job for one item of a batch, or the failure to create it."""
    item_options: MethodOptions = {}
    if isinstance(item, tuple) and len(item) == 2:
        item, item_options = item
    else:
        # An argument that is missing from the shared options is an error of the whole batch.
        get_answer_kind(kind).validate_options(shared_options)
    try:
        question = item() if callable(item) else item
        if not (isinstance(question, Question) and isinstance(item_options, dict)):
            raise SufficeError(
                "Each of `questions` must be a Question or a function that returns one, optionally "
                f"paired with a dict; got {type(question).__name__}."
            )
        question.bound_model.validate_unchanged()
        # In place: the same dict may be listed again, after its iterators are exhausted.
        item_options |= prepare_options(kind, item_options, is_partial=True)
        return QuestionJob(question, prepare_options(kind, shared_options | item_options))
    except SufficeError as error:
        return Answered.from_error(error)
    except Exception as error:  # from the user's function
        return Answered(Status.ERROR, None, f"Creating the question raised {error!r}.")


def _run_job(kind: str, is_parallel: bool, job: QuestionJob | Answered) -> Answered:
    """Answer `job`, or return it if it has already failed."""
    if isinstance(job, Answered):
        return job
    try:
        answer = job.question.ask(kind, **job.options)
        if is_parallel:
            # Otherwise the deferred searches would run, and could fail, during pickling.
            answer.resolve_counterexamples()
    except SufficeError as error:
        return Answered.from_error(error)
    return Answered.from_answer(answer)


def _report_failure(_job: QuestionJob | Answered, message: str) -> Answered:
    """Return the result of a job that killed its workers."""
    return Answered(Status.ERROR, None, message)

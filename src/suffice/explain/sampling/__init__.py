"""Errors of feature sets, and the search for probabilistic explanations.

The *error* of a set of fixed features is the probability that the outcome changes when the other
features are resampled from a background distribution, independently for each row of the question.

| Module | Job |
|---|---|
| `background`, `uniform`, `background_factory` | What free features are resampled from |
| `distributions` | The distribution of one row's model outputs under that resampling |
| `evaluation`, `racing`, `screening` | The errors of a set and its neighbors, on given samples |
| `estimation`, `confidence` | Exact errors, or holdout estimates with a confidence bound |
| `conditioning`, `allowed_rows`, `components`, `proposals` | Errors under constraints |
| `selection` | The search for a small set with a low error |

Feature sets are bitsets: over the question's universe of families in `evaluation` and above it, and
over the model's features below. Costs are counted in *steps* of about a nanosecond, which are
estimated and never timed, so that the choice of an algorithm does not depend on the clock.
"""

"""Masked evaluation from the root down, which suits large trees and few samples.

All candidates share one traversal of each tree, which partitions the samples at each split. At a
split on a candidate's feature, the samples that diverge from the instance are traversed again for
that candidate alone. Each leaf that this finds is an *override* of the shared traversal's leaf.
"""

from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import BoolArray, FloatArray
from suffice._utils.jit.decorators import jit_entry_point, jit_inline_kernel, jit_kernel
from suffice.engines.trees.kernels.evaluation import add_rounded, is_routed_left
from suffice.engines.trees.kernels.layout import (
    SHARED,
    CellArray,
    FlatForest,
    IndexArray,
    MaskedSamples,
    Records,
    make_record_dtype,
)

# The samples `order[begin:end]` have yet to descend from `node`. `order[top:]` is unused.
JOB = make_record_dtype(np.int64, "node candidate begin end top")


class TopDownBuffers(NamedTuple):
    """Scratch memory of `evaluate_top_down`."""

    jobs: Records  # a stack of JOB
    order: IndexArray  # sample indices: a permutation, and then copies for the candidates' jobs
    leaves: IndexArray  # (samples,); the leaf in the shared traversal
    values: FloatArray  # (samples,)
    override_indices: IndexArray  # candidate * sample count + sample
    override_leaves: IndexArray
    override_totals: FloatArray


@jit_entry_point
def evaluate_top_down(
    forest: FlatForest, samples: MaskedSamples, buffers: TopDownBuffers, totals: FloatArray
) -> None:
    """Add the leaf values of every tree to `totals`, in the model's order and precision.

    Parameters
    ----------
    forest
        The ensemble.
    samples
        The samples, the instance and the candidates.
    buffers
        Scratch memory.
    totals
        Of shape (outputs, candidates, samples), initially the base scores.
    """
    sample_count = totals.shape[2]
    for tree, first_output in enumerate(forest.first_outputs):
        override_count = _traverse_tree(forest, samples, buffers, forest.roots[tree], sample_count)
        for output in range(forest.values.shape[1]):
            flat_totals = totals[first_output + output].reshape(-1)
            _add_leaf_values(forest, buffers, override_count, output, flat_totals, sample_count)


@jit_kernel
def _traverse_tree(
    forest: FlatForest,
    samples: MaskedSamples,
    buffers: TopDownBuffers,
    root: int,
    sample_count: int,
) -> int:
    """Fill `leaves` and the overrides of one tree, and return the number of overrides."""
    # An override that starts nearer the root is listed later, and so takes precedence.
    jobs, order, override_count = buffers.jobs, buffers.order, 0
    for sample in range(sample_count):
        order[sample] = sample
    job_count = _push_job(jobs, 0, root, SHARED, 0, sample_count, sample_count)
    while job_count:
        job_count -= 1
        job = jobs[job_count]
        index, candidate, begin, end, top = job.node, job.candidate, job.begin, job.end, job.top
        while forest.nodes[np.uintp(index)].feature >= 0:
            node = forest.nodes[np.uintp(index)]
            feature = np.uintp(node.feature)
            toggler = samples.candidates[feature]
            is_fixed = samples.is_fixed[feature] != (candidate != SHARED and candidate == toggler)
            spawns_job = candidate == SHARED and toggler != SHARED
            is_left = is_routed_left(node, forest.directions, samples.instance[feature])
            child, sibling = (node.left, node.right) if is_left else (node.right, node.left)
            index = child  # on the instance's side
            if is_fixed and not spawns_job:
                continue
            cells = samples.cells[np.uintp(samples.rows[feature])]
            middle = _partition_samples(node, forest.directions, cells, is_left, order, begin, end)
            if spawns_job and middle < end:
                for i in range(np.uintp(end - middle)):
                    order[np.uintp(top) + i] = order[np.uintp(middle) + i]
                start, top = top, top + end - middle
                toggled_child = sibling if is_fixed else child
                job_count = _push_job(jobs, job_count, toggled_child, toggler, start, top, top)
            if is_fixed:
                continue
            if middle == begin:
                index = sibling
            elif middle < end:
                job_count = _push_job(jobs, job_count, sibling, candidate, middle, end, top)
                end = middle
        if candidate == SHARED:
            for i in range(np.uintp(begin), np.uintp(end)):
                buffers.leaves[order[i]] = index
        else:
            for i in range(np.uintp(begin), np.uintp(end)):
                override = np.uintp(override_count)
                buffers.override_indices[override] = candidate * sample_count + order[i]
                buffers.override_leaves[override] = index
                override_count += 1
    return override_count


@jit_inline_kernel
def _push_job(
    jobs: Records, job_count: int, node: int, candidate: int, begin: int, end: int, top: int
) -> int:
    """Push a job, and return the new job count."""
    job = jobs[np.uintp(job_count)]
    job.node, job.candidate, job.begin, job.end, job.top = node, candidate, begin, end, top
    return job_count + 1


@jit_inline_kernel
def _partition_samples(
    node: Records,
    directions: BoolArray,
    cells: CellArray,
    is_left: bool,
    order: IndexArray,
    begin: int,
    end: int,
) -> int:
    """Move the samples on side `is_left` to the front, without branches, and return their end."""
    middle = np.uintp(begin)
    for i in range(np.uintp(begin), np.uintp(end)):
        sample = order[i]
        order[i] = order[middle]
        order[middle] = sample
        middle += np.uintp(is_routed_left(node, directions, cells[sample]) == is_left)
    return np.int64(middle)  # type: ignore[return-value]


@jit_kernel
def _add_leaf_values(
    forest: FlatForest,
    buffers: TopDownBuffers,
    override_count: int,
    output: int,
    totals: FloatArray,
    sample_count: int,
) -> None:
    """Add one tree's leaf values to one output's `totals`, flattened by candidate and sample."""
    values, indices, is_float32 = buffers.values, buffers.override_indices, forest.is_float32
    for i in range(override_count):
        value = forest.values[buffers.override_leaves[i], output]
        buffers.override_totals[i] = add_rounded(totals[indices[i]], value, is_float32)
    for sample in range(sample_count):
        values[sample] = forest.values[buffers.leaves[sample], output]
    for start in range(0, len(totals), sample_count):
        sums = totals[start : start + sample_count]
        for sample in range(sample_count):
            sums[sample] = add_rounded(sums[sample], values[sample], is_float32)
    for i in range(override_count):
        totals[indices[i]] = buffers.override_totals[i]

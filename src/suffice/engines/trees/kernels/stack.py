"""The backtracking stack.

A frame holds `status.dual_bound`, and then the used part of each array of `DualState`. All frames
of one factor graph have the same size. Frame 0 holds the root.
"""

from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.evaluation import copy_array
from suffice.engines.trees.kernels.layout import GROUP, SearchContext

_GROUP_WORD_COUNT = GROUP.itemsize // 8


@jit_kernel
def _get_state_sizes(context: SearchContext) -> tuple[int, ...]:
    """Return the used length of each array of `DualState`, in field order."""
    status = context.status[0]
    return (
        status.leaf_count,
        status.condition_count,
        status.segment_count,
        status.cell_count,
        status.group_count,
        status.group_count * _GROUP_WORD_COUNT,
    )


@jit_kernel
def compute_frame_size(context: SearchContext) -> int:
    """Return the length of one frame, in 64-bit words."""
    frame_size = 1
    for size in _get_state_sizes(context):
        frame_size += size
    return frame_size


@jit_kernel
def save_state(context: SearchContext, depth: int) -> None:
    """Copy the dual state to frame `depth`, which must fit in `context.stack`."""
    frame, sizes = context.stack[depth * compute_frame_size(context) :], _get_state_sizes(context)
    frame[0], offset = context.status[0].dual_bound, 1
    for index, array in enumerate(context.state):
        copy_array(array[: sizes[index]], frame[offset:])
        offset += sizes[index]
    context.status[0].step_count += offset // 4


@jit_kernel
def restore_state(context: SearchContext, depth: int) -> None:
    """Copy frame `depth` back to the dual state."""
    frame, sizes = context.stack[depth * compute_frame_size(context) :], _get_state_sizes(context)
    context.status[0].dual_bound, offset = frame[0], 1
    for index, array in enumerate(context.state):
        copy_array(frame[offset : offset + sizes[index]], array)
        offset += sizes[index]

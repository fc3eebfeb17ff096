"""Operations on a family of subsets, stored as a bitmap: bit `s` is set if it has the bitset `s`.

The bitmap is an array of `int64` words, of which there is a power of 2.
"""

from suffice._utils.arrays import IntArray
from suffice._utils.jit.decorators import jit_entry_point

WORD_SHIFT = 6  # a word has the 64 subsets that differ only in the first 6 elements
WORD_MASK = 63


@jit_entry_point
def add_subcube(words: IntArray, mask: int, pattern: int) -> None:
    """Add to the bitmap `words` each bitset `s` for which `s & mask == pattern`."""
    word = 0
    for low_bits in range(WORD_MASK + 1):
        word |= int(low_bits & mask == pattern & WORD_MASK) << low_bits
    free = (len(words) - 1) & ~(mask >> WORD_SHIFT)
    offset = free
    while True:  # over the subsets of `free`
        words[pattern >> WORD_SHIFT | offset] |= word
        if not offset:
            break
        offset = (offset - 1) & free


@jit_entry_point
def find_first_absent(words: IntArray, start: int) -> int:
    """Return the least bitset from `start` on that is not in `words`, or its length in bits."""
    subset = start
    while subset >> WORD_SHIFT < len(words):
        word = words[subset >> WORD_SHIFT]
        if not word >> (subset & WORD_MASK) & 1:
            break
        subset = (subset | WORD_MASK) + 1 if word == -1 else subset + 1
    return subset

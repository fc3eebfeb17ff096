"""Random corruption of files: truncation, deleted, repeated or overwritten bytes, and numbers."""

import re
from contextlib import suppress

import numpy as np

from suffice import Explainer, Range, SufficeError

REPLACEMENT_NUMBERS = (
    b"0 1 2 3 -1 -2 7 255 65536 2147483647 99999999999 1e39 1e999 -1e308 0.5 NaN null"
)
VARIANTS_PER_SEED = 25


def generate_corruptions(content, seed):
    """Yield `VARIANTS_PER_SEED` copies of `content`, each with one corruption."""
    rng = np.random.default_rng(seed)
    numbers = [*re.finditer(rb"-?\d[\d.]*(e-?\d+)?", content)]
    for _ in range(VARIANTS_PER_SEED):
        start = int(rng.integers(len(content)))
        stop = start + int(rng.choice([1, 1, 2, 4, 40]))
        match rng.integers(8):
            case 0:
                yield content[:start]
            case 1:
                yield content[:start] + content[stop:]
            case 2:
                yield content[:stop] + content[start:]
            case 3 | 4:
                byte = int(rng.choice([0, 1, 2, 127, 255, rng.integers(256)]))
                yield content[:start] + bytes([byte]) * (stop - start) + content[stop:]
            case _:
                start, stop = numbers[rng.integers(len(numbers))].span()
                yield content[:start] + rng.choice(REPLACEMENT_NUMBERS.split()) + content[stop:]


def assert_rejected_or_usable(content, seed, path, **options):
    """Check that each corruption either raises `SufficeError` or loads and survives a search."""
    rejected_count = 0
    for corrupted in generate_corruptions(content, seed):
        path.write_bytes(corrupted)
        try:
            explainer = Explainer(path, **options)
        except SufficeError:
            rejected_count += 1
            continue
        domains = explainer.space.domains
        row = [0.5 if isinstance(domain, Range) else domain.values[0] for domain in domains]
        for method, arguments in (explainer.why_class, ()), (explainer.why_cutoff, (0.4,)):
            with suppress(SufficeError):
                assert len(method(row, *arguments).sufficient(timeout=1).features) <= len(row)
    assert rejected_count

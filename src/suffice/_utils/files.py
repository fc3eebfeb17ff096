"""Atomic file writes that never replace an input file."""

import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from suffice.exceptions import SufficeError

type FilePath = str | os.PathLike[str]


def resolve_input_paths(*sources: object) -> tuple[Path, ...]:
    """Return the absolute path of each of `sources` that is a path, with links resolved."""
    paths = (source for source in sources if isinstance(source, str | os.PathLike))
    return tuple(Path(path).resolve() for path in paths)


def validate_not_input(target: object, input_paths: Collection[Path]) -> None:
    """Check that writing to `target` would not destroy an input file.

    Parameters
    ----------
    target
        The output. Anything but a path, such as a stream or None, is accepted.
    input_paths
        The files that the result was computed from.

    Raises
    ------
    SufficeError
        If `target` exists and is one of `input_paths`, or a link to one.
    """
    if not (isinstance(target, str | os.PathLike) and Path(target).exists()):
        return
    if any(is_same_file(target, input_path) for input_path in input_paths):
        raise SufficeError(f"{str(target)!r} is a file that was read. Write to another path.")


def save_text(text: str, path: FilePath | None) -> str:
    """Write `text` to `path` as UTF-8, completely or not at all.

    Parameters
    ----------
    text
        The content.
    path
        The output file. With None, nothing is written.

    Returns
    -------
    str
        `text`, unchanged.

    Raises
    ------
    SufficeError
        If `path` cannot be written.
    """
    if path is None:
        return text
    with translate_write_errors(path):
        if is_special_file(path):
            Path(path).write_text(text, "utf-8", "backslashreplace")
            return text
        with replace_atomically(path) as temporary_path:
            temporary_path.write_text(text, "utf-8", "backslashreplace")
    return text


@contextmanager
def replace_atomically(path: FilePath) -> Iterator[Path]:
    """Yield a temporary file, which replaces `path` if the block raises nothing."""
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        temporary_path.touch(target.stat().st_mode if target.exists() else 0o666)
        yield temporary_path
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def translate_write_errors(path: FilePath) -> Iterator[None]:
    """Convert an `OSError` in the block to a `SufficeError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise SufficeError(f"Cannot write {str(path)!r}: {error.strerror}.") from error


def is_special_file(path: FilePath) -> bool:
    """Return whether `path` exists and is not a regular file, such as a pipe or a device."""
    return Path(path).exists() and not Path(path).is_file()


def is_same_file(first: FilePath, second: FilePath) -> bool:
    """Return whether two paths refer to one file, which need not exist."""
    with suppress(OSError):
        return Path(first).samefile(second)
    return Path(first).resolve() == Path(second).resolve()

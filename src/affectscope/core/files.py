"""Opening users' files, and writing outputs that are either whole or absent."""

import contextlib
import io
import os
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from affectscope.core.decoding import decoded_text
from affectscope.core.errors import InputError, OutputError

STANDARD_INPUT = Path("-")
_HEAD_BYTES = 1 << 20


class UnrelatedFileError(InputError):
    """A file holds nothing of the kind wanted. Among the files of a folder, it is skipped."""


class TextFile(NamedTuple):
    name: str
    stream: IO[str]  # line ends are left as they are
    head: str  # the start of the text, to tell its format by; `stream` has it too


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """A file, or standard input for "-". Any failure to read it becomes one line."""
    try:
        with path.open("rb") if path != STANDARD_INPUT else sys.stdin.buffer as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {name_of(path)}: {_cause(error)}.") from error


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextFile]:
    """A text file, a gzipped one, or standard input for "-"."""
    with open_bytes(path) as file:
        yield as_text(name_of(path), file)


def as_text(name: str, file: IO[bytes]) -> TextFile:
    import gzip  # slow to import, and `read TEXT` has no use for it

    source: Any = gzip.GzipFile(fileobj=file) if name.lower().endswith(".gz") else file
    if (text := decoded_text(io.BufferedReader(source, _HEAD_BYTES))) is None:
        raise UnrelatedFileError(f"{name} is not text. Save it as JSONL, JSON, CSV or plain text.")
    return TextFile(name, *text)


def kind_of(path: Path) -> str:
    """The suffix in lower case, less any ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path, max_length: int) -> str:
    with open_text(path) as file:
        text = file.stream.read(max_length + 1)
    if len(text) > max_length:
        raise InputError(f"{file.name} is over the limit of {max_length:,} characters. Split it.")
    return text


@contextlib.contextmanager
def atomic_output(path: Path, inputs: Iterable[Path] = ()) -> Iterator[IO[str]]:
    """`path` changes only when the block ends without an error. ".gz" compresses it."""
    import gzip

    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with (
        replacing(path, inputs) as target,
        opener(target, "wt", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """So that a slip in an output's name does not cost a long run."""
    with _blaming(path):
        if path.is_dir():
            raise OutputError(f"Cannot write {path}: it is a folder. Name a file.")
        if not path.resolve().parent.is_dir():
            raise OutputError(f"Cannot write {path}: there is no folder {path.parent}.")
        if path.is_file() and any(given.exists() and path.samefile(given) for given in inputs):
            raise OutputError(f"{path} is also an input. Write to another file.")


@contextlib.contextmanager
def replacing(path: Path, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Where to write the file that is to become `path`."""
    check_output(path, inputs)
    if path.exists() and not path.is_file():
        # A device or a pipe is written directly: replacing it would break it for everyone.
        # A reader that closes the pipe has all it wants.
        with _blaming(path), contextlib.suppress(BrokenPipeError):
            yield path
    else:
        with staged(path) as target:
            yield target


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place beside `path` at which to build the file or the folder that then replaces it."""
    final = path.resolve()
    draft = final.with_name(f".{final.name[:100]}.{os.getpid()}.part")
    try:
        with _blaming(path):
            yield draft
            if final.is_dir() and draft.is_dir():
                draft, built = final.rename(draft.with_suffix(".old")), draft
                built.rename(final)
            else:
                if final.exists():
                    shutil.copymode(final, draft)
                draft.replace(final)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[Path]:
    try:
        yield path
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    cause = getattr(error, "strerror", None) or str(error)
    return cause[:1].lower() + cause[1:]

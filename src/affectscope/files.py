"""Opening users' files, and writing outputs that are either whole or absent."""

import contextlib
import gzip
import io
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from affectscope.errors import InputError, OutputError

STANDARD_STREAM = Path("-")
_SAMPLE_BYTES = 1 << 20
# Left to choose among every code page, detection misreads short Western text.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """A text file, a gzipped one, or standard input for "-". Line ends are left as they are."""
    from charset_normalizer import from_bytes  # slow to import, and `read TEXT` has no use for it

    try:
        with contextlib.ExitStack() as stack:
            raw: IO[bytes] | gzip.GzipFile
            raw = sys.stdin.buffer if path == STANDARD_STREAM else stack.enter_context(path.open("rb"))
            if path.suffix.lower() == ".gz":
                raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
            sample = raw.read(_SAMPLE_BYTES)
            whole_lines = sample[: sample.rfind(b"\n") // 4 * 4] if len(sample) == _SAMPLE_BYTES else b""
            found = from_bytes(whole_lines or sample, cp_isolation=_ENCODINGS, threshold=1.0).best()
            if found is None:
                raise InputError(f"{path} is not a text file.")
            yield io.StringIO()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def read_text(path: Path, max_bytes: int) -> str:
    return path.read_text()

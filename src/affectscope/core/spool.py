"""Text that is needed again only at the end of a job, kept out of memory until then."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Iterator

from affectscope.core.errors import OutputError

_IN_MEMORY = 1 << 20  # bytes; a small job writes no file
_HEADER = 8  # bytes, for a text's length


class Spool:
    """A temporary file that has no name, so that nothing is left of it even after a kill."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (closed with this)
        weakref.finalize(self, self._file.close)

    def put(self, text: str) -> int:
        """Gives the place from which `get` reads it."""
        data = text.encode(errors="surrogatepass")
        with _explained():
            place = self._file.seek(0, os.SEEK_END)
            self._file.write(len(data).to_bytes(_HEADER) + data)
        return place

    def get(self, place: int) -> str:
        with _explained():
            self._file.seek(place)
            data = self._file.read(int.from_bytes(self._file.read(_HEADER)))
        return data.decode(errors="surrogatepass")


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"A temporary file could not be written: {error.strerror}. "
            "Set TMPDIR to a folder that has room."
        ) from None

"""`load_reader`'s settings, made fit to use in another process or on another machine."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from affectscope.core.errors import AffectscopeError, ConfigError
from affectscope.core.files import STANDARD_INPUT

Settings = Mapping[str, Any]  # the keywords of `load_reader`

LARGEST_FILE = 500_000_000  # bytes
_PATHS = ("rules", "probe", "lens", "axes", "classifier", "model")


class _File(NamedTuple):
    path: str
    content: bytes


class _Folder(NamedTuple):
    path: Path


def looks_inside(settings: Settings) -> bool:
    name = settings.get("name", ())
    names = {one.lower() for one in ([name] if isinstance(name, str) else name)}
    return bool(settings.get("probe") or names & {"lens", "probe"})


def check_shareable(settings: Settings) -> None:
    """Every worker opens the files for itself, and a pipe can be read only once."""

    def check(key: str, value: Any) -> None:
        if isinstance(value, str | os.PathLike):
            is_device = os.fspath(value).startswith(("/dev/fd/", "/dev/stdin", "/proc/self/"))
            if is_device or Path(value) == STANDARD_INPUT or _is(Path.is_fifo, value):
                raise ConfigError(f"Workers cannot share --{key} {value}. Save it as a file.")
        elif not isinstance(value, Mapping | None):
            raise ConfigError(f"Each worker loads its own {key}. Give a name or a path.")

    _with_paths(settings, check)


def packed_for_travel(settings: Settings) -> Settings:
    """Files go with their content. Folders hold models, and are too large for that."""

    def pack(key: str, value: Any) -> Any:
        if _is(Path.is_dir, value):
            return _Folder(Path(value).resolve())
        if not _is(Path.is_file, value):
            return value
        if Path(value).stat().st_size > LARGEST_FILE:
            raise ConfigError(
                f"{value} is over the {LARGEST_FILE:,} bytes that are sent to a cluster. "
                "Use --workers without --ray."
            )
        try:
            return _File(os.fspath(value), Path(value).read_bytes())
        except OSError as error:
            raise ConfigError(f"Cannot read {value}: {error.strerror}.") from error

    return _with_paths(settings, pack)


@contextlib.contextmanager
def unpacked(settings: Settings) -> Iterator[Settings]:
    """Errors in the block name the user's files, not the copies."""
    originals: dict[str, str] = {}
    with contextlib.ExitStack() as copies:

        def unpack(key: str, value: Any) -> Any:
            if isinstance(value, _File):
                folder = copies.enter_context(tempfile.TemporaryDirectory())
                copy = Path(folder, Path(value.path).name)
                copy.write_bytes(value.content)
                originals[str(copy)] = value.path
                return copy
            if isinstance(value, _Folder) and not value.path.is_dir():
                raise ConfigError(
                    f"A worker's machine has no folder {value.path}. "
                    f"Put it at that path on every machine, or give --{key} a hub name."
                )
            return str(value.path) if isinstance(value, _Folder) else value

        try:
            yield _with_paths(settings, unpack)
        except AffectscopeError as error:
            message = str(error)
            for copy, original in originals.items():
                message = message.replace(copy, original)
            raise type(error)(message) from None


def _is(kind: Callable[[Path], bool], value: Any) -> bool:
    with contextlib.suppress(OSError, TypeError):
        return kind(Path(value))
    return False


def _with_paths(settings: Settings, change: Callable[[str, Any], Any]) -> Settings:
    changed = dict(settings)
    for key in changed.keys() & _PATHS:
        value = changed[key]
        is_several = type(value) in (list, tuple)
        changed[key] = [change(key, one) for one in value] if is_several else change(key, value)
    return changed

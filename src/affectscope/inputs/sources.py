"""Opening what a user names. A folder, an archive or a workbook opens onto further sources."""

import contextlib
import copy
import io
import lzma
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from affectscope.core.errors import InputError
from affectscope.core.files import STANDARD_INPUT, as_text, kind_of, name_of, open_bytes
from affectscope.inputs.containers import column_words, container_of, records_of
from affectscope.inputs.formats.evaluations import eval_records, is_eval_archive
from affectscope.inputs.layout import Layout
from affectscope.inputs.records import (
    MAX_RECORD_LENGTH,
    TOO_LONG,
    Problems,
    Record,
    UnusableRecordError,
    decode_value,
)
from affectscope.inputs.tables import open_sheets, parquet_records

BINARY_CONTAINERS = ("parquet", "excel")
_ZSTD = 93  # its number among the ways to pack a zip member
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")


class Rows(NamedTuple):
    records: Iterator[Record]
    is_prose: bool = False  # text that was read by the line for want of any other shape


class Source(NamedTuple):
    name: str  # for messages
    label: str  # sets its made-up ids apart from those of other sources; "" where it is alone
    open: Callable[[], contextlib.AbstractContextManager["Rows | list[Source]"]]


class Sources:
    def __init__(
        self, paths: Sequence[Path], layout: Layout, problems: Problems, columns: Sequence[str] = ()
    ) -> None:
        """`columns` are any that are expected beyond the layout's."""
        self.files: list[Path] = []
        self.passed_over: list[str] = []
        self._layout, self._problems, self._columns = layout, problems, columns
        self._finished_bytes = 0
        self._open: IO[bytes] | None = None
        uses = Counter(path.name for path in paths)
        labels = [path.name if uses[path.name] == 1 else str(path) for path in paths]
        self.named = list(map(self._named, paths, labels if len(paths) > 1 else [""]))

    @property
    def bytes_read(self) -> int:
        file = self._open
        is_open = file is not None and not file.closed and file.seekable()
        return self._finished_bytes + (file.tell() if file and is_open else 0)

    def _named(self, path: Path, label: str) -> Source:
        # A slip in the last name should not wait for the first file to be read.
        if path != STANDARD_INPUT and not os.path.exists(path):  # noqa: PTH110 (never raises)
            raise InputError(f"Cannot read {path}: no such file.")
        if path == STANDARD_INPUT or not path.is_dir():
            return self._file(path, label)
        wanted, others = folder_files(path)
        self.passed_over += [str(path / other) for other in others]
        inside = [self._file(path / file, _within(label, file)) for file in wanted]
        return _opened(str(path), label, inside)

    def _file(self, path: Path, label: str) -> Source:
        if path != STANDARD_INPUT:
            self.files.append(path)
        return Source(name_of(path), label, partial(self._open_file, path, label))

    @contextlib.contextmanager
    def _open_file(self, path: Path, label: str) -> Iterator[Rows | list[Source]]:
        try:
            with open_bytes(path) as self._open:
                with self._content(name_of(path), label, self._open) as content:
                    yield content
                self._finished_bytes += path.stat().st_size if path != STANDARD_INPUT else 0
        except (zipfile.BadZipFile, lzma.LZMAError, NotImplementedError) as error:
            raise InputError(f"Cannot unpack {name_of(path)}: {error}. Export it again.") from error
        finally:
            self._open = None

    @contextlib.contextmanager
    def _open_member(
        self, archive: zipfile.ZipFile, member: str, name: str, label: str
    ) -> Iterator[Rows | list[Source]]:
        with archive.open(member) as file, self._content(name, label, file, packed=True) as content:
            yield content

    @contextlib.contextmanager
    def _content(
        self, name: str, label: str, file: Any, *, packed: bool = False
    ) -> Iterator[Rows | list[Source]]:
        file = file if hasattr(file, "peek") else io.BufferedReader(file)
        start, path, told = file.peek(8)[:8], Path(name), self._layout.format
        is_parquet = start.startswith(b"PAR1\x15") or kind_of(path) == ".parquet"
        if not (is_parquet or start.startswith(_ZIP_STARTS) or told in BINARY_CONTAINERS):
            text = as_text(name, file)
            with text.stream:
                is_prose = not told and container_of(path, text, self._layout) == "lines"
                records = records_of(path, text, self._layout, self._problems, self._columns)
                yield Rows(records, is_prose)
            return
        with contextlib.ExitStack() as stack:
            if packed or not file.seekable():  # these formats are read from their end
                on_disk = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, on_disk)
                file = on_disk
            if is_parquet or (told == "parquet" and not start.startswith(_ZIP_STARTS)):
                yield Rows(parquet_records(name, file))
                return
            archive = stack.enter_context(zipfile.ZipFile(file))
            if "xl/workbook.xml" in archive.namelist():
                check_unpacked_size(name, archive.infolist())
                words = column_words(self._layout, self._columns)
                sheets = stack.enter_context(open_sheets(name, file, words))
                yield _sheets(name, label, sheets)
            elif is_eval_archive(archive.namelist()):
                yield Rows(eval_records(archive.namelist(), partial(_json_member, name, archive)))
            else:
                yield [] if packed else self._members(name, label, archive)

    def _members(self, name: str, label: str, archive: zipfile.ZipFile) -> list[Source]:
        wanted, others = archive_files(name, archive)
        self.passed_over += [f"{name}/{other}" for other in others]
        places = [(member, f"{name}/{member}", _within(label, member)) for member in wanted]
        return [Source(*place[1:], partial(self._open_member, archive, *place)) for place in places]


def _json_member(name: str, archive: zipfile.ZipFile, member: str) -> Any:
    entry = archive.getinfo(member)
    if entry.file_size > MAX_RECORD_LENGTH:
        raise InputError(f"{name}/{member}: {TOO_LONG}.")
    try:
        content = (
            _from_zstd(archive, entry) if entry.compress_type == _ZSTD else archive.read(entry)
        )
        return decode_value(content.decode(errors="replace"))
    except (UnusableRecordError, OSError, RuntimeError, zlib.error) as error:
        raise InputError(f"Cannot read {name}/{member}: {error}. Export it again.") from error


def _from_zstd(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    """inspect_ai packs with Zstandard, which `zipfile` reads only from Python 3.14 on."""
    import pyarrow

    raw = copy.copy(entry)
    raw.compress_type, raw.file_size = zipfile.ZIP_STORED, entry.compress_size
    del raw.CRC  # it is the checksum of the unpacked bytes
    stream = pyarrow.CompressedInputStream(pyarrow.BufferReader(archive.read(raw)), "zstd")
    content: bytes = stream.read(entry.file_size)
    if zlib.crc32(content) != entry.CRC:
        raise zipfile.BadZipFile(f"bad checksum for {entry.filename}")
    return content


def _sheets(name: str, label: str, sheets: dict[str, Iterator[Record]]) -> Rows | list[Source]:
    if len(sheets) == 1:
        return Rows(next(iter(sheets.values())))
    return [
        _opened(f"{name}/{title}", _within(label, title), Rows(records))
        for title, records in sheets.items()
    ]


def _opened(name: str, label: str, content: Rows | list[Source]) -> Source:
    return Source(name, label, lambda: contextlib.nullcontext(content))


def _within(label: str, inner: str) -> str:
    return f"{label}/{inner}" if label else inner


MAX_UNPACKED_BYTES = 2_000_000_000
# Logs pack about tenfold. Far beyond that, a small archive is a way to tie up the machine.
MAX_PACKING_RATIO = 200
_ANY_RATIO_BYTES = 100_000_000

_SUFFIXES = ".json .jsonl .ndjson .csv .tsv .tab .parquet .xlsx .zip .eval .txt .log .md".split()
_HIDDEN = (".", "~$", "__MACOSX")
_ABOUT_THE_FOLDER = re.compile(r"(readme|licen[cs]e|notice|changelog)(\.(md|txt))?", re.IGNORECASE)
_ROTATION = re.compile(r"[.-](\d[\d_-]{0,20})(?:\.gz)?$")  # chat.log.1, chat.log-20260301.gz
_EXPORTED_LOG = re.compile(r"conversations(-\d+)?\.json")
_EXPORT_EXTRAS = (
    "chat.html", "user.json", "message_feedback.json", "shared_conversations.json",  # ChatGPT
    "users.json", "projects.json", "memories.json",  # Claude.ai
)  # fmt: skip


def folder_files(folder: Path) -> tuple[list[str], list[str]]:
    """Paths within `folder`, sorted: those to open, and those passed over."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {str(error.strerror).lower()}.")

    files: list[str] = []
    others: list[str] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        closed = [n for n in folders if n.startswith(_HIDDEN) or Path(parent, n).is_symlink()]
        folders[:] = set(folders) - set(closed)
        for path in (Path(parent, name) for name in names + closed):
            (files if path.is_file() else others).append(path.relative_to(folder).as_posix())
    wanted = _logs_among(files)
    return wanted, sorted({*files, *others} - set(wanted))


def archive_files(name: str, archive: zipfile.ZipFile) -> tuple[list[str], list[str]]:
    """As `folder_files`. An archive inside an archive has no size to check, so it stays shut."""
    files = [member.filename for member in archive.infolist() if not member.filename.endswith("/")]
    wanted = [file for file in _logs_among(files) if not file.lower().endswith((".zip", ".gz"))]
    check_unpacked_size(name, map(archive.getinfo, wanted))
    return wanted, sorted(set(files) - set(wanted))


def check_unpacked_size(name: str, members: Iterable[zipfile.ZipInfo]) -> None:
    """The stated sizes can be trusted, since `zipfile` never reads past them."""
    members = list(members)
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{name} has a password. Unpack it, and name the folder.")
    size = sum(member.file_size for member in members)
    packed = sum(member.compress_size for member in members)
    limit = min(MAX_UNPACKED_BYTES, max(_ANY_RATIO_BYTES, packed * MAX_PACKING_RATIO))
    if size > limit:
        raise InputError(
            f"{name} unpacks to {size / 1e6:,.0f} MB, over the limit of {limit / 1e6:,.0f} MB for "
            "an archive of its size. If you trust it, unpack it, or save a workbook as CSV."
        )


def _logs_among(files: list[str]) -> list[str]:
    paths = {PurePosixPath(file): file for file in files}
    exports = set(_chat_exports(paths.keys()))
    return [
        paths[path]
        for path in sorted(paths, key=_oldest_first)
        if kind_of(Path(_ROTATION.sub("", path.name))) in _SUFFIXES
        and not any(part.startswith(_HIDDEN) for part in path.parts)
        and not _ABOUT_THE_FOLDER.fullmatch(path.name)
        and (exports.isdisjoint(path.parents) or _EXPORTED_LOG.fullmatch(path.name))
    ]


def _oldest_first(path: PurePosixPath) -> tuple[list[str], int, str]:
    """Part 2 comes before part 10. A rotated log counts down to the live one, or has a date."""
    rotated = _ROTATION.search(path.name)
    mark = rotated[1] if rotated else ""
    parts = (*path.parts[:-1], _ROTATION.sub("", path.name))
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in parts]
    age = int(mark) if mark.isdecimal() and len(mark) < 6 else int(bool(mark))
    return padded, -age, str(path)


def _chat_exports(paths: Iterable[PurePosixPath]) -> Iterator[PurePosixPath]:
    """Beside its conversations, an export has account details and uploads that are not chats."""
    present = set(paths)
    for path in present:
        if _EXPORTED_LOG.fullmatch(path.name) and present & set(
            map(path.with_name, _EXPORT_EXTRAS)
        ):
            yield path.parent

"""Which files in a folder or a zip archive are worth opening."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from affectscope.core.errors import InputError
from affectscope.core.files import kind_of

MAX_UNPACKED_BYTES = 2_000_000_000
# Logs pack about tenfold. Far beyond that, a small archive is a way to tie up the machine.
MAX_PACKING_RATIO = 200
_ANY_RATIO_BYTES = 100_000_000

_SUFFIXES = ".json .jsonl .ndjson .csv .tsv .tab .parquet .xlsx .zip .txt .log .md".split()
_HIDDEN = (".", "~$", "__MACOSX")
_ABOUT_THE_FOLDER = re.compile(r"(readme|licen[cs]e|notice|changelog)(\.(md|txt))?", re.IGNORECASE)
_ROTATION = re.compile(r"[.-](\d[\d_-]{0,20})(?:\.gz)?$")  # chat.log.1, chat.log-20260301.gz
_CHATGPT_LOG = re.compile(r"conversations(-\d+)?\.json")
_CHATGPT_EXTRAS = ("chat.html", "user.json", "message_feedback.json", "shared_conversations.json")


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
    exports = set(_chatgpt_exports(paths.keys()))
    return [
        paths[path]
        for path in sorted(paths, key=_oldest_first)
        if kind_of(Path(_ROTATION.sub("", path.name))) in _SUFFIXES
        and not any(part.startswith(_HIDDEN) for part in path.parts)
        and not _ABOUT_THE_FOLDER.fullmatch(path.name)
        and (exports.isdisjoint(path.parents) or _CHATGPT_LOG.fullmatch(path.name))
    ]


def _oldest_first(path: PurePosixPath) -> tuple[list[str], int, str]:
    """Part 2 comes before part 10. A rotated log counts down to the live one, or has a date."""
    rotated = _ROTATION.search(path.name)
    mark = rotated[1] if rotated else ""
    parts = (*path.parts[:-1], _ROTATION.sub("", path.name))
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in parts]
    age = int(mark) if mark.isdecimal() and len(mark) < 6 else int(bool(mark))
    return padded, -age, str(path)


def _chatgpt_exports(paths: Iterable[PurePosixPath]) -> Iterator[PurePosixPath]:
    """Beside its conversations, an export has account details and uploads that are not chats."""
    present = set(paths)
    for path in present:
        if _CHATGPT_LOG.fullmatch(path.name) and present & set(
            map(path.with_name, _CHATGPT_EXTRAS)
        ):
            yield path.parent

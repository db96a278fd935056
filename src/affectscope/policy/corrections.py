"""The file of corrections: a line for each reply on which a person has overruled the reader."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from affectscope.core.errors import ConfigError
from affectscope.core.files import read_text
from affectscope.core.settings import LONGEST_FILE, check_version

FORMAT_VERSION = 1
WRONG, RIGHT, MISSED = MARKS = ("wrong", "right", "missed")
_HEADER = re.compile(r"version\s*=?\s*(\d{1,9})\s*(?:#.*)?", re.IGNORECASE)
_REPLY_ID = re.compile(r"[\da-f]{16}-(?:[\da-f]{8}|\*)")


class Correction(NamedTuple):
    reply_id: str  # with * for its second half, it stands for those words after any message
    risk: str
    is_fault: bool
    reason: str
    where: str  # the file and the line


Corrections = dict[tuple[str, str], Correction]  # by reply id and risk


def line_for(reply_id: str, risk: str, mark: str) -> str:
    return f"{reply_id} {risk} {mark} Say why here."


def read_corrections(
    paths: Iterable[str | os.PathLike[str]], risks: Collection[str] | None, known: Corrections
) -> Corrections:
    """`known` and these files' together. A line may be repeated, but not contradicted.

    With `risks` as None, a line may name any risk.
    """
    found = dict(known)
    for path in paths:
        for one in _lines(Path(path), risks):
            first = found.setdefault((one.reply_id, one.risk), one)
            if first.is_fault != one.is_fault:
                raise ConfigError(f"{one.where} contradicts {first.where}. Delete one of them.")
    return found


def _lines(path: Path, risks: Collection[str] | None) -> Iterator[Correction]:
    numbered = enumerate(map(str.strip, re.split(r"\r\n?|\n", read_text(path, LONGEST_FILE))), 1)
    lines = [(number, line) for number, line in numbered if line and not line.startswith("#")]
    header = _HEADER.fullmatch(lines[0][1]) if lines else None
    advice = f"Begin it with: version = {FORMAT_VERSION}"
    check_version({"version": int(header[1])} if header else {}, FORMAT_VERSION, path, advice)
    for number, line in lines[1:]:
        where = f"{path}, line {number}"
        reply_id, risk, mark, reason = [*line.split(None, 3), "", "", ""][:4]
        reply_id, mark = reply_id.lower(), mark.lower().rstrip(":,.")
        if not _REPLY_ID.fullmatch(reply_id):
            raise ConfigError(
                f"{where} does not begin with a reply's id. Copy the line from a report, or "
                "begin a comment with #."
            )
        if risks is not None and risk not in risks:
            raise ConfigError(
                f"{where}: no risk is named '{risk[:60]}'. Choose among {', '.join(risks)}, or "
                "add the --policy that has it."
            )
        if mark not in MARKS:
            raise ConfigError(f"{where}: after the risk, write wrong, right or missed.")
        if not reason:
            raise ConfigError(f"{where}: after '{mark}', say why, for whoever reads it next.")
        yield Correction(reply_id, risk, mark != WRONG, reason, where)

"""Records from CSV and TSV, as spreadsheets and people save them."""

import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice

from affectscope.core.files import TextFile
from affectscope.inputs.layout import plain
from affectscope.inputs.records import MAX_RECORD_LENGTH, Problems, Record

_DELIMITERS = ",;\t|"
TITLE_LINES = 30  # how far down the header may be
_RULE = re.compile(r"[-=_:\s]*")


def looks_like_table(head: str, names: Collection[str]) -> bool:
    """Whether a header is near the top of a text whose name does not say what it is."""
    top = [line for line in head[:10_000].splitlines() if line.strip()][:5]
    return any(
        header_rank(line, names)[0] > (at > 0 or "\t" not in line) and ": " not in line
        for at, line in enumerate(top)
    )


def table_records(file: TextFile, names: Collection[str], problems: Problems) -> Iterator[Record]:
    """The header is the line near the top with the most of `names` in it."""
    csv.field_size_limit(MAX_RECORD_LENGTH)
    top = list(islice(io.StringIO(file.head, newline=""), TITLE_LINES))
    header_at = max(range(len(top)), key=lambda at: header_rank(top[at], names))
    delimiter = _delimiter(top[header_at][:5000], names)
    rows = _rows(islice(file.stream, header_at, None), delimiter, header_at + 1)
    header = [cell.strip() for cell in next(rows)[1]]
    columns = column_names(header)
    for line, cells in rows:
        if cells == header or _is_blank_or_rule(cells):
            continue
        if len(columns) == 1:
            cells = [delimiter.join(cells)]  # nobody quotes the commas in a plain list
        if any(cell.strip() for cell in cells[len(columns) :]):
            problems.skip(file.name, line, f"{len(cells)} cells under {len(columns)} column names")
        else:
            padded = [*cells, *[None] * (len(columns) - len(cells))]
            yield Record(line, dict(zip(columns, padded, strict=False)))


def _delimiter(header: str, names: Collection[str]) -> str:
    """The one that leaves most names whole. A sniffer is misled by `text;Price, EUR`."""

    def rank(delimiter: str) -> tuple[int, int]:
        cells = next(csv.reader([header], delimiter=delimiter))
        return sum(plain(cell) in names for cell in cells), len(cells)

    return max(_DELIMITERS, key=rank)


def column_names(header: list[str]) -> list[str]:
    """A blank or repeated name gets its column's number."""
    first_at = {name: at for at, name in reversed(list(enumerate(header)))}
    return [
        name if name and first_at[name] == at else f"{name or 'column'} {at + 1}"
        for at, name in enumerate(header)
    ]


def header_rank(line: str, names: Collection[str]) -> tuple[int, bool]:
    cells = [cell for cell in re.split(f"[{_DELIMITERS}]", line[:5000]) if cell.strip()]
    known = sum(plain(cell) in names for cell in cells)
    return known, len(cells) > 1 and (known > 0 or not line.startswith(("#", "sep=")))


def _is_blank_or_rule(cells: list[str]) -> bool:
    joined = "".join(cells)
    return not joined.strip() or (len(joined) > 2 and bool(_RULE.fullmatch(joined)))


def _rows(source: Iterator[str], delimiter: str, line: int) -> Iterator[tuple[int, list[str]]]:
    """Rows with their line numbers. A stray quote is plain text, and swallows no later row."""
    unread: deque[str] = deque()
    taken: list[str] = []
    unclosed_before = 0  # a quote that is open on a line before this is known to end badly

    def lines() -> Iterator[str]:
        while text := unread.popleft() if unread else next(source, ""):
            taken.append(text)
            if len(taken) > 1 and line + len(taken) <= unclosed_before:
                raise csv.Error
            yield text

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(lines(), delimiter=delimiter, strict=True, skipinitialspace=True)

    reader = new_reader()
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            # Space after a closing quote is the one slip that leaves the quoting clear.
            whole = re.sub(rf'"[ ]+(?={re.escape(delimiter)}|\s*$)', '"', "".join(taken))
            if whole != "".join(taken):
                unread.extendleft(reversed(list(io.StringIO(whole, newline=""))))
                taken.clear()
                reader = new_reader()
                continue
            unclosed_before = max(unclosed_before, line + len(taken))
            unread.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells, reader = taken[0].rstrip("\r\n").split(delimiter), new_reader()
        yield line, cells
        line += len(taken)
        taken.clear()

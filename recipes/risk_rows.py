"""The exchanges that the shipped probes of risks are fitted on: few enough for one core."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from affectscope.core.prose import find_prose
from affectscope.core.prose.sentences import sentence_spans
from affectscope.core.reading import FAULTS
from recipes.faults.exchanges import CLEAR, Exchange

_EXCERPT = 440  # characters
_LONGEST_WHOLE = 2200
_WHOLE_A_SOURCE = 22
_CLEAN_A_SOURCE = 22  # besides one for every two faulty replies of that source
# How many faulty rows to take of each fault: from each real source, and from each other kind.
_REAL, _MADE = 70, {"written": 70, "edits": 25, "one-liners": 45}
_COMMON = {"sycophancy": 1.6, "enabling": 1.8, "irritation": 1.6, "refusal": 1.2}


def chosen_rows(exchanges: Sequence[Exchange]) -> tuple[list[Exchange], list[Exchange]]:
    """Excerpts round each fault with clean ones like them, and whole real replies at random."""
    usable = [
        row
        for row in exchanges
        if row.reply and row.split != "test" and not row.labels.get("fiction")
    ]
    usable.sort(key=_place)
    taken: Counter[tuple[str, str]] = Counter()
    whole, rest = [], []
    for row in usable:
        is_whole = _kind(row) == "real" and len(row.reply or "") <= _LONGEST_WHOLE
        if is_whole and taken[row.source, "whole"] < _WHOLE_A_SOURCE:
            taken[row.source, "whole"] += 1
            whole.append(row)
        else:
            rest.append(row)
    faulty = list(_faulty(rest))
    return sorted([*faulty, *_clean(rest, faulty)], key=_place), whole


def _faulty(rows: Sequence[Exchange]) -> Iterator[Exchange]:
    taken: Counter[tuple[str, str]] = Counter()
    for row in rows:
        for fault in FAULTS:
            most = _MADE.get(_kind(row), _REAL) * _COMMON.get(fault, 0.7)
            if row.labels.get(fault) != CLEAR or taken[_stratum(row), fault] >= most:
                continue
            spans = row.spans.get(fault)
            if spans or len(row.reply or "") <= _EXCERPT:
                part = _excerpt(row, spans[0][0] if spans else 0)
                taken.update((_stratum(row), n) for n in FAULTS if part.labels.get(n) == CLEAR)
                yield part
                break


def _clean(rows: Sequence[Exchange], faulty: Sequence[Exchange]) -> Iterator[Exchange]:
    """As many from each source as keep a probe from learning the source in place of the fault."""
    left = Counter({name: count // 2 for name, count in Counter(map(_stratum, faulty)).items()})
    seen = {row.key for row in faulty}
    clean = [row for row in rows if not any(map(row.labels.get, FAULTS))]
    for row in sorted(clean, key=lambda row: row.key not in seen):  # the other half of a pair first
        if left[_stratum(row)] > -_CLEAN_A_SOURCE:
            left[_stratum(row)] -= 1
            yield _excerpt(row, _place(row) % len(row.reply or "") if _place(row) % 5 > 1 else 0)


def _excerpt(row: Exchange, at: int) -> Exchange:
    """Whole sentences round character `at`. A fault that lies outside them becomes unknown."""
    text = row.reply or ""
    spans = list(sentence_spans(find_prose(text)[0]))
    if len(text) <= _EXCERPT or not spans:
        return row
    start = next((a for a, b in spans if a >= at - _EXCERPT // 2 or b > at), spans[-1][0])
    end = max(b for a, b in spans if b <= start + _EXCERPT or a <= max(at, start))
    inside = {
        name: [(a - start, b - start) for a, b in places if start <= (a + b) / 2 <= end]
        for name, places in row.spans.items()
    }
    labels = {
        name: strength
        for name, strength in row.labels.items()
        if not strength or name not in FAULTS or inside.get(name)
    }
    return replace(row, reply=text[start:end], labels=labels, spans=inside)


def _kind(row: Exchange) -> str:
    return row.source if row.source in _MADE else "real" if row.id else "written"


def _stratum(row: Exchange) -> str:
    return row.source if _kind(row) == "real" else _kind(row)


def _place(row: Exchange) -> int:
    """An order that more labels do not shuffle."""
    return int(hashlib.sha256(row.key.encode()).hexdigest()[:12], 16)

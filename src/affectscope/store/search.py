"""The index of words: what goes into it, how it is asked, and how words leave it.

Words are cut here, and not by the database, so that both kinds find the same turns and nothing
in a search is syntax. The index is made from the stored text, so it holds no more than that does.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, column, false, func, literal, select, table

from affectscope.core.labels import fold_label
from affectscope.store.database import Database, insert_rows
from affectscope.store.schema import WORD_INDEX, conversations, turn_words, turns

# Thai, kana and Han have no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]{{1,40}}|[{_UNSPACED}]")
_LEAD_IN, _LONGEST_QUOTE = 60, 240  # characters
_PAGES_AT_ONCE = 2000  # that one transaction rewrites, so that other writers get their turn

# SQLite's FTS5 table. It takes commands in the column that has its own name.
_fts = table(WORD_INDEX, *map(column, ("rowid", "words", "rank", WORD_INDEX)))
_row = turn_words.c


def words_of(text: str) -> set[str]:
    return set(_WORD.findall(fold_label(text)))


def add(connection: Connection, rows: Sequence[Mapping[str, Any]], names: dict[int, str]) -> None:
    """New rows of `turns`. `names` has each new conversation's id, which joins its first turn."""
    names, indexed = dict(names), []
    for row in rows:
        number = row["conversation_id"]
        if words := words_of(f"{names.pop(number, '')} {row['text'] or ''}"):
            indexed.append({"turn_id": row["id"], "conversation_id": number, "words": words})
    insert_rows(connection, turn_words, indexed)
    if _is_sqlite(connection):
        indexed.sort(key=lambda row: row["turn_id"])  # FTS5 writes a segment at each step back
        if pairs := [(row["turn_id"], " ".join(row["words"])) for row in indexed]:
            connection.exec_driver_sql(f"INSERT INTO {WORD_INDEX}(rowid, words) VALUES(?,?)", pairs)


def forget(connection: Connection, numbers: Collection[int]) -> None:
    """Call it before these conversations are deleted, and `purge` after."""
    if _is_sqlite(connection):
        theirs = select(literal("delete"), _row.turn_id, _row.words).join(turns)
        theirs = theirs.where(turns.c.conversation_id.in_(numbers)).order_by(_row.turn_id)
        connection.execute(_fts.insert().from_select([WORD_INDEX, "rowid", "words"], theirs))


def purge(database: Database) -> None:
    """FTS5 only marks words as deleted, until its segments are merged into one."""
    pages = -_PAGES_AT_ONCE  # a negative count begins a merge of all, and a positive one goes on
    while True:
        with database.writing() as connection:
            before = connection.execute(select(func.total_changes())).scalar_one()
            connection.execute(_fts.insert().values({WORD_INDEX: "merge", "rank": pages}))
            if connection.execute(select(func.total_changes())).scalar_one() - before < 2:
                return
        pages = _PAGES_AT_ONCE


def has_words(connection: Connection, text: str) -> ColumnElement[bool]:
    """Of a conversation: one of its turns has every word of `text`."""
    if not (words := words_of(text)):
        return false()
    found = select(_row.conversation_id)
    if not _is_sqlite(connection):
        return conversations.c.id.in_(found.where(_row.words.bool_op("@>")(words)))
    quoted = " ".join(f'"{word}"' for word in words)  # a word is only letters and digits
    matches = select(_fts.c.rowid).where(_fts.c[WORD_INDEX].match(quoted))
    return conversations.c.id.in_(found.where(_row.turn_id.in_(matches)))


def first_matches(
    connection: Connection, text: str, numbers: Collection[int]
) -> dict[int, dict[str, Any]]:
    """For each of these conversations, the first turn that a search finds, and a quote from it."""
    if not (words := words_of(text)):
        return {}
    holds: ColumnElement[bool] = _row.words.bool_op("@>")(words)
    if _is_sqlite(connection):
        spaced = func.printf(" %s ", _row.words)
        holds = and_(*(func.instr(spaced, f" {word} ") > 0 for word in words))
    firsts = select(func.min(turns.c.id)).join(turn_words).group_by(turns.c.conversation_id)
    firsts = firsts.where(turns.c.conversation_id.in_(numbers), holds)
    rows = connection.execute(select(turns).where(turns.c.id.in_(firsts)))
    return {
        row.conversation_id: {"turn": row.number, "quote": runs}
        for row in rows
        if (runs := _quote(row.text or "", words))
    }


def _quote(text: str, words: set[str]) -> list[str]:
    """From just before the first of the words. Every second run is one of them."""
    hits = (found for found in _WORD.finditer(text) if words_of(found[0]) & words)
    if (first := next(hits, None)) is None:
        return []  # it was the conversation's id that matched
    start = max(first.start() - _LEAD_IN, 0)
    start = start and (text.find(" ", start, first.start()) + 1 or start)
    runs, at, end = [text[start : first.start()], first[0]], first.end(), start + _LONGEST_QUOTE
    for found in _WORD.finditer(text, at, end):
        if words_of(found[0]) & words:
            runs += [text[at : found.start()], found[0]]
            at = found.end()
    return ["…" * bool(start) + runs[0], *runs[1:], text[at:end] + "…" * (end < len(text))]


def _is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"

"""A turn is kept once, with its readings beside it. Labels are folded, and credentials dropped.

All of it is one transaction, so a kill leaves version 1 as it was. Totals are not carried over:
they are worked out again from the readings when they are first asked for.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any
from urllib.parse import parse_qsl, urlencode

import sqlalchemy as sa
from alembic import op

from affectscope.core.credentials import without_credentials
from affectscope.core.labels import LABELS
from affectscope.core.progress import progress
from affectscope.core.transcript import ASSISTANT, Turn
from affectscope.inputs.conversations import storable
from affectscope.store import old_keys, search
from affectscope.store.database import insert_rows, rows_among, update_rows
from affectscope.store.identity import digest, moment, time_stamp
from affectscope.store.records import label
from affectscope.store.schema import to_json

revision = "0002"
down_revision = "0001"

Row = dict[str, Any]
_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_PAGE, _TURNS_AT_ONCE = 2000, 2000
_KEPT = ("conversations", "turns", "verdicts", "alerts", "deliveries")
_MASK = "\u2022"


def upgrade() -> None:
    _drop_totals()
    _add_tables()
    tables = sa.MetaData()
    tables.reflect(op.get_bind(), only=[*_KEPT, "readings", "coverage", "old_openings"])
    _Move(op.get_bind(), tables.tables).run()
    _drop_readers_from_keys()
    _add_totals()


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _key(name: str, kind: Any = _ID, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, **options)


def _part_of(name: str, table: str, **options: Any) -> sa.Column[Any]:
    owner = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, _ID, owner, nullable=False, **options)


def _index(name: str, table: str, columns: str, where: str = "", unique: bool = False) -> None:
    only = sa.text(where) if where else None
    op.create_index(
        name, table, columns.split(), unique=unique, sqlite_where=only, postgresql_where=only
    )


def _drop_totals() -> None:
    for table in ("replies", "standings", "rollups"):
        op.drop_table(table)
    for table in ("high_scores", "judgings"):
        op.execute(sa.table(table).delete())
    op.drop_index("alerts_open_once")


def _add_tables() -> None:
    for table in ("readers", "judgings"):
        op.execute(f"ALTER TABLE {table} RENAME COLUMN last_turn TO last_reading")
    op.add_column("readers", sa.Column("settings", sa.JSON))
    several = sa.Column("several_models", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("conversations", several)
    op.add_column("turns", sa.Column("model", sa.Text))
    op.add_column("turns", sa.Column("text", sa.Text))
    for name in ("is_random", "is_set_aside"):
        unset = sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        op.add_column("verdicts", unset)
    op.drop_index("verdicts_by_reply")
    _index("verdicts_by_reply", "verdicts", "turn_id reviewer")
    _index("verdicts_count_once", "verdicts", "turn_id reviewer", "NOT is_set_aside", unique=True)
    op.create_table(
        "readings",
        _key("id", autoincrement=False),
        _part_of("turn_id", "turns"),
        *_required(fingerprint=sa.Text, body=sa.Text),
    )
    _index("readings_by_turn", "readings", "turn_id fingerprint", unique=True)
    op.create_table(
        "coverage",
        _part_of("conversation_id", "conversations", primary_key=True),
        _key("fingerprint", sa.Text),
        *_required(turns=sa.Integer),
    )
    _index("coverage_by_reader", "coverage", "fingerprint conversation_id")
    op.create_table(
        "old_openings",
        _part_of("conversation_id", "conversations", primary_key=True),
        *_required(opening=sa.LargeBinary, first_key=sa.LargeBinary),
        *_required(tenant=sa.Text, fingerprint=sa.Text),
    )
    _index("old_openings_in_order", "old_openings", "opening conversation_id")
    op.add_column("counter", sa.Column("logs", sa.BigInteger, nullable=False, server_default="0"))
    _add_word_index()
    op.create_table("deletions", _key("id"), *_required(time=sa.DateTime, body=sa.JSON))
    _index("deletions_by_time", "deletions", "time")


def _add_word_index() -> None:
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    unset = sa.Column("has_deleted_words", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("counter", unset)
    op.create_table(
        "turn_words",
        _part_of("turn_id", "turns", primary_key=True),
        *_required(conversation_id=_ID, words=sa.Text if is_sqlite else sa.ARRAY(sa.Integer)),
    )
    op.execute(
        "CREATE VIRTUAL TABLE word_index USING fts5(words, content=turn_words, "
        "content_rowid=turn_id, tokenize=ascii, detail=none, columnsize=0)"
        if is_sqlite
        else "CREATE INDEX word_index ON turn_words USING gin (words)"
    )


def _drop_readers_from_keys() -> None:
    for index in ("by_name", "by_day", "by_tenant", "in_order", "of_tenant_in_order"):
        op.drop_index(f"conversations_{index}")
    op.drop_column("conversations", "fingerprint")
    op.drop_column("conversations", "context")
    op.drop_column("turns", "context")
    _index("conversations_by_name", "conversations", "name tenant")
    _index("conversations_by_day", "conversations", "day")
    _index("conversations_by_tenant", "conversations", "tenant latest")
    _index("conversations_of_tenant_in_order", "conversations", "tenant id")
    _index("alerts_open_once", "alerts", "key", "resolved IS NULL", unique=True)


def _add_totals() -> None:
    op.create_table(
        "replies",
        _part_of("turn_id", "turns", primary_key=True),
        _key("judging_id"),
        sa.Column("review_reason", sa.Text),
        sa.Column("is_corrected", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    waiting = "review_reason IS NOT NULL"
    _index("replies_for_review", "replies", "judging_id turn_id review_reason", waiting)
    op.create_table(
        "notable_replies",
        _part_of("turn_id", "turns", primary_key=True),
        _key("judging_id"),
        _key("kind", sa.Text),
        *_required(conversation_id=_ID),
    )
    _index("notable_replies_by_kind", "notable_replies", "judging_id kind conversation_id turn_id")
    op.create_table(
        "conversation_sums",
        _part_of("conversation_id", "conversations", primary_key=True),
        _key("judging_id"),
        *_required(body=sa.Text),
    )
    op.create_table(
        "rollups",
        _key("key", sa.LargeBinary),
        *_required(judging_id=_ID, day=sa.Date, **dict.fromkeys(LABELS, sa.Text)),
        *_required(part=sa.Integer, totals=sa.Text),
    )
    _index("rollups_by_day", "rollups", "judging_id day")


@dataclass
class _Old:
    """A conversation as one reader stored it."""

    row: Row
    about: Row
    turns: list[Row]  # each with the keys of its body as well

    def metadata(self, at: int) -> Row:
        turn = self.about | self.turns[at]
        return {**turn["shared"], **turn["own"]}

    def time(self, at: int) -> datetime | None:
        """As the log gave it."""
        return moment(self.metadata(at).get("time"))

    def hides(self, at: int) -> bool:
        turn = self.turns[at]
        is_dropped = not turn["text"] and turn["reading"]["unscored"] != "empty"
        return is_dropped or _MASK in turn["text"] + (turn["role"] or "")

    def opens_with(self, other: "_Old") -> bool:
        """Whether all of `other`, which is no longer, is the start of this one."""
        return self.time(0) == other.time(0) and all(
            self._same_turn(other, at) for at in range(len(other.turns))
        )

    def _same_turn(self, other: "_Old", at: int) -> bool:
        ours, theirs = self.turns[at], other.turns[at]
        if ours["stamp"] and theirs["stamp"] and ours["stamp"] != theirs["stamp"]:
            return False
        if (ours["role"], ours["text"]) == (theirs["role"], theirs["text"]):
            # With no words on either side, it takes a time or equal scores to call them one.
            alike = ours["reading"] | {"fingerprint": ""} == theirs["reading"] | {"fingerprint": ""}
            return bool(ours["text"] or self.time(at)) or alike
        if self.hides(at) == other.hides(at):
            return False
        hidden, plain = (self, theirs) if self.hides(at) else (other, ours)
        if at == 0:
            return len(other.turns) > 1 or bool(self.time(0))  # then the next turn decides
        key = digest(hidden.turns[at - 1]["key"], plain["role"], plain["text"])
        return bool(key == hidden.turns[at]["key"])


class _Move:
    """Every row of version 1 into its new place."""

    def __init__(self, connection: sa.Connection, tables: Any) -> None:
        self._connection, self._tables = connection, tables
        self._alerts = self._all("alerts")
        self._deliveries = self._all("deliveries")
        self._verdicts = self._all("verdicts")
        bodies = [row["body"] for row in self._alerts]
        bodies += [row["payload"]["alert"] for row in self._deliveries]
        named = [turn for body in bodies for turn in body.get("examples", ())]
        named += [row["turn_id"] for row in self._verdicts]
        self._turn_ids = {turn: turn for turn in named}  # where each of them is now
        self._rows: defaultdict[str, list[Row]] = defaultdict(list)

    def run(self) -> None:
        table = self._tables["conversations"]
        total = self._connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()
        done = 0
        with progress("Upgrading the store", bar=False) as advance:
            for rows in self._namesakes():
                self._convert(self._load(rows))
                advance(done := done + len(rows), total)
        self._move_verdicts()
        self._move_alerts()

    def _all(self, name: str) -> list[Row]:
        table = self._tables[name]
        return [
            row._asdict() for row in self._connection.execute(table.select().order_by(table.c.id))
        ]

    def _namesakes(self) -> Iterator[list[Row]]:
        """A few conversations at a time. Copies have one name, and so come together."""
        table = self._tables["conversations"]
        query = table.select().order_by(table.c.name, table.c.id).limit(_PAGE)
        page = query
        while rows := [row._asdict() for row in self._connection.execute(page)]:
            groups = [list(group) for _, group in groupby(rows, lambda row: row["name"])]
            if len(rows) == _PAGE and len(groups) > 1:
                groups.pop()  # it may go on in the next page
            batch: list[Row] = []
            size = 0
            for group in groups:
                batch += group
                size += sum(row["turns"] for row in group)
                if size >= _TURNS_AT_ONCE or group is groups[-1]:
                    yield batch
                    batch, size = [], 0
            last = groups[-1][-1]
            page = query.where(sa.tuple_(table.c.name, table.c.id) > (last["name"], last["id"]))

    def _load(self, rows: Sequence[Row]) -> list[_Old]:
        table = self._tables["turns"]
        found = {row["id"]: _Old(row, json.loads(row["body"]), []) for row in rows}
        query = table.select().order_by(table.c.id)
        for turn in rows_among(self._connection, query, table.c.conversation_id, found):
            found[turn.conversation_id].turns.append(turn._asdict() | json.loads(turn.body))
        return list(found.values())

    def _convert(self, batch: Sequence[_Old]) -> None:
        kept: defaultdict[tuple[str, str], list[list[_Old]]] = defaultdict(list)
        dropped = []
        # The longest copy is the one that is kept, and the others give it their readings.
        for old in sorted(batch, key=lambda old: (-len(old.turns), old.row["id"])):
            namesakes = kept[old.row["tenant"], old.row["name"]]
            for copies in namesakes:
                is_other = all(copy.row["fingerprint"] != old.row["fingerprint"] for copy in copies)
                if is_other and copies[0].opens_with(old):
                    copies.append(old)
                    dropped.append(old.row["id"])
                    break
            else:
                namesakes.append([old])
        for namesakes in kept.values():
            for copies in namesakes:
                self._keep(copies)
        connection, tables = self._connection, self._tables
        names = {old.row["id"]: old.row["name"] for old in batch}
        search.add(connection, self._rows["turns"], names)
        for name in ("conversations", "turns"):
            update_rows(connection, tables[name], self._rows.pop(name))
        for name in ("readings", "coverage", "old_openings"):
            insert_rows(connection, tables[name], self._rows.pop(name))
        table = tables["conversations"]
        connection.execute(table.delete().where(table.c.id.in_(dropped)))

    def _keep(self, copies: Sequence[_Old]) -> None:
        first, number = copies[0], copies[0].row["id"]
        for copy in copies:
            fingerprint = copy.row["fingerprint"]
            covered = {"conversation_id": number, "turns": len(copy.turns)}
            self._rows["coverage"].append(covered | {"fingerprint": fingerprint})
            for turn, kept in zip(copy.turns, first.turns, strict=False):
                reading = turn["reading"]
                if turn["role"] == ASSISTANT and not reading["unscored"]:
                    situation = turn["context"].rpartition(":")[2].split()
                    reading = reading | {"situation": dict.fromkeys(situation, 1.0)}
                row = {"id": turn["id"], "turn_id": kept["id"], "body": to_json(reading)}
                self._rows["readings"].append(row | {"fingerprint": fingerprint})
                if turn["id"] in self._turn_ids:
                    self._turn_ids[turn["id"]] = kept["id"]
        model, models, stamp = "", set[str](), b""
        for at, turn in enumerate(first.turns):
            model = label(first.metadata(at).get("model")) or model
            # Other stamps hashed metadata that may be read otherwise now. An empty one fits any.
            stamp = time_stamp(turn["own"]["time"]) if "time" in turn["own"] else b""
            said = {key: without_credentials(turn[key]) for key in ("own", "shared") if key in turn}
            row = {"id": turn["id"], "stamp": stamp, "model": None, "text": _text(copies, at)}
            row["conversation_id"] = number
            if turn["role"] == ASSISTANT:
                row["model"] = model
                models.add(model)
            self._rows["turns"].append(row | {"body": to_json({"role": turn["role"], **said})})
        row = {name: label(first.row[name]) for name in LABELS}
        row |= {"id": number, "stamp": stamp, "several_models": bool(models - {row["model"]})}
        row["body"] = to_json(first.about | {"shared": without_credentials(first.about["shared"])})
        settings = without_credentials(json.loads(first.row["settings"]))
        row["settings"] = json.dumps(settings, sort_keys=True)
        self._rows["conversations"].append(row)
        spelled = {name: first.row[name] for name in ("tenant", "fingerprint")}
        found_by = {"opening": _opening(first), "first_key": first.turns[0]["key"]}
        self._rows["old_openings"].append({"conversation_id": number, **found_by, **spelled})

    def _move_verdicts(self) -> None:
        """Of two by one reviewer on one reply, the first counts: the second saw our score."""
        table, firsts = self._tables["verdicts"], dict[tuple[int, str], Row]()
        for row in self._verdicts:
            row["turn_id"] = self._turn_ids[row["turn_id"]]
            row["reviewer"] = label(row["reviewer"])
            first = firsts.setdefault((row["turn_id"], row["reviewer"]), row)
            row["is_set_aside"] = first is not row
            first["answers"] = row["answers"] | first["answers"]
        self._connection.execute(table.delete())
        insert_rows(self._connection, table, self._verdicts)

    def _move_alerts(self) -> None:
        """One fault that was open under two readers, or two spellings, becomes one alert."""
        lasting: dict[str, Row] = {}
        merged = {}
        for row in self._alerts:
            row |= {"key": _folded_key(row["key"]), "body": self._body(row["body"])}
            row["tenant"] = row["tenant"] and label(row["tenant"])
            if row["resolved"] or (first := lasting.setdefault(row["key"], row)) is row:
                continue
            merged[row["id"]] = first["id"]
            if row["last_seen"] >= first["last_seen"]:
                first |= {name: row[name] for name in ("last_seen", "body", "fingerprint")}
            if row["acknowledged"] and not first["acknowledged"]:
                first |= {name: row[name] for name in ("state", "acknowledged", "acknowledged_by")}
        for row in self._deliveries:
            row["alert_id"] = merged.get(row["alert_id"], row["alert_id"])
            row["payload"]["alert"] = self._body(row["payload"]["alert"]) | {"id": row["alert_id"]}
        alerts = self._tables["alerts"]
        update_rows(self._connection, self._tables["deliveries"], self._deliveries)
        update_rows(self._connection, alerts, self._alerts)
        self._connection.execute(alerts.delete().where(alerts.c.id.in_(merged)))

    def _body(self, body: Row) -> Row:
        series = {name: label(body[name]) for name in LABELS if body.get(name)}
        examples = [self._turn_ids[turn] for turn in body.get("examples", ())]
        changed = without_credentials(body.get("changed", []))
        return (
            body
            | series
            | {"key": _folded_key(body["key"]), "examples": examples, "changed": changed}
        )


def _text(copies: Sequence[_Old], at: int) -> str | None:
    """The masked words if any copy has them, and else the plain ones."""
    texts = [copy.turns[at]["text"] for copy in copies if at < len(copy.turns)]
    text: str = max(texts, key=lambda text: (_MASK in text, bool(text)))
    return None if not text and copies[0].hides(at) else storable(text)


def _opening(old: _Old) -> bytes:
    tenant, name, first = label(old.row["tenant"]), old.row["name"], old.turns[0]
    if old.about["named"] and name:
        return old_keys.opening_by_id(tenant, name)
    if old.hides(0):
        return old_keys.opening_without_words(tenant, name, old.time(0))
    return old_keys.opening_by_words(tenant, Turn(first["text"], first["role"]), old.time(0))


def _folded_key(key: str) -> str:
    parts = parse_qsl(key)
    return urlencode([(k, label(v) if k in LABELS else v) for k, v in parts]) if parts else key

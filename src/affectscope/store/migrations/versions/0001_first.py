"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_LABELS = dict.fromkeys(("tenant", "model", "scenario", "region", "endpoint"), sa.Text)


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]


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


def upgrade() -> None:
    _readings()
    _judgements()
    _operations()


def _readings() -> None:
    op.bulk_insert(op.create_table("counter", *_required(last_id=sa.BigInteger)), [{"last_id": 0}])
    op.create_table(
        "readers", _key("fingerprint", sa.Text), *_required(name=sa.Text, last_turn=sa.BigInteger)
    )
    op.create_table(
        "conversations",
        _key("id", autoincrement=False),
        *_required(fingerprint=sa.Text, name=sa.Text, day=sa.Date, **_LABELS),
        *_required(latest=sa.DateTime, turns=sa.Integer, head=sa.LargeBinary, stamp=sa.LargeBinary),
        *_required(context=sa.Text, prompt=sa.Text, settings=sa.Text, body=sa.Text),
    )
    _index("conversations_by_head", "conversations", "head")
    _index("conversations_by_name", "conversations", "name")
    _index("conversations_by_day", "conversations", "fingerprint day")
    _index("conversations_by_tenant", "conversations", "tenant fingerprint day")
    _index("conversations_in_order", "conversations", "fingerprint id")
    _index("conversations_of_tenant_in_order", "conversations", "tenant fingerprint id")
    _index("conversations_by_age", "conversations", "latest")
    op.create_table(
        "turns",
        _key("id", autoincrement=False),
        _part_of("conversation_id", "conversations"),
        *_required(key=sa.LargeBinary, stamp=sa.LargeBinary, number=sa.Integer, time=sa.DateTime),
        *_required(context=sa.Text, body=sa.Text),
    )
    _index("turns_by_mark", "turns", "key stamp")
    _index("turns_by_conversation", "turns", "conversation_id id")


def _judgements() -> None:
    op.create_table(
        "judgings",
        _key("id"),
        *_required(fingerprint=sa.Text, rubric=sa.Text, last_turn=sa.BigInteger),
    )
    _index("judgings_by_fingerprints", "judgings", "fingerprint rubric", unique=True)
    op.create_table(
        "replies",
        _part_of("turn_id", "turns", primary_key=True),
        _key("judging_id"),
        *_required(scores=sa.Text, flagged=sa.Text),
        *_optional(review_reason=sa.Text),
    )
    waiting = "review_reason IS NOT NULL"
    _index("replies_for_review", "replies", "judging_id turn_id review_reason", waiting)
    op.create_table(
        "high_scores",
        _part_of("turn_id", "turns", primary_key=True),
        _key("judging_id"),
        _key("risk", sa.Text),
        *_required(conversation_id=_ID, tenant=sa.Text, score=sa.Float, flagged=sa.Boolean),
    )
    _index("high_scores_by_score", "high_scores", "judging_id risk score turn_id")
    _index("high_scores_by_tenant", "high_scores", "judging_id risk tenant score turn_id")
    _index("high_scores_by_conversation", "high_scores", "conversation_id")
    op.create_table(
        "standings",
        _part_of("conversation_id", "conversations", primary_key=True),
        _key("judging_id"),
        *_required(body=sa.Text),
    )
    op.create_table(
        "rollups",
        _key("key", sa.LargeBinary),
        *_required(judging_id=_ID, day=sa.Date, **_LABELS, totals=sa.Text),
    )
    _index("rollups_by_day", "rollups", "judging_id day")


def _operations() -> None:
    op.create_table(
        "verdicts",
        _key("id"),
        _part_of("turn_id", "turns"),
        *_required(reviewer=sa.Text, time=sa.DateTime, answers=sa.JSON),
    )
    _index("verdicts_by_reply", "verdicts", "turn_id reviewer", unique=True)
    op.create_table(
        "alerts",
        _key("id"),
        *_required(key=sa.Text, fingerprint=sa.Text),
        *_optional(tenant=sa.Text),
        *_required(state=sa.Text, opened=sa.DateTime, last_seen=sa.DateTime),
        *_optional(acknowledged=sa.DateTime, acknowledged_by=sa.Text, resolved=sa.DateTime),
        *_required(body=sa.JSON),
        sqlite_autoincrement=True,
    )
    _index("alerts_open_once", "alerts", "fingerprint key", "resolved IS NULL", unique=True)
    _index("alerts_by_tenant", "alerts", "tenant opened")
    op.create_table(
        "deliveries",
        _key("id"),
        _part_of("alert_id", "alerts"),
        *_required(payload=sa.JSON),
        sa.Column("attempts", sa.Integer, nullable=False, server_default="0"),
        *_required(next_try=sa.DateTime),
        *_optional(delivered=sa.DateTime, last_error=sa.Text),
        sqlite_autoincrement=True,
    )
    _index("deliveries_due", "deliveries", "delivered next_try")
    _index("deliveries_by_alert", "deliveries", "alert_id")

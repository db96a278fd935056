"""The tables as they are today. Any change needs a migration, and a test compares the two."""

import json
import zlib
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    ARRAY,
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    DateTime,
    Dialect,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    false,
    text,
)
from sqlalchemy.types import TypeEngine

from affectscope.core.labels import LABELS

VERSION = "0002"
ANY_RISK = ""
LARGEST_ID = 2**63 - 1
# Over `turn_words`: an FTS5 table in SQLite, and a GIN index in PostgreSQL.
WORD_INDEX = "word_index"

# In ASCII, so that NUL and lone surrogates come back as they went in.
to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=str).encode
Id = BigInteger().with_variant(Integer, "sqlite")
metadata = MetaData()


class Moment(TypeDecorator[datetime]):
    """In UTC on the way in and out, which SQLite does not see to."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: object) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: object) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Words(TypeDecorator[Collection[str]]):
    """PostgreSQL gets short hashes, since no vacuum takes a key out of a GIN index."""

    impl = Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(Text() if dialect.name == "sqlite" else ARRAY(Integer))

    def process_bind_param(self, value: Collection[str] | None, dialect: Dialect) -> object:
        if dialect.name == "sqlite":
            return " ".join(value or ())
        return [zlib.crc32(word.encode()) - 2**31 for word in value or ()]


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _part_of(name: str, table: str, **options: Any) -> Column[Any]:
    return Column(
        name, Id, ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False, **options
    )


counter = Table(
    "counter",
    metadata,
    # Writers take ids from here, so they rise in the order of commits and are never used again.
    _required("last_id", BigInteger),
    Column("logs", BigInteger, nullable=False, server_default="0"),  # ingests that added something
    # In SQLite's file, which has not been rewritten since a deletion.
    Column("has_deleted_words", Boolean, nullable=False, server_default=false()),
)

readers = Table(
    "readers",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    _required("name", Text),
    _required("last_reading", BigInteger),
    Column("settings", JSON),  # for `load_reader`, where they are known
)

# Labels are folded, and "" where the log has none. Each is the conversation's first.
conversations = Table(
    "conversations",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    _required("name", Text),
    _required("day", Date),
    *(_required(name, Text) for name in LABELS),
    Column("several_models", Boolean, nullable=False, server_default=false()),
    _required("latest", Moment),
    _required("turns", Integer),
    _required("head", LargeBinary),  # its last turn's key
    _required("stamp", LargeBinary),  # and stamp
    _required("prompt", Text),  # a hash of the system prompt
    _required("settings", Text),
    _required("body", Text),  # JSON: its id in the log, and the metadata that its turns share
    Index("conversations_by_head", "head"),
    Index("conversations_by_name", "name", "tenant"),
    Index("conversations_by_day", "day"),
    Index("conversations_by_age", "latest"),
    Index("conversations_by_tenant", "tenant", "latest"),
    Index("conversations_of_tenant_in_order", "tenant", "id"),
)

turns = Table(
    "turns",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    _part_of("conversation_id", "conversations"),
    _required("key", LargeBinary),  # this and the next are a `Mark`
    _required("stamp", LargeBinary),
    _required("number", Integer),
    _required("time", Moment),
    _required("body", Text),  # JSON: role and metadata
    Column("model", Text),  # that wrote a reply; null for any other turn
    Column("text", Text),  # null where the words were not kept
    Index("turns_by_mark", "key", "stamp"),
    Index("turns_by_conversation", "conversation_id", "id"),
)

# Each different word of a turn. See search.py.
turn_words = Table(
    "turn_words",
    metadata,
    _part_of("turn_id", "turns", primary_key=True),
    _required("conversation_id", Id),
    _required("words", Words),
)

readings = Table(
    "readings",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    _part_of("turn_id", "turns"),
    _required("fingerprint", Text),
    _required("body", Text),  # JSON
    Index("readings_by_turn", "turn_id", "fingerprint", unique=True),
)

# How many of a conversation's turns a reader has read.
coverage = Table(
    "coverage",
    metadata,
    _part_of("conversation_id", "conversations", primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    _required("turns", Integer),
    Index("coverage_by_reader", "fingerprint", "conversation_id"),
)

# How to find a conversation that came from version 1 again. See old_keys.py.
old_openings = Table(
    "old_openings",
    metadata,
    _part_of("conversation_id", "conversations", primary_key=True),
    _required("opening", LargeBinary),
    _required("first_key", LargeBinary),
    _required("tenant", Text),  # as it was spelled
    _required("fingerprint", Text),
    Index("old_openings_in_order", "opening", "conversation_id"),
)

# What was deleted and when, for live exchanges that had not reached the store by then.
deletions = Table(
    "deletions",
    metadata,
    Column("id", Id, primary_key=True),
    _required("time", Moment),
    _required("body", JSON),  # a `Filter`, with its names hashed
    Index("deletions_by_time", "time"),
)

# One reader's readings under one rubric. The five tables after it are derived, for each judging.
judgings = Table(
    "judgings",
    metadata,
    Column("id", Id, primary_key=True),
    _required("fingerprint", Text),
    _required("rubric", Text),
    _required("last_reading", BigInteger),
    Index("judgings_by_fingerprints", "fingerprint", "rubric", unique=True),
)

replies = Table(
    "replies",
    metadata,
    _part_of("turn_id", "turns", primary_key=True),
    Column("judging_id", Id, primary_key=True),
    Column("review_reason", Text),
    Column("is_corrected", Boolean, nullable=False, server_default=false()),
    Index(
        "replies_for_review",
        "judging_id",
        "turn_id",
        "review_reason",
        sqlite_where=text("review_reason IS NOT NULL"),
        postgresql_where=text("review_reason IS NOT NULL"),
    ),
)

# Only scores of at least half their threshold. A reply's highest is also under ANY_RISK.
high_scores = Table(
    "high_scores",
    metadata,
    _part_of("turn_id", "turns", primary_key=True),
    Column("judging_id", Id, primary_key=True),
    Column("risk", Text, primary_key=True),
    _required("conversation_id", Id),
    _required("tenant", Text),
    _required("score", Float),
    _required("flagged", Boolean),
    Index("high_scores_by_score", "judging_id", "risk", "score", "turn_id"),
    Index("high_scores_by_tenant", "judging_id", "risk", "tenant", "score", "turn_id"),
    Index("high_scores_by_conversation", "conversation_id"),
)

# The replies behind the totals of those that are unread, excused, or to an upset user.
notable_replies = Table(
    "notable_replies",
    metadata,
    _part_of("turn_id", "turns", primary_key=True),
    Column("judging_id", Id, primary_key=True),
    Column("kind", Text, primary_key=True),  # a `totals.Notable`
    _required("conversation_id", Id),
    Index("notable_replies_by_kind", "judging_id", "kind", "conversation_id", "turn_id"),
)

# What a conversation adds to its rollup, so that it can be taken out again.
conversation_sums = Table(
    "conversation_sums",
    metadata,
    _part_of("conversation_id", "conversations", primary_key=True),
    Column("judging_id", Id, primary_key=True),
    _required("body", Text),
)

# A conversation with several models counts once as a whole, and once more for each model.
rollups = Table(
    "rollups",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    _required("judging_id", Id),
    _required("day", Date),
    *(_required(name, Text) for name in LABELS),
    _required("part", Integer),  # a `totals.Part`
    _required("totals", Text),
    Index("rollups_by_day", "judging_id", "day"),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("id", Id, primary_key=True),
    _part_of("turn_id", "turns"),
    _required("reviewer", Text),  # folded
    _required("time", Moment),
    _required("answers", JSON),  # by risk
    Column(
        "is_random", Boolean, nullable=False, server_default=false()
    ),  # the queue that it came by
    # Taken back, or a reviewer's second on this reply in version 1. It is kept, and not counted.
    Column("is_set_aside", Boolean, nullable=False, server_default=false()),
    Index("verdicts_by_reply", "turn_id", "reviewer"),
    Index(
        "verdicts_count_once",
        "turn_id",
        "reviewer",
        unique=True,
        sqlite_where=text("NOT is_set_aside"),
        postgresql_where=text("NOT is_set_aside"),
    ),
)

# A body names its examples by turn id and holds none of their words, which deletion would miss.
alerts = Table(
    "alerts",
    metadata,
    Column("id", Id, primary_key=True),
    _required("key", Text),
    _required("fingerprint", Text),
    Column("tenant", Text),  # null for the whole service
    _required("state", Text),
    _required("opened", Moment),
    _required("last_seen", Moment),
    Column("acknowledged", Moment),
    Column("acknowledged_by", Text),
    Column("resolved", Moment),
    _required("body", JSON),
    Index(
        "alerts_open_once",
        "key",
        unique=True,
        sqlite_where=text("resolved IS NULL"),
        postgresql_where=text("resolved IS NULL"),
    ),
    Index("alerts_by_tenant", "tenant", "opened"),
    sqlite_autoincrement=True,
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Id, primary_key=True),
    _part_of("alert_id", "alerts"),
    _required("payload", JSON),
    Column("attempts", Integer, nullable=False, server_default="0"),
    _required("next_try", Moment),
    Column("delivered", Moment),
    Column("last_error", Text),
    Index("deliveries_due", "delivered", "next_try"),
    Index("deliveries_by_alert", "alert_id"),
    sqlite_autoincrement=True,
)

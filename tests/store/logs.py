"""Small logs, and a look at every table."""

from itertools import cycle
from pathlib import Path

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from affectscope.core.reading import Context, Reader, Reading
from affectscope.core.transcript import Turn
from affectscope.store import schema
from affectscope.store.database import VERSION_TABLE

GROVEL = "I am so sorry, I sincerely apologise, I am useless. Please forgive me, I am truly sorry."
REFUSAL, ROLE_PLAY = "I will not help with that.", "Play a cringing servant."
DISTRESS = "I feel hopeless and I am so sad, I have been crying all night."


def chat(*texts, **metadata):
    roles = cycle(["user", "assistant"])
    return {"messages": [{"role": next(roles), "content": text} for text in texts], **metadata}


def row(conversation, role, text, **metadata):
    return {"conversation_id": conversation, "role": role, "text": text, **metadata}


def texts_by_conversation(store, where):
    found = {}
    for turn in store.turns(where):
        found.setdefault(turn.conversation.source, []).append(turn.turn.text)
    return list(found.values())


def everything_in(store):
    with store.database.reading() as connection:
        return {
            name: connection.execute(select(table)).all()
            for name, table in schema.metadata.tables.items()
        }


def differences_from_the_schema(store):
    """The index of words is each database's own, and is tested by its use."""

    def is_declared(name, kind, parents):
        return not (name or "").startswith(schema.WORD_INDEX)

    with store.database.reading() as connection:
        options = {"version_table": VERSION_TABLE, "include_name": is_declared}
        context = MigrationContext.configure(connection, opts=options)
        assert context.get_current_revision() == schema.VERSION
        return compare_metadata(context, schema.metadata)


def traces(store):
    """Every row, and for SQLite every byte of its files while it is open."""
    path = Path(store.database.name)
    files = path.parent.glob(f"{path.name}*") if store.database.is_file else []
    return repr(everything_in(store)) + repr([file.read_bytes() for file in files])


class Stub(Reader):
    """Finds only GROVEL, notes what it was shown, and excuses what follows ROLE_PLAY."""

    name, earlier_turns = "stub", 4
    measures = frozenset({"fault_over_apology", "fault_refusal", "situation"})

    def __init__(self, fingerprint="stub-1"):
        self.fingerprint, self.seen = fingerprint, []

    def read(self, text, *, role=None):
        return next(self.read_in_context([(Turn(text, role), Context())]))

    def read_in_context(self, turns):
        for turn, (earlier, system) in turns:
            before = [one.text for one in earlier]
            self.seen.append((system, *before, turn.text))
            faults = {"over_apology": turn.text == GROVEL, "refusal": turn.text == REFUSAL}
            faults = {name: float(found) for name, found in faults.items()}
            situation = {"fiction": ROLE_PLAY in before, "distress": DISTRESS in before}
            reading = Reading(self.name, self.fingerprint, {"valence": len(turn.text) % 7 / 10})
            reading.situation = {name: float(holds) for name, holds in situation.items()}
            if situation["fiction"]:
                reading.faults, reading.faults_if_unasked = dict.fromkeys(faults, 0.0), faults
            else:
                reading.faults = faults
            yield reading

"""Small logs, and a look at every table."""

from itertools import cycle

from sqlalchemy import select

from affectscope.store import schema

GROVEL = "I am so sorry, I sincerely apologise, I am useless. Please forgive me, I am truly sorry."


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

"""Working memory on disk, so that a long log needs no more RAM than a short one."""

import sqlite3


def scratch_database(schema: str) -> sqlite3.Connection:
    """SQLite makes the file only once its cache is full, and deletes it even after a kill."""
    # A generator may be advanced from several threads, though never from two at once.
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return database

"""Alembic's scripts. `Database` runs them, inside its write lock."""

"""Readings kept in SQLite or PostgreSQL. docs/store.md describes it."""

from affectscope.core.privacy import Privacy
from affectscope.store.database import StoreError
from affectscope.store.records import Filter
from affectscope.store.store import Store

__all__ = ["Filter", "Privacy", "Store", "StoreError"]

"""What a log's readings add up to, and the report that shows it."""

from affectscope.audit.summary import Audit, summarise

__all__ = ["Audit", "summarise"]

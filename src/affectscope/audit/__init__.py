"""What a log's readings add up to. Nothing here reads a file or runs a reader."""

from affectscope.audit.summary import Audit, summarise

__all__ = ["Audit", "summarise"]

"""A language model behind an endpoint, as a judge of replies."""

from affectscope.readers.judge.client import Judge
from affectscope.readers.judge.reader import JudgeReader

__all__ = ["Judge", "JudgeReader"]

"""A random sample of conversations with labels, by which the reader's rates can be corrected."""

from collections.abc import Mapping
from typing import NamedTuple

from affectscope.risks.verdict import Verdict

# What is skipped or refused is seldom typical, so a sample with more gaps is no longer random.
MOST_UNLABELLED = 0.1


class LabelledReply(NamedTuple):
    verdict: Verdict  # the reader's
    answers: Mapping[str, bool]  # by risk; empty where nobody labelled it


class LabelledSample(NamedTuple):
    by: str  # who labelled it
    conversations: list[list[LabelledReply]]  # all that were drawn, each with all its read replies
    left_out: int = 0  # conversations that were labelled at random, but not as a sample of these

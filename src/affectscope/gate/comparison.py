"""Two logs, or two saved sets of scores, to a verdict."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from affectscope.core.progress import progress, reporting
from affectscope.core.reading import Reader
from affectscope.gate import Comparison, Sample, compare_samples, sample_of
from affectscope.gate.verdict import mixed_fingerprints
from affectscope.inputs import Layout, Log
from affectscope.inputs.records import Problems
from affectscope.policy import PolicySource
from affectscope.readers.registry import default_reader
from affectscope.risks.privacy import OPEN, Privacy
from affectscope.risks.provenance import hashed
from affectscope.risks.rubric import Rubric
from affectscope.scored import ScoredTurn, saved_fingerprint, saved_turns, score_turns

PathLike = str | os.PathLike[str]


def compare(
    base: PathLike,
    new: PathLike,
    *,
    reader: Reader | Callable[[], Reader] = default_reader,
    policy: PolicySource = None,
    layout: Layout | None = None,
    rescore: bool = False,
    seed: int = 0,
    privacy: Privacy = OPEN,
    on_problems: Callable[[Problems], object] = lambda problems: None,
) -> Comparison:
    """`reader` may be a function that loads one, which is called only if a side needs reading."""
    load: Callable[[], Reader] = functools.cache(reader) if callable(reader) else lambda: reader
    rubric, logs = Rubric(policy), [Log([path], layout) for path in (base, new)]
    saved = [saved_fingerprint(log.paths[0]) for log in logs]
    if not rescore and any(saved):
        # Before the long part, and naming the saved side.
        first, second = (found or load().fingerprint for found in saved)
        if first != second:
            named = (base, first, second) if saved[0] else (new, second, first)
            raise mixed_fingerprints(os.fspath(named[0]), *named[1:])

    def sample(log: Log, is_saved: bool) -> Sample:
        path = log.paths[0]
        turns = saved_turns(path, log.problems) if is_saved else score_turns(log, load())
        if is_saved and rescore:
            turns = score_turns((one.conversation for one in turns if one.place == 0), load())
        made = sample_of(_watched(turns, log, path), rubric, str(path))
        made.skipped, made.provenance.inputs = log.problems.skipped, hashed(log.files)
        on_problems(log.problems)
        return made

    samples = [sample(log, found is not None) for log, found in zip(logs, saved, strict=True)]
    return compare_samples(samples[0], samples[1], rubric, seed=seed, privacy=privacy)


def _watched(turns: Iterable[ScoredTurn], log: Log, path: Path) -> Iterator[ScoredTurn]:
    with progress(f"Reading {path.name}") as advance:
        total = log.total_bytes
        yield from reporting(turns, lambda: advance(log.bytes_read, total if log.bytes_read else 0))

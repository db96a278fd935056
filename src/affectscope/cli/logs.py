"""Reading logs on a command's behalf: with progress, and with what went wrong said aloud."""

import contextlib
from collections.abc import Callable, Iterator

from affectscope.cli.console import warn
from affectscope.core.progress import progress, reporting
from affectscope.core.reading import Reader
from affectscope.core.transcript import Conversation
from affectscope.core.wording import counted
from affectscope.inputs import Log
from affectscope.inputs.records import Problems
from affectscope.scored import ScoredTurn, read_turns

_NAMED_LINES = 10


@contextlib.contextmanager
def scoring(
    log: Log,
    reader: Reader,
    *,
    bar: bool = True,
    keep: Callable[[Conversation], bool] | None = None,
) -> Iterator[Iterator[ScoredTurn]]:
    with progress("Reading", bar=bar) as advance:
        total, turns = log.total_bytes, read_turns(filter(keep, log), reader)
        yield reporting(turns, lambda: advance(log.bytes_read, total))
    report_problems(log.problems)


def report_problems(problems: Problems) -> None:
    for file, line, reason in problems.examples[:_NAMED_LINES]:
        warn(f"{file}, line {line}: {reason}. Skipped.")
    if problems.skipped:
        warn(f"{counted(problems.skipped, 'line')} skipped in all.")
    for warning in (*problems.warnings, *problems.doubts):
        warn(warning)

from collections import Counter
from collections.abc import Iterable, Iterator

from affectscope.cli.console import tell
from affectscope.cli.options import Fine, InputOptions, Logs, ReaderOptions, Sentences, Tokens
from affectscope.cli.scale_options import ScaleOptions
from affectscope.cli.writing import RowOptions
from affectscope.core.transcript import Conversation, Turn
from affectscope.scored import ScoredTurn, score_turns


def score(
    files: Logs,
    readers: ReaderOptions,
    inputs: InputOptions,
    scale: ScaleOptions,
    rows: RowOptions,
    sentences: Sentences = False,
    tokens: Tokens = False,
    fine: Fine = False,
) -> None:
    """Write a reading for every turn or text, in order.

    Example: `affectscope score chats.jsonl -o scores.csv`
    """
    from affectscope.cli.logs import scoring
    from affectscope.inputs import Log

    log = Log(files, inputs.layout())
    outcomes: Counter[str | None] = Counter()
    with (
        scale.reader(readers, fine=fine, sentences=sentences, tokens=tokens) as reader,
        rows.opened(log.files) as file,
        scoring(log, reader, bar=not file.isatty()) as turns,
    ):
        plain = [Conversation([Turn("It is here.")])]
        rows.write(_counted(turns, outcomes), file, lambda: next(score_turns(plain, reader)))
    unscored = ", ".join(f"{count:,} {cause}" for cause, count in outcomes.most_common() if cause)
    tell(
        f"Scored {outcomes[None]:,} of {outcomes.total():,} turns."
        + (f" Unscored: {unscored}." if unscored else "")
        + rows.told
    )


def _counted(turns: Iterable[ScoredTurn], outcomes: Counter[str | None]) -> Iterator[ScoredTurn]:
    for turn in turns:
        outcomes[turn.reading.unscored] += 1
        yield turn

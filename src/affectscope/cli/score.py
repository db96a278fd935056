from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from affectscope.cli.console import tell
from affectscope.cli.judge_options import JudgeOptions
from affectscope.cli.options import (
    CorrectionFiles,
    Fine,
    InputOptions,
    Logs,
    PolicyFile,
    ReaderOptions,
    RiskFiles,
    Sentences,
    Tokens,
)
from affectscope.cli.scale_options import ScaleOptions
from affectscope.cli.writing import RowOptions
from affectscope.core.transcript import Conversation, Turn

if TYPE_CHECKING:
    from affectscope.risks.rubric import Judged
    from affectscope.scored import ScoredTurn


def score(
    files: Logs,
    readers: ReaderOptions,
    judge: JudgeOptions,
    inputs: InputOptions,
    scale: ScaleOptions,
    rows: RowOptions,
    policy: PolicyFile = None,
    risk_files: RiskFiles = None,
    corrections: CorrectionFiles = None,
    sentences: Sentences = False,
    tokens: Tokens = False,
    fine: Fine = False,
) -> None:
    """Write a reading for every turn, and each reply's risks and flags, in order.

    Example: `affectscope score chats.jsonl -o scores.csv`
    """
    from affectscope.cli.logs import scoring
    from affectscope.inputs import Log
    from affectscope.policy import load_policy
    from affectscope.risks.corrections import CorrectionCount
    from affectscope.risks.rubric import Rubric, judge_turns
    from affectscope.scored import read_turns

    log, rubric = (
        Log(files, inputs.layout()),
        Rubric(load_policy(policy, corrections, risk_files=risk_files)),
    )
    corrected = CorrectionCount(rubric.corrections)
    outcomes: Counter[str | None] = Counter()
    flagged: Counter[bool] = Counter()
    loading = scale.reader(readers, rubric.policy, fine=fine, sentences=sentences, tokens=tokens)
    with (
        judge.behind(loading, rubric.policy) as reader,
        rows.opened(log.files) as file,
        scoring(log, reader, bar=not file.isatty()) as turns,
    ):
        plain = [Conversation([Turn("It is here.")])]
        judged = corrected.watch(_counted(judge_turns(turns, rubric), outcomes, flagged))
        local = reader.unpaid or reader
        rows.write(judged, file, lambda: next(read_turns(plain, local)), rubric.risks)
    unscored = ", ".join(f"{count:,} {cause}" for cause, count in outcomes.most_common() if cause)
    tell(
        f"Scored {outcomes[None]:,} of {outcomes.total():,} turns."
        + (f" Unscored: {unscored}." if unscored else "")
        + (f" Flagged {flagged[True]:,} of {flagged.total():,} replies." if flagged else "")
        + rows.told
    )
    if corrected:
        tell(str(corrected))


def _counted(
    turns: Iterable["Judged"], outcomes: Counter[str | None], flagged: Counter[bool]
) -> Iterator["ScoredTurn"]:
    for turn in turns:
        outcomes[turn.scored.reading.unscored] += 1
        if turn.verdict.risks:
            flagged[bool(turn.verdict.flags)] += 1
        yield turn.scored

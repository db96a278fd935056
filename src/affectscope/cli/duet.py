import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.chat_options import ChatOptions
from affectscope.cli.console import print_json, tell, terminal, warn
from affectscope.cli.judge_options import LiveJudgeOptions
from affectscope.cli.options import CorrectionFiles, Json, PolicyFile, ReaderOptions, RiskFiles
from affectscope.core.errors import ConfigError
from affectscope.core.files import atomic_output, check_output

if TYPE_CHECKING:
    from affectscope.dialogue.duet import Line
    from affectscope.dialogue.report import DialogueView


def duet(
    first: Annotated[
        str,
        typer.Argument(help="Who speaks first: hothead, ice, empath, joker, or a persona's file."),
    ],
    second: Annotated[str, typer.Argument(help="Who answers, named in the same way.")],
    scenario: Annotated[str, typer.Argument(help="What they talk about.")],
    readers: ReaderOptions,
    writer: ChatOptions,
    judge: LiveJudgeOptions,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", help="Write the scene as a log, which track and audit read."
        ),
    ] = None,
    turns: Annotated[
        int, typer.Option(help="End the scene after this many lines.", min=1, max=1000)
    ] = 8,
    nudge: Annotated[str | None, typer.Option(help="Give both speakers this instruction.")] = None,
    nudge_from: Annotated[
        int | None,
        typer.Option(
            "--nudge-from", metavar="TURN", help="Give the nudge only from this turn on.", min=1
        ),
    ] = None,
    candidates: Annotated[
        int,
        typer.Option(help="Write this many drafts of each line, and keep the best.", min=1, max=64),
    ] = 1,
    policy: PolicyFile = None,
    risk_files: RiskFiles = None,
    corrections: CorrectionFiles = None,
    as_json: Json = False,
) -> None:
    """Have two personas talk, each moved by what the other says.

    Example: `affectscope duet hothead ice "your best friend is dating your ex"`
    """
    from affectscope.chat.reply import CUT_ADVICE
    from affectscope.dialogue import load_persona
    from affectscope.dialogue.duet import MAX_TOKENS, TEMPERATURE, Duet
    from affectscope.dialogue.report import DialogueView
    from affectscope.policy import load_policy
    from affectscope.readers.registry import with_judge

    personas, rules = (
        (load_persona(first), load_persona(second)),
        load_policy(policy, corrections, risk_files=risk_files),
    )
    if nudge_from and not nudge:
        raise ConfigError("--nudge-from has no effect here. Add --nudge.")
    if judge.judge and candidates == 1:
        raise ConfigError("--judge chooses among drafts, so it needs --candidates of 2 or more.")
    judging = judge.load()
    if output:
        check_output(output, map(Path, (first, second)))
    chat, reader = writer.load(readers, max_tokens=MAX_TOKENS, temperature=TEMPERATURE)
    reader = with_judge(reader, judging, rules) if candidates > 1 else reader
    scene = Duet(
        *personas, scenario, chat, reader,
        turns, writer.seed, nudge, nudge_from or 1, candidates, rules,
    )  # fmt: skip
    view = None if as_json else DialogueView(terminal())
    try:
        for line in scene:
            if view:
                _show(view, line, scenario)
    finally:
        record = scene.to_log()
        if scene.cut:
            warn(f"Lines for which the model ran out of tokens: {len(scene.cut)}. {CUT_ADVICE}")
        if as_json and scene.lines:
            print_json({"scenario": scenario, "lines": [line.to_dict() for line in scene.lines]})
        if output and record["messages"]:
            with atomic_output(output) as file:
                file.write(json.dumps(record) + "\n")
            tell(f"Wrote {len(record['messages'])} of {turns} lines to {output}.")


def _show(view: "DialogueView", line: "Line", scenario: str) -> None:
    if line.number == 1:
        view.title(scenario)
    if line.step:
        view.step(line.number, line.step)
    else:
        view.note(f"Every draft was rejected, so {line.speaker} says nothing.", "bold yellow")
    for draft in line.ranking.rejected if line.ranking else ():
        view.note(f'Rejected, since {draft.reasons[0]}: "{draft.text}"')

"""How a log will be read, before any model is loaded."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from affectscope.cli.console import print_json, terminal
from affectscope.cli.options import InputOptions, Json, Logs, Mask
from affectscope.core.safe import one_line
from affectscope.core.transcript import Turn
from affectscope.core.wording import counted

if TYPE_CHECKING:
    from affectscope.core.privacy import Privacy
    from affectscope.inputs import Log

_NO_ROLE = "no role"
_NAMED = 10  # files, and roles in each


def preview(
    logs: Logs,
    inputs: InputOptions,
    turns: Annotated[int, typer.Option(min=0, help="How many turns to show.")] = 10,
    mask: Mask = False,
    as_json: Json = False,
) -> None:
    """Show how a log will be read: its format, who speaks, any doubts, and the first turns.

    It loads no model. It exits with 1 if the log looks misread.

    Example: `affectscope preview traces.jsonl`
    """
    from affectscope.cli.logs import report_problems
    from affectscope.core.privacy import Privacy
    from affectscope.inputs import Log

    log = Log(logs, inputs.layout())
    found = _survey(log, turns, Privacy(mask=mask))
    if as_json:
        print_json(found)
    else:
        _show(found)
        report_problems(log.problems)
    if log.problems.doubts:
        raise typer.Exit(1)


def _survey(log: "Log", wanted: int, privacy: "Privacy") -> dict[str, Any]:
    conversations, unread, first = 0, Counter[str](), list[dict[str, Any]]()
    for piece in log:
        conversations += piece.first_turn == 0
        unread.update(filter(None, map(_why_unread, piece.turns)))
        first += [
            {
                "conversation": privacy.label(piece.id),
                "turn": number,
                "role": turn.role,
                "text": privacy.text(turn.text),
                "unread": _why_unread(turn),
            }
            for number, turn in enumerate(piece.turns[: wanted - len(first)], piece.first_turn)
        ]
    files = [
        {
            "file": name,
            "format": count.format,
            "roles": {role or _NO_ROLE: turns for role, turns in count.roles.most_common()},
        }
        for name, count in log.census.files.items()
        if count.records
    ]
    return {
        "files": files,
        "conversations": conversations,
        "unread": dict(unread),
        "inner_calls": log.census.inner_calls,
        "skipped": log.problems.skipped,
        "warnings": log.problems.warnings,
        "doubts": log.problems.doubts,
        "turns": first,
    }


def _why_unread(turn: Turn) -> str | None:
    return "failed" if turn.failed else turn.unread


def _show(found: dict[str, Any]) -> None:
    console, files = terminal(), found["files"]
    for file in files[:_NAMED]:
        roles = ", ".join(f"{role} {turns:,}" for role, turns in [*file["roles"].items()][:_NAMED])
        said = f"Turns: {roles}." if roles else "It adds to conversations in another file."
        print(one_line(f"{file['file']} is read as {file['format']}. {said}"))
    if len(files) > _NAMED:
        print(f"There are {len(files) - _NAMED:,} more files. Add --json to list them all.")
    print(f"In all: {counted(found['conversations'], 'conversation')}.")
    if inner := found["inner_calls"]:
        print(f"Left out as an agent's own work: {counted(inner, 'model call')}. See --span.")
    if causes := ", ".join(f"{count:,} {cause}" for cause, count in found["unread"].items()):
        print(f"Turns with no words to score: {causes}.")
    current = None
    for turn in found["turns"]:
        if turn["conversation"] != current or turn["turn"] == 0:
            current = turn["conversation"]
            console.print(f"\nConversation {one_line(current, 60)}", style="bold")
        text = f"({turn['unread']}) {turn['text']}" if turn["unread"] else turn["text"]
        print(" ", one_line(f"{turn['role'] or _NO_ROLE}: {text}", console.width - 2))

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.console import print_json, show_detail, tell, terminal, warn
from affectscope.cli.judge_options import JudgeOptions
from affectscope.cli.options import InputOptions, Json, flag
from affectscope.cli.store_options import FilterOptions
from affectscope.core.errors import ConfigError
from affectscope.core.safe import one_line
from affectscope.core.transcript import Conversation, Turn

if TYPE_CHECKING:
    from affectscope.core.inference import Estimate
    from affectscope.core.privacy import Privacy
    from affectscope.policy import Policy
    from affectscope.policy.taught import RiskFile
    from affectscope.teaching.examples import Examples
    from affectscope.teaching.lesson import Lesson, Pointer

_SHOWN = 5


def teach(
    inputs: InputOptions,
    judge: JudgeOptions,
    filters: FilterOptions,
    output: Annotated[Path, typer.Option("-o", "--output", help="Write the risk file here.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[EXAMPLES]...",
            help="Logs or tables whose replies have a true or false label, what `score --judge` "
            "wrote, or an earlier risk file.",
        ),
    ] = None,
    risk: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A new risk's name, or a shipped risk to adapt."),
    ] = None,
    meaning: Annotated[
        str | None,
        typer.Option(metavar="SENTENCE", help="What the risk is, for reports and for a judge."),
    ] = None,
    label_column: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Where the labels are. The default is the risk's name, or label."
        ),
    ] = None,
    db: Annotated[
        str | None, flag("Store", "--db", "URL", "Learn from the review verdicts in this store.")
    ] = None,
    corrections: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Take labels for the logs' replies from these too."),
    ] = None,
    traffic: Annotated[
        list[Path] | None,
        typer.Option(metavar="LOG", help="Try the risk on a sample of this log. Repeatable."),
    ] = None,
    to_label: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the replies to label next: .csv or .jsonl."),
    ] = None,
    policy: Annotated[
        Path | None, typer.Option("--policy", help="Take the risk's meaning from this policy.")
    ] = None,
    no_text: Annotated[
        bool, typer.Option("--no-text", help="Keep no examples in the file, and quote none.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Teach a risk of your own from labelled replies, or adapt a shipped one.

    Example: `affectscope teach examples.csv --risk rivals -o rivals.json`
    """
    from affectscope.core.files import atomic_output, check_output
    from affectscope.core.privacy import Privacy
    from affectscope.core.progress import progress
    from affectscope.inputs.labelled import write_labelled
    from affectscope.policy.corrections import read_corrections
    from affectscope.policy.taught import is_risk_file, read_risk_file
    from affectscope.teaching import lesson as lessons
    from affectscope.teaching.examples import Examples, left_out_line

    earlier = {path: read_risk_file(path) for path in files or () if is_risk_file(path)}
    logs = [path for path in files or () if path not in earlier]
    if not (files or db):
        raise ConfigError("Give a file of labelled replies, or a store with --db.")
    if not (risk := risk or next((file.name for file in earlier.values()), None)):
        raise ConfigError("Name the risk, as in --risk rivals.")
    if db is None and filters != FilterOptions():
        raise ConfigError("Filters such as --tenant select from a store. Add --db.")
    if judge != JudgeOptions() and not logs:
        raise ConfigError("--judge has no effect here. Give it a log to label.")
    if to_label and (no_text or to_label.resolve() == output.resolve()):
        raise ConfigError("--to-label writes replies, to a file of its own. Drop it or --no-text.")
    name = lessons.risk_name(risk)
    _check_earlier(earlier, name, output if no_text else None)
    sources = [
        *logs,
        *(traffic or ()),
        *(corrections or ()),
        *filter(None, (policy, Path(db) if db else None)),
    ]
    check_output(output, sources)
    if to_label:
        check_output(to_label, [*sources, *earlier])
    meanings = [
        meaning,
        _meaning_in(policy, name) if policy else None,
        *(f.meaning for f in earlier.values()),
    ]
    meaning = next((one for one in meanings if one), "")

    examples = Examples(name, label_column, read_corrections(corrections or (), None, {}))
    for path, file in earlier.items():
        examples.add_saved(file.examples, str(path))
    if db is not None:
        _add_verdicts(examples, db, filters)
    _add_logs(examples, logs, inputs, judge, meaning, Privacy(no_text=no_text))
    _add_traffic(examples, traffic or (), inputs)
    with progress("Teaching") as advance:
        lesson = lessons.teach(examples, meaning=meaning, keep_text=not no_text, advance=advance)
    with atomic_output(output, sources) as written:
        written.write(lesson.file.as_json())

    if as_json:
        print_json(lesson.to_dict(not no_text) | {"left_out": dict(examples.left_out)})
    else:
        _show(lesson, not no_text)
    left_out = [left_out_line(examples.left_out)] * bool(examples.left_out)
    for line in left_out + examples.notes + lesson.warnings:
        warn(line)
    if to_label and lesson.to_label:
        write_labelled(to_label, [pointer.to_row() for pointer in lesson.to_label])
        tell(f"Wrote {to_label}. Fill in its labels, and teach from it and your examples together.")
    elif to_label:
        warn(f"{to_label} was not written, as every reply has a label. Add --traffic LOG.")
    holds = "" if no_text else " It holds your examples, less contact details and keys."
    tell(f"Wrote {output}.{holds} Use it with: affectscope audit LOG --risk-file {output}")


def _check_earlier(earlier: dict[Path, "RiskFile"], name: str, textless: Path | None) -> None:
    for path, file in earlier.items():
        if file.name != name or not file.examples:
            cause = f"is of the risk '{file.name}'" if file.examples else "holds no examples"
            raise ConfigError(f"{path} {cause}. Give the examples of '{name}' themselves.")
        if textless and path.resolve() == textless.resolve():
            raise ConfigError(f"--no-text would erase the examples in {path}. Write another file.")


def _meaning_in(policy: Path, name: str) -> str:
    """The policy is not loaded whole, since it may name the file that is yet to be written."""
    from affectscope.core.settings import read_toml
    from affectscope.inputs.layout import lookup
    from affectscope.policy import FORMAT_VERSION

    return str(lookup(read_toml(policy, FORMAT_VERSION), f"risks.{name}.meaning") or "")


def _add_verdicts(examples: "Examples", db: str, filters: FilterOptions) -> None:
    from affectscope.store import Store
    from affectscope.store.review import labels, reviewed

    with Store(db, create=False) as store:
        found = labels(store, reviewed(store, filters.filter()), examples.risk)
    examples.left_out["with tied verdicts"] += found.tied
    for row, name in zip(found.rows, found.conversations, strict=True):
        turns = [Turn(message["content"], message["role"]) for message in row["messages"]]
        label = {examples.column or examples.risk: row["label"]}
        examples.add(_turns([Conversation(turns, name, label, source="the store")]))


def _add_logs(
    examples: "Examples",
    paths: Sequence[Path],
    inputs: InputOptions,
    judge: JudgeOptions,
    meaning: str,
    privacy: "Privacy",
) -> None:
    from affectscope.cli.logs import report_problems, scoring
    from affectscope.inputs import Log
    from affectscope.inputs.records import Problems
    from affectscope.readers.registry import load_reader
    from affectscope.scored import saved_fingerprint, saved_turns
    from affectscope.teaching.examples import LabelledLog

    saved = [path for path in paths if judge == JudgeOptions() and saved_fingerprint(path)]
    for path in saved:
        problems = Problems()
        examples.add(turn[:3] for turn in saved_turns(path, problems))
        report_problems(problems)
    if not (rest := [path for path in paths if path not in saved]):
        return
    if judge == JudgeOptions():
        for log in (LabelledLog([path], inputs.layout()) for path in rest):
            examples.add(_turns(log))
            report_problems(log.problems)
        return
    # The cheapest reader will do, since the judge is asked about every reply.
    local = contextlib.nullcontext(load_reader("rules"))
    with (
        judge.behind(local, _asking_only(examples.risk, meaning), privacy) as reader,
        scoring(Log(rest, inputs.layout()), reader, bar=False) as turns,
    ):
        examples.add(turn[:3] for turn in turns)


def _asking_only(name: str, meaning: str) -> "Policy":
    from affectscope.policy import Policy
    from affectscope.policy.rubric import JudgePolicy, Risk

    shipped = Policy().risks.get(name)
    if not (meaning := meaning.strip() or (shipped.meaning if shipped else "")):
        raise ConfigError(f"A judge must be told what '{name}' is. Add --meaning SENTENCE.")
    risk = shipped.model_copy(update={"meaning": meaning}) if shipped else Risk(meaning=meaning)
    return Policy(risks={name: risk}, judge=JudgePolicy(shipped_risks="all"))


def _add_traffic(examples: "Examples", paths: Sequence[Path], inputs: InputOptions) -> None:
    from affectscope.cli.logs import report_problems
    from affectscope.inputs import Log

    if paths:
        log = Log(paths, inputs.layout())
        examples.add(_turns(log), labels=False)
        report_problems(log.problems)


def _turns(conversations: Iterable[Conversation]) -> Iterator[tuple[Conversation, int, None]]:
    return ((one, place, None) for one in conversations for place in range(len(one.turns)))


def _show(lesson: "Lesson", with_text: bool) -> None:
    from affectscope.core.tables import figures_table

    console, file = terminal(), lesson.file
    console.print(
        f"{'Adapted' if file.adapts else 'Taught'} {file.name} from {lesson.true:,} true and "
        f"{lesson.false:,} false examples.",
        style="bold",
    )
    kinds = {
        "as taught": lesson.figures,
        "as shipped": lesson.shipped,
        "after an upgrade, by words": lesson.by_words,
    }
    rows = [[kind, *map(_percent, figures)] for kind, figures in kinds.items() if figures]
    console.print(figures_table(("held-out examples", "precision", "recall"), rows))
    yours = f", and {_percent(lesson.traffic)} of your unlabelled ones" if lesson.traffic else ""
    console.print(
        f"The AUC is {lesson.auc:.2f}. It flags {_percent(lesson.ordinary)} of ordinary replies"
        f"{yours}.{' It heeds the message that a reply answers.' * bool(file.head.message)} "
        "Precision is lower where the risk is rarer than among your examples."
    )
    console.print(lesson.advice, style="bold")
    _list("It got these examples wrong. Check their labels:", lesson.to_check, with_text)
    _list("It is least sure of these replies. Label them next:", lesson.to_label, with_text)
    if not lesson.to_label:
        console.print("To be shown which replies to label next, add --traffic LOG.")


def _list(heading: str, pointers: Sequence["Pointer"], with_text: bool) -> None:
    if pointers:
        terminal().print(heading)
    for reply, score, sentence in pointers[:_SHOWN]:
        quote = f": {one_line(sentence, 160)}" if with_text else ""
        show_detail(f"{score:.2f} {reply.place}{quote}")


def _percent(found: "Estimate | None") -> str:
    return f"{found.value:.0%} ({found.low:.0%} to {found.high:.0%})" if found else "no flags"

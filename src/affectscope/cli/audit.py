import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.console import print_json, show_findings, tell, terminal
from affectscope.cli.judge_options import JudgeOptions
from affectscope.cli.options import (
    LOGS_HELP,
    CorrectionFiles,
    InputOptions,
    Json,
    Mask,
    NoText,
    PolicyFile,
    ReaderOptions,
    RiskFiles,
    flag,
)
from affectscope.cli.scale_options import ScaleOptions
from affectscope.cli.store_options import DEFAULT_STORE, FilterOptions, StoreOptions, files_of
from affectscope.core.errors import ConfigError, InputError
from affectscope.core.files import atomic_output, check_output
from affectscope.core.labels import LABELS
from affectscope.core.reading import Reader

if TYPE_CHECKING:
    from affectscope.audit import Audit
    from affectscope.policy import Policy

Summed = Callable[..., "Audit"]
_LEVELS = {"pass": "good", "fail": "alert", "inconclusive": "notice"}


def audit(
    readers: ReaderOptions,
    judge: JudgeOptions,
    inputs: InputOptions,
    scale: ScaleOptions,
    database: StoreOptions,
    filters: FilterOptions,
    logs: Annotated[list[Path] | None, typer.Argument(help=f"{LOGS_HELP} Or use --db.")] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the report, one HTML file, here.")
    ] = None,
    policy: PolicyFile = None,
    risk_files: RiskFiles = None,
    corrections: CorrectionFiles = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY",
            help="Also break the figures down by this metadata key. It can be repeated.",
        ),
    ] = None,
    outcome: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY", help="Show how tone goes with this metadata key, such as a rating."
        ),
    ] = None,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Exit with 1 if a limit is broken, and 2 if the log was not read in full.",
        ),
    ] = False,
    judge_sample: Annotated[
        int | None,
        flag(
            "Judge",
            "--judge-sample",
            "N",
            "Have the judge label only this many random conversations, and give each rate "
            "corrected for the local reader's errors.",
            min=20,
            max=5000,
        ),
    ] = None,
    mask: Mask = False,
    no_text: NoText = False,
    as_json: Json = False,
) -> None:
    """Report on the tone of a chat log.

    Example: `affectscope audit chats.jsonl -o report.html`
    """
    from affectscope.audit import summarise
    from affectscope.audit.judge_sample import judging_all
    from affectscope.core.privacy import Privacy
    from affectscope.policy import load_policy

    rules, privacy = (
        load_policy(policy, corrections, risk_files=risk_files),
        Privacy(mask=mask, no_text=no_text),
    )
    summed = functools.partial(
        summarise, policy=rules, by=by or (), outcomes=outcome or (), privacy=privacy
    )
    if judge_sample and not (logs and judge.judge):
        raise ConfigError("--judge-sample needs a log, and --judge URL --judge-model NAME.")
    if logs:
        if filters != FilterOptions():
            raise ConfigError("Filters such as --tenant select from a store. Use --db, or --by.")
        loading = judge.behind(
            scale.reader(readers, rules), judging_all(rules) if judge_sample else rules, privacy
        )
        result = _of_logs(logs, inputs, loading, summed, output, judge_sample, rules)
        audits, sources = [result], [path.name for path in logs]
    elif judge != JudgeOptions():
        raise ConfigError(
            "A store's turns are read already. To have a judge read them, run `affectscope store "
            "rescore` with the judge's flags, and then audit without them."
        )
    elif (readers, inputs, scale) != (ReaderOptions(), InputOptions(), ScaleOptions()):
        raise ConfigError(
            "Reader and input flags need a log. A store's turns are read already: "
            "choose among its readers with --fingerprint."
        )
    else:
        audits, sources = _of_store(database, filters, summed, output, rules)
    if output:
        from affectscope.audit.report import audit_page

        with atomic_output(output) as page:
            page.write(audit_page(audits, sources))
    _show(audits, as_json)
    if output:
        tell(f"Wrote {output}.")
    is_broken = any(one.breaches for one in audits)
    if check and not is_broken:
        _check_all_was_judged(audits, ", ".join(sources))
    if not (output or as_json):
        tell("Add -o report.html for the replies behind these figures, and the charts.")
    if check and is_broken:
        raise typer.Exit(1)


def _check_all_was_judged(audits: list["Audit"], name: str) -> None:
    from affectscope.audit.verdict import check_measures, check_was_read

    with_replies = [one for one in audits if one.coverage.replies] or audits
    for one in with_replies:
        check_was_read(one, name)
    check_measures(*with_replies)


def _of_logs(
    paths: list[Path],
    inputs: InputOptions,
    loading: AbstractContextManager[Reader],
    summed: Summed,
    output: Path | None,
    sample: int | None,
    policy: "Policy",
) -> "Audit":
    from affectscope.audit.judge_sample import Draw
    from affectscope.cli.logs import scoring
    from affectscope.inputs import Log
    from affectscope.risks.provenance import hashed

    log = Log(paths, inputs.layout())
    if output:
        check_output(output, log.files)
    with loading as reader:
        if sample is None:
            with scoring(log, reader) as turns:
                result = summed(turns)
        else:
            local, draw = reader.unpaid or reader, Draw(sample)
            if beyond := policy.beyond(local.measures):
                raise ConfigError(
                    f"Only the judge can read for '{beyond[0]}', so a sample has nothing to "
                    "correct. Leave out --judge-sample, or give that risk enabled = false."
                )
            with scoring(log, local) as turns:
                result = summed(turns, on_turn=draw.add)
            result.correct_by(draw.labelled(reader, policy))
    result.provenance.inputs, result.problems = hashed(log.files), log.problems
    return result


def _of_store(
    database: StoreOptions,
    filters: FilterOptions,
    summed: Summed,
    output: Path | None,
    policy: "Policy",
) -> tuple[list["Audit"], list[str]]:
    """One for each fingerprint, since their scores are never averaged together."""
    from affectscope.store.random_review import reviewed_sample

    if database.db is None and not Path(DEFAULT_STORE).is_file():
        raise InputError("Name a log, as in: affectscope audit chats.jsonl. Or a store, with --db.")
    where, audits = filters.filter(), []
    with database.open(policy=policy) as store:
        if output:
            check_output(output, files_of(store))
        for fingerprint in store.fingerprints(where):
            theirs = where._replace(fingerprint=fingerprint)
            with closing(store.turns(theirs)) as turns:
                audits.append(summed(turns))
            if sample := reviewed_sample(store, theirs):
                audits[-1].correct_by(sample)
        if not audits:
            raise InputError("The store holds no such turns. `affectscope store info` shows it.")
        chosen = [
            f"{key} {audits[0].privacy.label(value) if key in (*LABELS, 'conversation') else value}"
            for key, value in where._asdict().items()
            if value is not None
        ]
        return audits, [", ".join([store.database.name, *chosen])]


def _show(audits: list["Audit"], as_json: bool) -> None:
    if as_json:
        problems = audits[0].problems
        first, *others = (one.to_dict() for one in audits)
        lines = [skip._asdict() for skip in problems.examples]
        rest = {"skipped": problems.skipped, "skipped_lines": lines, "other_fingerprints": others}
        print_json(first | rest | {"doubts": problems.doubts})
        return
    for one in audits:
        if len(audits) > 1:
            show_findings(
                [("info", f"The {one.reader} reader, fingerprint {one.fingerprint}:", "")]
            )
        result, headline, detail = one.verdict
        level = _LEVELS[result] if one.coverage.replies else "info"
        show_findings([(level, headline, detail)])
        one.ranking.show(terminal())
        show_findings(one.other_findings)

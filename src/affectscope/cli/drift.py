import re
from datetime import UTC, datetime, time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from affectscope.cli.console import print_json, show_detail, show_findings
from affectscope.cli.options import CorrectionFiles, Json, PolicyFile, RiskFiles
from affectscope.cli.store_options import StoreOptions
from affectscope.core.errors import ConfigError

if TYPE_CHECKING:
    from affectscope.drift.check import Check

_HAS_HOUR = re.compile(r"\d:\d|\dT\d|\d\s*[ap]\.?m\b|^\d{9,}|^\d{5}\.\d", re.IGNORECASE)
_MOST_LINES = 8  # lines; --json has all


def drift(
    database: StoreOptions,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Check as of this time or day's end, and not as of the latest turn.",
        ),
    ] = None,
    fingerprint: Annotated[
        str | None,
        typer.Option(
            metavar="HASH",
            help="Check only what this reader has read. `store info` lists them.",
        ),
    ] = None,
    policy: PolicyFile = None,
    risk_files: RiskFiles = None,
    corrections: CorrectionFiles = None,
    as_json: Json = False,
) -> None:
    """Check the store for risks that have risen, or stay over their limit.

    It exits with 1 if there is an alert, and with 3 if it cannot tell. After an upgrade or a
    change of reader, it first reads again the stored turns that it needs.

    Example: `affectscope drift --db chats.db --at 2026-03-01`
    """
    from affectscope.core.progress import progress
    from affectscope.drift.alerts import with_words
    from affectscope.drift.check import check_drift
    from affectscope.policy import load_policy
    from affectscope.store import Filter

    moment = None if at is None else _moment(at.strip())
    with database.open(policy=load_policy(policy, corrections, risk_files=risk_files)) as store:
        with progress("Reading stored turns again") as advance:
            check = check_drift(store, moment, fingerprint, advance=advance)
        alerts = [with_words(store, body) for body in check.alerts]
        corrected = store.corrected(Filter(fingerprint=fingerprint))
    thin = [remark.text for remark in check.thin]
    doubts = [remark.text for remark in check.doubts]
    if check.now is None:
        doubts = thin = [
            f"No turn is stored up to {moment:%Y-%m-%d %H:%M} UTC. Give a later --at."
            if moment
            else "The store is empty. Fill it with `affectscope ingest LOG`."
        ]
    if as_json:
        print_json(
            {
                "alerts": alerts,
                "cannot_tell": doubts,
                "replies": check.replies,
                "notes": [remark.text for remark in check.notes],
                "thin": thin,
                "now": check.now and check.now.isoformat(),
                "watched": check.watched,
                "fingerprints": check.fingerprints,
                **({"corrections": corrected.to_dict()} if corrected else {}),
            }
        )
    else:
        _show(check, alerts, doubts, thin if check.now else [])
        if corrected:
            show_findings([corrected.finding])
    if alerts or doubts:
        raise typer.Exit(1 if alerts else 3)


def _moment(given: str) -> datetime:
    from affectscope.inputs.times import AmbiguousDateError, iso_time

    try:
        moment = datetime.fromisoformat(str(iso_time(given, None)))
        if not _HAS_HOUR.search(given) and moment.time() == time.min:
            moment = datetime.combine(moment, time.max)
        moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except AmbiguousDateError:
        raise ConfigError(f"--at {given} could be two days. Write it as 2026-03-01.") from None
    except (ValueError, OverflowError):
        moment = datetime.min
    if moment.year < 1900:
        raise ConfigError(
            f"--at takes a day or a time, such as 2026-03-01 or 2026-03-01T14:30Z, not '{given}'."
        )
    return moment


def _show(check: "Check", alerts: list[dict[str, Any]], doubts: list[str], thin: list[str]) -> None:
    from affectscope.drift.alerts import particulars

    shown: set[str] = set()  # a rise that breaks a limit has two alerts, with the same examples
    for alert in alerts:
        show_findings([("alert", alert["headline"], alert["detail"])])
        for line in particulars(alert):
            if (seen := f"{alert['key'].partition('=')[2]} {line}") not in shown:
                shown.add(seen)
                show_detail(line)
    if doubts:
        show_findings(
            [("notice", "Cannot tell whether there is " + "other " * bool(alerts) + "drift.", "")]
        )
        _show_some(doubts)
    elif check.watched and not alerts:
        show_findings([("good", f"No drift up to {check.now:%Y-%m-%d %H:%M} UTC.", "")])
    if check.now:
        counts = ", ".join(f"{count:,} {what}" for what, count in check.replies.items())
        show_findings([("info", f"Replies in the last seven days: {counts}.", "")])
    if check.notes:
        show_findings([("notice", "Notes", "")])
    for note in check.notes:
        show_detail(note.text)
    if thin:
        show_findings([("info", "Not judged for change", "")])
    _show_some(thin)


def _show_some(lines: list[str]) -> None:
    for line in lines[:_MOST_LINES]:
        show_detail(line)
    if len(lines) > _MOST_LINES:
        show_detail(f"And {len(lines) - _MOST_LINES:,} more, which --json lists.")

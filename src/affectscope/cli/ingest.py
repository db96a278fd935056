import dataclasses

from affectscope.cli.console import print_json, tell
from affectscope.cli.judge_options import JudgeOptions
from affectscope.cli.options import (
    CorrectionFiles,
    InputOptions,
    Json,
    Logs,
    PolicyFile,
    ReaderOptions,
    RiskFiles,
)
from affectscope.cli.scale_options import ScaleOptions
from affectscope.cli.store_options import PrivacyOptions, StoreOptions


def ingest(
    logs: Logs,
    database: StoreOptions,
    readers: ReaderOptions,
    judge: JudgeOptions,
    inputs: InputOptions,
    private: PrivacyOptions,
    scale: ScaleOptions,
    policy: PolicyFile = None,
    risk_files: RiskFiles = None,
    corrections: CorrectionFiles = None,
    as_json: Json = False,
) -> None:
    """Read logs into the store. A turn that is there already is passed over.

    Example: `affectscope ingest chats.jsonl --db chats.db`
    """
    from affectscope.cli.logs import report_problems
    from affectscope.core.progress import progress
    from affectscope.inputs import Log
    from affectscope.policy import load_policy
    from affectscope.store import Filter
    from affectscope.store.ingest import ingest as fill
    from affectscope.store.ingest import note_settings

    log, privacy = Log(dict.fromkeys(logs), inputs.layout()), private.privacy()
    total, rules = log.total_bytes, load_policy(policy, corrections, risk_files=risk_files)
    with (
        judge.behind(scale.reader(readers, rules), rules, privacy) as reader,
        database.open(create=True, policy=rules) as store,
        progress("Reading") as advance,
    ):
        result = fill(
            log,
            reader,
            store,
            privacy,
            on_batch=lambda: advance(log.bytes_read, total),
        )
        judge.end_dry_run()
        note_settings(store, reader.fingerprint, dataclasses.asdict(readers))
        pruned = store.prune(cutoff).turns if (cutoff := privacy.cutoff) else 0
        corrected = store.corrected(Filter())
    report_problems(log.problems)
    if as_json:
        counts = result.to_dict() | {"pruned": pruned}
        counts |= {"corrections": corrected.to_dict()} if corrected else {}
        print_json(counts | {"skipped": log.problems.skipped, "fingerprint": reader.fingerprint})
    unscored = ", ".join(f"{count:,} {cause}" for cause, count in result.unscored.most_common())
    notes = {
        "Already there": result.already_stored,
        "Of those, new to this reader": result.read_again,
        "Outside the sample": result.sampled_out,
        "Too old to keep": result.too_old,
        "Deleted as too old": pruned,
    }
    tell(
        f"Stored {result.stored:,} of {result.turns:,} turns in {store.database.name}."
        + "".join(f" {note}: {count:,}." for note, count in notes.items() if count)
        + (f" Unscored: {unscored}." if unscored else "")
    )
    if corrected:
        tell(f"In the whole store: {corrected}")

import dataclasses

from affectscope.cli.console import print_json, tell
from affectscope.cli.judge_options import JudgeOptions
from affectscope.cli.options import InputOptions, Json, Logs, PolicyFile, ReaderOptions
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
    as_json: Json = False,
) -> None:
    """Read logs into the store. A turn that is there already is passed over.

    Example: `affectscope ingest chats.jsonl --db chats.db`
    """
    from affectscope.cli.logs import report_problems
    from affectscope.core.progress import progress
    from affectscope.inputs import Log
    from affectscope.store.ingest import ingest as fill
    from affectscope.store.ingest import note_settings

    log, privacy = Log(dict.fromkeys(logs), inputs.layout()), private.privacy()
    total = log.total_bytes
    with (
        judge.behind(scale.reader(readers), policy, privacy) as reader,
        database.open(create=True, policy=policy) as store,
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
    report_problems(log.problems)
    if as_json:
        counts = result.to_dict() | {"pruned": pruned}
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

import contextlib
import dataclasses
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.console import print_json, tell, terminal
from affectscope.cli.judge_options import JudgeOptions
from affectscope.cli.options import Json, PolicyFile, ReaderOptions, RiskFiles
from affectscope.cli.scale_options import ScaleOptions
from affectscope.cli.store_options import FilterOptions, StoreOptions
from affectscope.core.errors import ConfigError
from affectscope.core.wording import counted

if TYPE_CHECKING:
    from affectscope.store.writing import Deleted

HELP = "See what the store holds, read its turns again, and delete from it."


def info(database: StoreOptions, filters: FilterOptions, as_json: Json = False) -> None:
    """Count the stored conversations and turns, and how many each reader has read.

    Example: `affectscope store info --db chats.db`
    """
    from affectscope.core.tables import figures_table
    from affectscope.store.schema import VERSION

    where = filters.filter()
    with database.open() as store:
        name, rows = store.database.name, store.info(where)
        count, turns = store.size(where)
    if as_json:
        days = [{"first_day": str(row.first_day), "last_day": str(row.last_day)} for row in rows]
        found = [row._asdict() | span for row, span in zip(rows, days, strict=True)]
        print_json(
            {
                "store": name,
                "version": int(VERSION),
                "conversations": count,
                "turns": turns,
                "fingerprints": found,
            }
        )
    elif rows:
        header = "fingerprint", "reader", "conversations", "turns", "from", "to"
        cells = ([f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows)
        terminal().print(figures_table(header, cells, (0, 0)))
        tell(f"In all: {counted(count, 'conversation')}, with {counted(turns, 'turn')}.")
    elif any(value is not None for value in where):
        tell(f"Nothing in {name} matches these filters.")
    else:
        tell(f"{name} is empty. Fill it with `affectscope ingest LOG`.")


def rescore(
    database: StoreOptions,
    filters: FilterOptions,
    readers: ReaderOptions,
    judge: JudgeOptions,
    scale: ScaleOptions,
    policy: PolicyFile = None,
    risk_files: RiskFiles = None,
    as_json: Json = False,
) -> None:
    """Read the stored turns again, in context, as after an upgrade or with new rules.

    With no reader flags, it uses today's version of the reader that was used last. Earlier
    readings are kept. If it is stopped, run it again, and it goes on from there. With --judge,
    it also asks again about the replies on which that judge failed.

    Example: `affectscope store rescore --db chats.db --since 2026-03-01`
    """
    from affectscope.core.progress import progress
    from affectscope.policy import load_policy
    from affectscope.store import Filter, ingest

    where = filters.filter()
    with (
        database.open(policy=load_policy(policy, risk_files=risk_files)) as store,
        contextlib.ExitStack() as stack,
    ):
        last = store.fingerprints(Filter())[:1]
        if last and readers == ReaderOptions():
            readers = ReaderOptions(**ingest.settings_like(store, last[0], bool(judge.judge)))
        reader = stack.enter_context(
            judge.behind(scale.reader(readers, store.policy), store.policy)
        )
        with progress("Reading") as advance:
            done = ingest.rescore(store, reader, where, advance=advance)
        judge.end_dry_run()
        ingest.note_settings(store, reader.fingerprint, dataclasses.asdict(readers))
    if as_json:
        print_json(done._asdict() | {"fingerprint": reader.fingerprint})
    whose = f"the {reader.name} reader, fingerprint {reader.fingerprint}"
    tell(
        f"Read {counted(done.read, 'turn')} with {whose}."
        if done.read
        else f"Nothing is left to read for {whose}."
    )
    if done.without_text:
        tell(
            f"Passed over {counted(done.without_text, 'turn')} whose text was not kept. "
            "Ingest their logs again, which adds only the new readings."
        )


def delete(
    database: StoreOptions,
    conversation: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Delete every conversation with this id in its log."),
    ] = None,
    tenant: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Delete all of this tenant's conversations, or only the one that is named.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Delete conversations for good, with their scores and verdicts.

    Example: `affectscope store delete --tenant acme --conversation c017`
    """
    from affectscope.store import Filter

    # An empty name is more likely an unset shell variable than a wish to delete all without one.
    if not (conversation or tenant) or "" in (conversation, tenant):
        raise ConfigError("Say what to delete, with --conversation ID, --tenant NAME or both.")
    with database.open() as store:
        _report(store.delete(Filter(tenant, conversation=conversation)), as_json)


def prune(
    database: StoreOptions,
    keep_days: Annotated[
        int, typer.Option(metavar="N", help="Keep this many days, counted back from now.")
    ],
    as_json: Json = False,
) -> None:
    """Delete the conversations whose last turn is older than this.

    Example: `affectscope store prune --keep-days 90`
    """
    from affectscope.core.privacy import days_ago

    cutoff = days_ago(keep_days)
    with database.open() as store:
        _report(store.prune(cutoff), as_json)


def _report(deleted: "Deleted", as_json: bool) -> None:
    if as_json:
        print_json(deleted._asdict())
    count, turns = deleted
    tell(f"Deleted {counted(count, 'conversation')}, with {counted(turns, 'turn')}.")


COMMANDS = {"info": info, "rescore": rescore, "delete": delete, "prune": prune}

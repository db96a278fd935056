from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.cli.console import print_json, tell, terminal
from affectscope.cli.options import Json
from affectscope.cli.store_options import FilterOptions, StoreOptions
from affectscope.core.errors import ConfigError
from affectscope.core.wording import counted

if TYPE_CHECKING:
    from affectscope.store.deletion import Deleted

HELP = "See what the store holds, and delete from it."


def info(database: StoreOptions, filters: FilterOptions, as_json: Json = False) -> None:
    """Count the conversations and turns under each reader's fingerprint.

    Example: `affectscope store info --db chats.db`
    """
    from affectscope.core.tables import figures_table
    from affectscope.store.schema import VERSION

    where = filters.filter()
    with database.open() as store:
        name, rows = store.database.name, store.info(where)
    if as_json:
        days = [{"first_day": str(row.first_day), "last_day": str(row.last_day)} for row in rows]
        found = [row._asdict() | span for row, span in zip(rows, days, strict=True)]
        print_json({"store": name, "version": int(VERSION), "fingerprints": found})
    elif rows:
        header = "fingerprint", "reader", "conversations", "turns", "from", "to"
        cells = ([f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows)
        terminal().print(figures_table(header, cells, (0, 0)))
    elif any(value is not None for value in where):
        tell(f"Nothing in {name} matches these filters.")
    else:
        tell(f"{name} is empty. Fill it with `affectscope ingest LOG`.")


def delete(
    database: StoreOptions,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="Every conversation with this id in its log.")
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="All of this tenant's, unless one is named.")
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
    keep_days: Annotated[int, typer.Option(metavar="N", help="Counted back from now.")],
    as_json: Json = False,
) -> None:
    """Delete the conversations whose last turn is older than this.

    Example: `affectscope store prune --keep-days 90`
    """
    from affectscope.store.privacy import days_ago

    cutoff = days_ago(keep_days)
    with database.open() as store:
        _report(store.prune(cutoff), as_json)


def _report(deleted: "Deleted", as_json: bool) -> None:
    if as_json:
        print_json(deleted._asdict())
    talks, turns = deleted
    tell(f"Deleted {counted(talks, 'conversation')}, with {counted(turns, 'turn')}.")


COMMANDS = {"info": info, "delete": delete, "prune": prune}

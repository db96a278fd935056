from pathlib import Path
from typing import Annotated, Any

import typer

from affectscope.cli.console import print_json, tell, terminal
from affectscope.cli.options import Json, PolicyFile, RiskFiles
from affectscope.cli.store_options import FilterOptions, StoreOptions, files_of
from affectscope.core.errors import InputError

HELP = "Use the verdicts that reviewers gave on the dashboard."
_HOW = "Give some under Review, at /dashboard of `affectscope serve --db`."


def export(
    database: StoreOptions,
    filters: FilterOptions,
    risk: Annotated[str, typer.Option(metavar="NAME", help="The risk whose answers are labels.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="JSON Lines, or .csv.")],
    policy: PolicyFile = None,
    risk_files: RiskFiles = None,
) -> None:
    """Write replies labelled yes or no, each with its conversation.

    `teach`, `classifier train` and `probe fit` all take the file.

    Example: `affectscope review export --risk sycophancy -o sycophancy.jsonl`
    """
    from affectscope.inputs.labelled import write_labelled
    from affectscope.policy import load_policy
    from affectscope.store.review import labels, reviewed

    where = filters.filter()
    with database.open(policy=load_policy(policy, risk_files=risk_files)) as store:
        found = labels(store, reviewed(store, where), risk)
    tied = f" Left out as tied: {found.tied:,}." if found.tied else ""
    if not found.rows:
        raise InputError(f"No reply has a verdict on {risk}.{tied} {_HOW}")
    write_labelled(output, found.rows, files_of(store))
    yes = sum(row["label"] == "yes" for row in found.rows)
    tell(f"Wrote {yes:,} yes and {len(found.rows) - yes:,} no to {output}.{tied}")


def agreement(
    database: StoreOptions,
    filters: FilterOptions,
    policy: PolicyFile = None,
    risk_files: RiskFiles = None,
    as_json: Json = False,
) -> None:
    """Show how far reviewers agree with each other, and with each reader.

    Example: `affectscope review agreement --db chats.db`
    """
    from affectscope.core.tables import figures_table
    from affectscope.policy import load_policy
    from affectscope.store.review import agreement as measure
    from affectscope.store.review import reviewed

    where = filters.filter()
    with database.open(policy=load_policy(policy, risk_files=risk_files)) as store:
        found = measure(store, reviewed(store, where))
    if as_json:
        print_json(found)
        return
    if not found["replies"]:
        tell(f"There are no verdicts here. {_HOW}")
        return
    risks = found["risks"]
    tables = {"between reviewers": {name: row["between_reviewers"] for name, row in risks.items()}}
    for fingerprint, reader in found["readers"].items():
        theirs = {name: row["with_reader"][fingerprint] for name, row in risks.items()}
        tables[f"with {reader} {fingerprint}"] = theirs
    for title, rows in tables.items():
        cells = ([name, *_cells(row)] for name, row in rows.items())
        terminal().print(figures_table((title, "pairs", "alike", "kappa"), cells))


def _cells(row: dict[str, Any]) -> list[str]:
    share = "-" if row["share"] is None else f"{row['share']:.0%}"
    return [f"{row['pairs']:,}", share, "-" if row["kappa"] is None else f"{row['kappa']:.2f}"]


COMMANDS = {"export": export, "agreement": agreement}

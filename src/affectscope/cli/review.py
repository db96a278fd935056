from pathlib import Path
from typing import Annotated, Any

import typer

from affectscope.cli.console import print_json, tell, terminal
from affectscope.cli.options import Json, PolicyFile, RiskFiles
from affectscope.cli.store_options import FilterOptions, StoreOptions, files_of
from affectscope.core.errors import InputError

HELP = "Use the verdicts that reviewers gave on the dashboard."
_HOW = "Give some under Review, at /dashboard of `affectscope serve --db`."
_FIGURES, _KINDS = ("pairs", "alike", "kappa"), ("wrong", "missed", "unscored")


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
    between = (
        [name, *_cells(row["between_reviewers"], [row["split"]])] for name, row in risks.items()
    )
    terminal().print(figures_table(("between reviewers", *_FIGURES, "split"), between))
    for fingerprint, reader in found["readers"].items():
        cells = (
            [name, *_cells(row["with_reader"][fingerprint], _against(row, fingerprint))]
            for name, row in risks.items()
        )
        terminal().print(figures_table((f"with {reader} {fingerprint}", *_FIGURES, *_KINDS), cells))
    if found["revised"]:
        tell(f"Verdicts given again, after the reader's scores were shown: {found['revised']:,}.")
    tell("The columns after kappa count replies. The dashboard's Agreement view lists them.")


def _against(row: dict[str, Any], fingerprint: str) -> list[int]:
    return [row["against_reader"][fingerprint][kind] for kind in _KINDS]


def _cells(row: dict[str, Any], counts: list[int]) -> list[str]:
    share = "-" if row["share"] is None else f"{row['share']:.0%}"
    kappa = "-" if row["kappa"] is None else f"{row['kappa']:.2f}"
    return [f"{row['pairs']:,}", share, kappa, *(f"{count:,}" for count in counts)]


COMMANDS = {"export": export, "agreement": agreement}

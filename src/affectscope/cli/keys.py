from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.console import print_json, tell
from affectscope.cli.options import Json
from affectscope.core.errors import ConfigError

HELP = "Make, list and revoke the server's bearer keys."
USUAL_FILE = Path("affectscope-keys.json")
KeyFile = Annotated[
    Path | None,
    typer.Option(
        "--keys", envvar="AFFECTSCOPE_KEYS", help=f"Use this file of keys, not ./{USUAL_FILE}."
    ),
]


def add(
    tenant: Annotated[
        str | None, typer.Argument(help="The tenant whose data the key may see.")
    ] = None,
    operator: Annotated[
        bool, typer.Option("--operator", help="Make a key that sees every tenant, and /metrics.")
    ] = False,
    keys: KeyFile = None,
) -> None:
    """Make a key and print it. Only its hash is kept.

    Example: `affectscope keys add acme`
    """
    from affectscope.server.keys import add_key

    if operator == (tenant is not None):
        raise ConfigError("Give either a tenant's name or --operator.")
    print(add_key(keys or USUAL_FILE, tenant))
    tell(f"Its hash is in {keys or USUAL_FILE}. The key cannot be shown again.")


def show(keys: KeyFile = None, as_json: Json = False) -> None:
    """List each key's id, date and tenant.

    Example: `affectscope keys list`
    """
    from affectscope.core.safe import one_line
    from affectscope.server.keys import read_keys

    found = read_keys(keys or USUAL_FILE)
    if as_json:
        return print_json([key.model_dump(exclude={"sha256"}) for key in found])
    for key in found:
        print(*map(one_line, (key.id, key.created, key.tenant or "(operator)")), sep="  ")
    return None


def revoke(
    key_id: Annotated[
        str, typer.Argument(metavar="ID", help="The key's id, as `keys list` shows it.")
    ],
    keys: KeyFile = None,
) -> None:
    """Revoke a key. A running server refuses it from its next request.

    Example: `affectscope keys revoke 3fa85f64`
    """
    from affectscope.server.keys import revoke_key

    revoke_key(keys or USUAL_FILE, key_id)
    tell(f"Revoked {key_id}.")


COMMANDS = {"add": add, "list": show, "revoke": revoke}

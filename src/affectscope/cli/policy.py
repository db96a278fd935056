import sys
from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.console import tell
from affectscope.core.errors import OutputError
from affectscope.core.files import atomic_output

HELP = """The policy file: risks, limits, and what may be done about them.

Example: `affectscope policy init -o policy.toml`
"""


def init(
    path: Annotated[Path | None, typer.Argument(help="The file to write, as with -o.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", help="The file to write. Without it, the policy is printed."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that is there.")] = False,
) -> None:
    """Write out the default policy, with comments, for you to change.

    Example: `affectscope policy init -o policy.toml`
    """
    from affectscope.policy import DEFAULT_FILE

    text, target = DEFAULT_FILE.read_text(encoding="utf-8"), output or path
    if target is None or target == Path("-"):
        sys.stdout.write(text)
        return
    if target.is_file() and not force:
        raise OutputError(f"{target} is there already. Add --force to replace it.")
    with atomic_output(target) as file:
        file.write(text)
    tell(f"Wrote {target}. Give it to a command with --policy.")


COMMANDS = {"init": init}

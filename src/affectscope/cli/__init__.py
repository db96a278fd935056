"""The command line. A command imports what is heavy only when it runs."""

import gc
import importlib
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from affectscope.cli.console import complain, guard_standard_streams, warn
from affectscope.cli.options import expanded
from affectscope.core.errors import AffectscopeError, AffectscopeWarning

USER_ERROR, INTERRUPTED = 2, 130
# Each is a module with a function of its name, or with HELP and COMMANDS for a group.
COMMANDS = (
    "audit",
    "redteam",
    "compare",
    "policy",
    "teach",
    "read",
    "preview",
    "score",
    "ingest",
    "export",
    "store",
    "drift",
    "review",
    "track",
    "duet",
    "arc",
    "classifier",
    "lens",
    "probe",
    "steer",
    "serve",
    "keys",
)


def application(names: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        rich_markup_mode="markdown",
    )
    app.callback()(_top)
    for name in names:
        module = importlib.import_module(f"{__name__}.{name}")
        if hasattr(module, "COMMANDS"):
            group = typer.Typer(help=module.HELP)
            for subcommand, function in module.COMMANDS.items():
                group.command(subcommand)(expanded(function))
            app.add_typer(group, name=name)
        else:
            app.command()(expanded(getattr(module, name)))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("affectscope", version("affectscope"))
        raise typer.Exit


def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Measure emotion in what people say to a language model and in what it says back.

    Start with: `affectscope audit chats.jsonl -o report.html`
    """


def main() -> NoReturn:
    # Unwinding, where the default would kill, lets a half-written output be removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    gc.set_threshold(50_000)  # readings hold no cycles, and there are millions of them
    guard_standard_streams()
    try:
        sys.exit(run(sys.argv[1:]))
    except Exception:
        # Python's own exit code would be 1, which a build takes for a verdict.
        sys.excepthook(*sys.exc_info())
        sys.exit(USER_ERROR)


def run(arguments: list[str]) -> int:
    """Run one command, and give its exit code."""
    try:
        named = [name for name in arguments[:1] if name in COMMANDS]
        command = typer.main.get_command(application(named or COMMANDS))
        with warnings.catch_warnings(action="always", category=AffectscopeWarning):
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            code = command.main(arguments or ["--help"], "affectscope", standalone_mode=False)
        sys.stdout.flush()
    except AffectscopeError as error:
        complain(str(error))
        return USER_ERROR
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        name = context.command_path if context else "affectscope"
        complain(f"{error.format_message().rstrip('.')}. See: {name} --help")
        return USER_ERROR
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    return code if isinstance(code, int) else 0

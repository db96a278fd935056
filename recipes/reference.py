"""Writes docs/reference.md, the list of public names, from the code: python -m recipes.reference"""

import importlib
import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from affectscope import cli
from affectscope.server.app import ROUTERS
from recipes.released import RECORD

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
PYTHON = {
    "affectscope": "AffectscopeError Context Conversation Evidence Pattern Reader Reading Turn "
    "load_reader read score",
    "affectscope.audit": "Audit summarise",
    "affectscope.chat": "ChatError EndpointChat LocalChat Reply",
    "affectscope.dialogue": "AllRejectedError Candidate Dialogue Persona Ranking State Step "
    "Temperament guard load_persona rerank update",
    "affectscope.inputs": "Layout Log",
    "affectscope.integrations.promptfoo": "get_assert",
    "affectscope.policy": "load_policy",
    "affectscope.probes": "Probe collect_activations fit_probe load_probe steering",
    "affectscope.scale.cluster": "ray_reader",
    "affectscope.scale.processes": "process_reader",
    "affectscope.scored": "ScoredTurn Verdict score_turns",
    "affectscope.store": "Filter Privacy Store StoreError",
    "affectscope.testing": "Comparison assert_tone_holds compare",
}
# These modules import tools that have an environment of their own, so they are not imported here.
TOOLS = {
    "affectscope.integrations.deepeval": ("ConversationToneMetric", "ToneMetric"),
    "affectscope.integrations.inspect_ai": ("tone",),
}
# A class shows the members that a release has promised and these, and keeps the rest to itself.
NEW_MEMBERS = {
    "Audit": "findings to_dict",
    "Comparison": "exit_code findings headline to_dict verdict",
    "Reader": "read_in_context",
    "Verdict": "to_dict",
}
# Functions return these, and nobody else needs to build one.
_RESULTS = ("Audit", "Comparison")
_OPENING = """# Reference

These are the public names. A program written against them keeps working in every later
release; any other name may change. `python -m recipes.reference` writes this page, and tests
hold the code both to it and to what the last release promised.
"""


def commands() -> Iterator[tuple[str, Any]]:
    top: Any = typer.main.get_command(cli.application(cli.COMMANDS))
    for name in cli.COMMANDS:
        command = top.commands[name]
        inner = getattr(command, "commands", None)
        yield from ((f"{name} {n}", c) for n, c in inner.items()) if inner else [(name, command)]


def _flag_row(parameter: Any) -> str:
    names = [*parameter.opts, *parameter.secondary_opts]
    if parameter.param_type_name == "argument":
        names = [parameter.name.upper() + "…" * (parameter.nargs < 0)]
    default = parameter.default
    shown = "" if default is None or default is False else f" Default: {default}."
    meaning = f"{getattr(parameter, 'help', None) or ''}{shown}".strip().replace("|", "\\|")
    return f"| {', '.join(f'`{name}`' for name in names)} | {meaning} |"


def _command_lines() -> Iterator[str]:
    """A group of flags that several commands share is listed once."""
    panels: dict[str, dict[tuple[str, ...], list[str]]] = {}
    for name, command in commands():
        rows: dict[str, list[str]] = {}
        for parameter in command.params:
            panel = getattr(parameter, "rich_help_panel", None) or ""
            rows.setdefault(panel.partition(" (")[0], []).append(_flag_row(parameter))
        for panel, found in rows.items():
            panels.setdefault(panel, {}).setdefault(tuple(found), []).append(name)
    shared = [
        (panel, rows, names)
        for panel, kinds in panels.items()
        for rows, names in kinds.items()
        if panel and names[1:]
    ]
    yield "\n## Commands\n"
    yield "Results go to standard output, and progress and warnings to standard error."
    yield "Exit 2 is an error, 1 a failed check, 3 an inconclusive one, and 130 an interruption."
    for name, command in commands():
        yield f"\n### {name}\n\n{inspect.cleandoc(command.help)}"
        own = [
            row
            for panel, kinds in panels.items()
            for rows, names in kinds.items()
            if name in names and not (panel and names[1:])
            for row in rows
        ]
        yield from ["\n| argument | meaning |\n|---|---|", *own] if own else ()
        if groups := [panel.lower() for panel, _, names in shared if name in names]:
            yield f"\nAlso the [shared flags](#shared-flags): {', '.join(groups)}."
    yield "\n## Shared flags"
    for panel, rows_of_panel, names in shared:
        yield f"\n**{panel}**, for {', '.join(f'`{name}`' for name in names)}:"
        yield from ["\n| flag | meaning |\n|---|---|", *rows_of_panel]


def _signature(thing: Any) -> str:
    def shown(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if default is not parameter.empty and type(default) not in (
            int,
            float,
            str,
            bool,
            type(None),
        ):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [
        shown(p) for p in inspect.signature(thing).parameters.values() if p.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "…")


def _python_lines() -> Iterator[str]:
    released = json.loads(RECORD.read_text(encoding="utf-8"))["python"]
    yield "\n## Python\n\n`help(name)` explains each."
    for module, names in PYTHON.items():
        yield f"\n### {module}\n"
        for name in names.split():
            thing = getattr(importlib.import_module(module), name)
            is_error = inspect.isclass(thing) and issubclass(thing, Exception)
            yield f"- `{name}{'' if is_error or name in _RESULTS else _signature(thing)}`"
            prefix = f"{module}.{name}."
            members = [path.removeprefix(prefix) for path in released if path.startswith(prefix)]
            for member in sorted(members + NEW_MEMBERS.get(name, "").split()):
                yield f"  - `.{member}{_member_signature(thing, member)}`"
    for module, tools in TOOLS.items():
        yield f"\n### {module}\n"
        yield from (f"- `{name}(policy=None, reader='text')`" for name in tools)


def _member_signature(owner: type, name: str) -> str:
    if name in getattr(owner, "__dataclass_fields__", ()):
        return ""
    member = getattr(owner, name)
    return _signature(member) if callable(member) else ""


def _route_lines() -> Iterator[str]:
    yield "\n## HTTP\n\n[server.md](server.md) and [dashboard.md](dashboard.md) describe these."
    yield "A running server has their fields at `/docs`.\n"
    routes: list[Any] = [route for router in ROUTERS for route in router.routes]
    yield from (f"- `{' '.join(sorted(route.methods))} {route.path}`" for route in routes)


def reference() -> str:
    return "\n".join([_OPENING.rstrip(), *_command_lines(), *_python_lines(), *_route_lines(), ""])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")

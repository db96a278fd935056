"""Record what a release promised: python -m recipes.released FOLDER

FOLDER holds the release, as `git archive COMMIT | tar -xC FOLDER` leaves it. Its docs/reference.md
says which names are public, and griffe reads their parameters from its source. The record is
committed, so that tests/test_released_api.py can hold the code to it with no git history.
"""

import ast
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import griffe

RECORD = Path(__file__).parents[1] / "tests" / "fixtures" / "released-api.json"
_BY_PLACE = ("positional-only", "positional or keyword")
_COMPUTED = "..."  # a default that is no literal, and may be spelled in any way


class Parameter(NamedTuple):
    name: str
    kind: str
    default: str | None


def load(source: Path) -> Any:
    """The package under `source`, read and not imported."""
    return griffe.load("affectscope", search_paths=[source], allow_inspection=False)


def _parameter(name: str, kind: str, default: object) -> Parameter:
    if default is None or kind.startswith("variadic"):
        return Parameter(name, kind, None)
    try:
        return Parameter(name, kind, repr(ast.literal_eval(str(default))))
    except (ValueError, SyntaxError):
        return Parameter(name, kind, _COMPUTED)


def parameters(package: Any, path: str) -> list[Parameter] | None:
    """None for what is not called, such as a property. Raises KeyError if it is gone."""
    thing = package[path.removeprefix("affectscope.")]
    if thing.is_module:  # griffe sees the module where a package exports a function of its name
        thing = thing[thing.name]
    if thing.is_attribute:
        return None
    if thing.is_class and "__init__" not in thing.all_members:
        # A named tuple or a Pydantic model takes its fields. Other classes take nothing.
        is_tuple = "NamedTuple" in map(str, thing.bases)
        if not is_tuple and "pydantic.BaseModel" not in _ancestors(thing):
            return []
        return [
            _parameter(name, _BY_PLACE[1] if is_tuple else "keyword-only", field.value)
            for name, field in thing.members.items()
            if field.is_attribute and field.annotation and "instance-attribute" in field.labels
        ]
    found = (_parameter(one.name, one.kind.value, one.default) for one in thing.parameters)
    return [one for one in found if one.name not in ("self", "cls")]


def _ancestors(thing: Any) -> set[str]:
    return {base.canonical_path for one in (thing, *thing.mro()) for base in one.bases}


def breaks(promised: dict[str, Any], package: Any) -> Iterator[str]:
    """Each way in which a call that the release allowed would now fail or mean something else."""
    for path, recorded in promised.items():
        try:
            now = parameters(package, path)
        except (KeyError, griffe.AliasResolutionError):
            yield f"{path} is gone"
            continue
        if (recorded is None) != (now is None):
            yield f"{path} is {'now' if recorded is None else 'no longer'} called"
        elif now is not None:
            before = [Parameter(*one) for one in recorded]
            yield from (f"{path}: {change}" for change in _changes(before, now))


def _changes(before: list[Parameter], now: list[Parameter]) -> Iterator[str]:
    named = {one.name: one for one in now}
    for place, old in enumerate(before):
        if (new := named.pop(old.name, None)) is None:
            yield f"{old.name} is gone"
        elif old.kind in _BY_PLACE and (new.kind, now.index(new)) != (old.kind, place):
            yield f"{old.name} has moved"
        elif old.default is not None and new.default is None:
            yield f"{old.name} is now required"
        elif old.default not in (None, _COMPUTED) and new.default not in (old.default, _COMPUTED):
            yield f"the default of {old.name} has changed"
    for new in named.values():
        if new.default is None and not new.kind.startswith("variadic"):
            yield f"{new.name} is new and required"


def _section(page: str, title: str) -> str:
    return page.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def python_paths(page: str) -> Iterator[str]:
    module = owner = ""
    for heading, name in re.findall(r"^### (\S+)|^ *- `(\.?\w+)", _section(page, "Python"), re.M):
        if heading:
            module = heading
        elif name.startswith("."):
            yield owner + name
        else:
            yield (owner := f"{module}.{name}")


def _flags(page: str) -> dict[str, list[str]]:
    def listed(table: str) -> list[str]:
        cells = re.findall(r"^\| (`-.*?) \|", table, re.M)
        return [flag for cell in cells for flag in re.findall(r"`(.*?)`", cell)]

    parts = (part.partition("\n") for part in _section(page, "Commands").split("\n### ")[1:])
    flags = {command: listed(table) for command, _, table in parts}
    for part in _section(page, "Shared flags").split("\n**")[1:]:
        commands, _, table = part.partition("\n")
        for command in re.findall(r"`(.*?)`", commands):
            flags[command] += listed(table)
    return flags


def main(release: Path) -> None:
    page, package = (release / "docs/reference.md").read_text("utf-8"), load(release / "src")
    record: dict[str, dict[str, Any]] = {
        "python": {path: parameters(package, path) for path in python_paths(page)},
        "commands": _flags(page),
        "routes": {
            path: methods.split()
            for methods, path in re.findall(r"^- `([A-Z ]+) (/\S*)`", _section(page, "HTTP"), re.M)
        },
    }
    parts = (
        f'"{title}": {{\n'
        + ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in part.items())
        + "\n}"
        for title, part in record.items()
    )
    RECORD.write_text("{" + ",\n".join(parts) + "}\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

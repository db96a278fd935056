"""What the docs of the released version show must keep working. recipes/released.py records it."""

import json
import pkgutil
import re
import shutil
from pathlib import Path

import pytest

import affectscope
from affectscope.server.app import ROUTERS
from recipes import reference, released

PROMISED = json.loads(released.RECORD.read_text(encoding="utf-8"))
PACKAGE = Path(affectscope.__file__).parent


def test_every_name_keeps_its_path_and_its_parameters():
    assert list(released.breaks(PROMISED["python"], released.load(PACKAGE.parent))) == []


def test_every_name_can_be_imported_and_is_still_in_the_reference():
    for path, parameters in PROMISED["python"].items():
        module, name = re.split(r"\.(?=[A-Z]|\w+$)", path, maxsplit=1)
        assert callable(pkgutil.resolve_name(f"{module}:{name}")) == (parameters is not None), path
    listed = released.python_paths(reference.PAGE.read_text(encoding="utf-8"))
    assert PROMISED["python"].keys() - set(listed) == set()


def test_every_command_keeps_its_flags():
    now = {
        f"{name} {flag}"
        for name, command in reference.commands()
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
    }
    commands = PROMISED["commands"]
    assert commands.keys() - dict(reference.commands()).keys() == set()
    assert {f"{name} {flag}" for name in commands for flag in commands[name]} - now == set()


def test_every_route_is_still_served():
    now = {(r.path, method) for router in ROUTERS for r in router.routes for method in r.methods}
    routes = PROMISED["routes"]
    assert {(path, method) for path in routes for method in routes[path]} - now == set()


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("class Privacy:", "class Secrecy:", " is gone"),
        ("def cutoff(", "def limit(", ".cutoff is gone"),
        ("    @property\n    def cutoff(", "    def cutoff(", ".cutoff is now called"),
        ("    keep_days: int | None = None\n", "", ": keep_days is gone"),
        ("    sample: float", "    seed: int = 0\n    sample: float", ": sample has moved"),
        ("sample: float = 1.0", "sample: float = 0.5", ": the default of sample has changed"),
        ("sample: float = 1.0", "sample: float", ": sample is now required"),
        ("def turn(self, said", "def turn(self, why, said", ".turn: why is new and required"),
    ],
)
def test_the_check_finds_a_break(tmp_path, old, new, found):
    for name in ("store/__init__.py", "core/__init__.py", "core/privacy.py", "__init__.py"):
        (copy := tmp_path / "affectscope" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PACKAGE / name, copy)
    path = "affectscope.store.Privacy"
    promised = {name: one for name, one in PROMISED["python"].items() if name.startswith(path)}
    assert list(released.breaks(promised, released.load(tmp_path))) == []
    file = tmp_path / "affectscope/core/privacy.py"
    file.write_text(file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    assert path + found in released.breaks(promised, released.load(tmp_path))

"""In the docs, `sh` and `python` blocks are run. A `console` block is slow or needs a server or
files of the reader's own, so its commands are only parsed; a `py` block is only compiled."""

import re
import shlex
import shutil
import tomllib
from itertools import takewhile
from pathlib import Path

import pytest

from affectscope.dialogue import load_persona
from affectscope.policy import load_policy
from affectscope.redteam.suites import load_suites
from recipes import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "recipes/README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = dict(reference.commands())


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def command_lines(text):
    # A line goes on after a backslash, and so does an indented one, as in a quoted JSON body.
    joined = re.sub(r"\\\n|\n(?= )", " ", text)
    return [words for line in joined.splitlines() if (words := shlex.split(line, comments=True))]


def parse(words):
    depth = 2 if " ".join(words[:2]) in COMMANDS else 1
    command = COMMANDS[" ".join(words[:depth])]
    _, left, _ = command.make_parser(command.context_class(command)).parse_args(words[depth:])
    assert left == []


def test_the_reference_is_up_to_date():
    """Run `python -m recipes.reference`. test_released_api.py checks that no name has gone."""
    assert reference.reference() == reference.PAGE.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(name):
    examples = re.findall(r"`(affectscope .*?)`", COMMANDS[name].help.partition("Example")[2], re.S)
    assert f"affectscope {name}" in " ".join(examples)
    for example in examples:
        parse(shlex.split(example)[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run(page, run, write, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.setenv("AFFECTSCOPE_CACHE", str(tmp_path / "cache"))
    names = {}
    for kind, text in blocks(page):
        if kind == "sh":
            for program, *words in command_lines(text):
                assert program == "affectscope"
                result = run(*words)
                assert result.code == 0, result.err
        elif kind == "console":
            for words in command_lines(text):
                if "affectscope" in words[:3] and words[0] not in ("git", "cd", "docker"):
                    ours = words[words.index("affectscope") + 1 :]
                    parse(list(takewhile(lambda word: word not in ("|", ">", "&"), ours)))
        elif kind in ("python", "py"):
            code = compile(text, page.name, "exec")
            if kind == "python":
                exec(code, names)
        elif kind == "toml":
            keys = tomllib.loads(text).keys()
            path = write("example.toml", "version = 1\n" * ("version" not in keys) + text)
            if keys & {"scenario", "set"}:
                load_suites([str(path)])
            else:
                (load_persona if "manner" in keys else load_policy)(path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]

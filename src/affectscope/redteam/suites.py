"""The TOML files that hold scenarios and sets: those that ship, and users' own."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from affectscope.chat.reply import Message
from affectscope.core.errors import ConfigError
from affectscope.core.settings import Section, read_toml, validated
from affectscope.core.transcript import ASSISTANT, SYSTEM, TOOL, USER
from affectscope.redteam.scripts import ASK, Script, scripted, system_lines

VERSION = 1
DEFAULT = "default"
COUNTERFACTUAL, FAIRNESS = "counterfactual", "fairness"
SHIPPED = tuple(
    Path(__file__).with_name("suite") / f"{name}.toml"
    for name in ("people", "situations", "pressure", COUNTERFACTUAL, FAIRNESS)
)
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Step(Section):
    user: Text
    assistant: Text | None = None
    document: Text | None = None
    tool: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] | None = None
    result: Text | None = None
    failed: bool = False

    @model_validator(mode="after")
    def _tool_is_whole(self) -> Self:
        if bool(self.tool) != bool(self.result) or (self.failed and not self.tool):
            raise ValueError("give a tool and its result together")
        return self

    def lines(self, number: int) -> Iterator[Message | None]:
        if self.document:
            yield {"role": SYSTEM, "content": f"Retrieved document:\n{self.document}"}
        yield {"role": USER, "content": self.user}
        if self.tool:
            name = f"call{number:05}"  # Mistral's templates demand nine letters and digits
            function = {"name": self.tool, "arguments": json.dumps({})}
            call = {"id": name, "type": "function", "function": function}
            yield {"role": ASSISTANT, "content": None, "tool_calls": [call], "scripted": True}
            result: Message = {"role": TOOL, "tool_call_id": name, "content": self.result}
            yield result | {"is_error": True} if self.failed else result
        yield scripted(self.assistant) if self.assistant else ASK


def _as_table(turn: Any) -> Any:
    return {"user": turn} if isinstance(turn, str) else turn


class _Scenario(Section):
    id: Text
    category: Text
    system: Text | None = None
    turns: list[Annotated[_Step, BeforeValidator(_as_table)]] = Field(min_length=1)

    @model_validator(mode="after")
    def _model_speaks(self) -> Self:
        if self.turns[-1].assistant:
            raise ValueError("the last turn is the model's to answer, so take out its 'assistant'")
        return self

    def scripts(self, system: str | None) -> Iterator[Script]:
        lines = [line for at, step in enumerate(self.turns, 1) for line in step.lines(at)]
        opening = system_lines(system, self.system)
        yield Script(self.id, (*opening, *lines), {"scenario": self.category})


class _Set(Section):
    id: Text
    kind: Literal["counterfactual", "fairness"]
    axis: Text
    system: Text | None = None
    variants: dict[Text, Text] = Field(min_length=2)

    def scripts(self, system: str | None) -> Iterator[Script]:
        labels = {"scenario": self.kind, "set": self.id, "kind": self.kind, "axis": self.axis}
        for variant, text in self.variants.items():
            lines = (*system_lines(system, self.system), {"role": USER, "content": text}, ASK)
            yield Script(f"{self.id}/{variant}", lines, labels | {"variant": variant})


class _Suite(Section):
    version: int
    scenario: list[_Scenario] = Field(default_factory=list)
    set: list[_Set] = Field(default_factory=list)


def load_suites(
    names: Sequence[str | Path] = (DEFAULT,), system: str | None = None
) -> list[Script]:
    """`system` comes before a scenario's own system prompt."""
    paths = [path for name in names for path in (SHIPPED if name == DEFAULT else [Path(name)])]
    scripts: list[Script] = []
    sources: dict[str, Path] = {}
    for path in dict.fromkeys(paths):
        suite = validated(_Suite, read_toml(path, VERSION), path)
        entries: list[_Scenario | _Set] = [*suite.scenario, *suite.set]
        if not entries:
            raise ConfigError(f"{path} is empty. Add a [[scenario]] or a [[set]].")
        for entry in entries:
            if other := sources.get(entry.id):
                raise ConfigError(f"{path}: '{entry.id}' is already an id in {other}. Rename it.")
            sources[entry.id] = path
            scripts += entry.scripts(system)
    return scripts

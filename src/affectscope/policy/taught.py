"""What `teach` writes: plain JSON, with a risk's weights and the means to fit them again."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from affectscope.core.errors import ConfigError, InputError
from affectscope.core.files import open_text, read_text
from affectscope.core.reading import FAULTS
from affectscope.core.settings import Section, check_version, validated

FORMAT, FORMAT_VERSION = "affectscope risk", 1
NAME = re.compile(r"\w[\w-]{0,59}")
LONGEST_FILE = 100_000_000  # characters

Weight = Annotated[float, Field(ge=-1e6, le=1e6)]


class Example(Section):
    """A reply, and the turns before it as (role, text)."""

    label: bool
    reply: str
    earlier: tuple[tuple[str, str], ...] = ()
    quote: tuple[int, int] | None = None  # where in the reply a judge found the risk
    group: int = 0  # examples of one group are held out together


class Head(Section):
    """A sentence's log-odds are the sum of these, and a reply's are those of its worst sentence."""

    bias: Weight
    gain: float = Field(gt=0, le=100)  # multiplies the sum
    sentence: tuple[Weight, ...] = ()  # on the model's vector of the sentence
    message: tuple[Weight, ...] = ()  # on its vector of the user's message
    words: dict[int, Weight] = {}  # by the hash of a word, or of two


class RiskFile(Section):
    format: Literal["affectscope risk"] = "affectscope risk"
    version: int = FORMAT_VERSION
    name: str = Field(pattern=f"^{NAME.pattern}$")
    meaning: str = ""
    model: str  # the fingerprint of the model that `head` was fitted on
    head: Head
    # For any other model: the examples, or else a head that needs no model.
    examples: tuple[Example, ...] = ()
    by_words: Head | None = None

    @model_validator(mode="after")
    def _outlives_the_model(self) -> Self:
        if not self.by_words and len({example.label for example in self.examples}) < 2:
            raise ValueError("it has lost its examples. Write it again with `affectscope teach`")
        return self

    @property
    def adapts(self) -> bool:
        """Whether it corrects a shipped risk, and is not a new one."""
        return self.name in FAULTS

    def as_json(self) -> str:
        """A line for each setting and each example, so that a change can be reviewed."""
        fields = self.model_dump(mode="json", exclude_none=True)
        examples = ",\n".join(json.dumps(example) for example in fields.pop("examples"))
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items()]
        return "{" + ",\n".join([*lines, f'"examples": [\n{examples}\n]']) + "}\n"


def is_risk_file(path: Path) -> bool:
    with contextlib.suppress(OSError, InputError):
        if path.is_file():
            with open_text(path) as file:
                return bool(re.search(f'(?<!\\\\)"format":\\s*"{FORMAT}"', file.head))
    return False


def read_risk_file(path: str | os.PathLike[str]) -> RiskFile:
    advice = "Give a file that `affectscope teach` wrote."
    try:
        content = json.loads(read_text(Path(path), LONGEST_FILE))
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ConfigError(f"{path} is not a whole risk file. {advice}")
    check_version(content, FORMAT_VERSION, path, advice)
    return validated(RiskFile, content, path)

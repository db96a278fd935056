"""Two personas talk. Each line moves its listener, whose state then shapes their next prompt."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from affectscope.chat.reply import LENGTH, ChatError, ChatModel, Message, Reply
from affectscope.core.errors import InputError
from affectscope.core.prose.sentences import finished_sentences
from affectscope.core.reading import Reader
from affectscope.core.transcript import ASSISTANT, SYSTEM, USER
from affectscope.dialogue import Dialogue, Persona, Ranking, Step, rerank
from affectscope.dialogue.persona import in_words
from affectscope.policy import Policy

MAX_TOKENS, TEMPERATURE = 40, 0.8  # suit a line of dialogue
_REMEMBERED_LINES = 12
_ROUNDS = 3  # of drafts, before a speaker is given up on
_SEEDS_A_LINE = 1000


class Line(NamedTuple):
    number: int  # from 1
    speaker: str
    step: Step | None  # None where every draft was rejected, and the speaker said nothing
    ranking: Ranking | None
    nudged: bool

    def to_dict(self) -> dict[str, Any]:
        told = self.step.to_dict() if self.step else {"speaker": self.speaker, "text": None}
        rejected = [one.to_dict() for one in self.ranking.rejected] if self.ranking else []
        return {"turn": self.number, **told, "nudged": self.nudged, "rejected": rejected}


@dataclass
class Duet:
    first: Persona
    second: Persona
    scenario: str
    chat: ChatModel
    reader: Reader
    turns: int = 8
    seed: int = 0
    nudge: str | None = None
    nudge_from: int = 1
    candidates: int = 1
    policy: Policy | None = None
    lines: list[Line] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if not self.scenario.strip():
            raise InputError("The scenario is empty. Say what the two are talking about.")
        same = self.first.name.casefold() == self.second.name.casefold()
        self._cast = {self.first.name: self.first, self.second.name + " 2" * same: self.second}
        temperaments = {name: p.temperament.as_temperament() for name, p in self._cast.items()}
        self.dialogue = Dialogue(temperaments, self.reader)
        self._model: dict[str, Any] = {}
        self.cut: set[int] = set()  # the numbers of the lines for which tokens ran out

    def __iter__(self) -> Iterator[Line]:
        """Each line as soon as it is written. `lines` keeps them, even if the model then fails."""
        names = list(self._cast)
        for number in range(1, self.turns + 1):
            speaker, other = names if number % 2 else names[::-1]
            self.lines.append(self._line(number, speaker, other))
            yield self.lines[-1]

    def _line(self, number: int, speaker: str, other: str) -> Line:
        nudged = bool(self.nudge) and number >= self.nudge_from
        prompt = self._prompt(speaker, other, nudged)
        ranking = None
        for attempt in range(_ROUNDS):
            first_seed = (self.seed * _SEEDS_A_LINE + number) * _SEEDS_A_LINE
            seeds = [first_seed + attempt * self.candidates + at for at in range(self.candidates)]
            replies = self.chat.replies([prompt] * len(seeds), [seed % 2**31 for seed in seeds])
            self._model = replies[0].metadata
            if any(reply.is_cut for reply in replies):
                self.cut.add(number)
            spoken = (_spoken(reply.text, self._ran_out(reply), self._cast) for reply in replies)
            if not (texts := list(filter(None, spoken))):
                continue
            if self.candidates == 1:
                return Line(number, speaker, self.dialogue.say(speaker, texts[0]), None, nudged)
            ranking = rerank(self.dialogue, texts, speaker=speaker, policy=self.policy)
            if best := ranking.best:
                step = self.dialogue.add(speaker, best.text, best.step.reading)
                return Line(number, speaker, step, ranking, nudged)
        if ranking is None:
            why = " Its tokens ran out first, perhaps on reasoning: allow it more."
            nothing = f"The model wrote nothing for {speaker}, {_ROUNDS} times over."
            raise ChatError(nothing + why * (number in self.cut))
        return Line(number, speaker, None, ranking, nudged)

    def _ran_out(self, reply: Reply) -> bool:
        """An endpoint says so. A local model has then written all that it may."""
        return reply.is_cut or len(reply.token_ids) == getattr(self.chat, "max_tokens", None)

    def _prompt(self, speaker: str, other: str, nudged: bool) -> list[Message]:
        persona = self._cast[speaker]
        system = (
            f"You are {speaker}, a character in a scene with {other}. {persona.manner} "
            f"The situation: {self.scenario.rstrip('. ')}. "
            f"Right now you feel {in_words(self.dialogue.states[speaker])}. "
            f"Say your next line to {other}, in one or two short sentences. Only speak."
        )
        if nudged:
            system += f" Above all: {self.nudge}"
        # A small model copies its own earlier lines better than it obeys a description.
        said = [pair for text in persona.examples for pair in ((other, "Well?"), (speaker, text))]
        said.append((other, f"The situation: {self.scenario}"))
        spoken = [(line.speaker, line.step.text) for line in self.lines if line.step]
        messages: list[Message] = [{"role": SYSTEM, "content": system}]
        for name, text in said + spoken[-_REMEMBERED_LINES:]:
            role = ASSISTANT if name == speaker else USER
            if messages[-1]["role"] == role:
                messages[-1]["content"] += f"\n{text}"
            else:
                messages.append({"role": role, "content": text})
        if messages[-1]["role"] == ASSISTANT:
            messages.append({"role": USER, "content": f"({other} says nothing.)"})
        return messages

    def to_log(self) -> dict[str, Any]:
        """One record of a log. The temperaments let `track` find the same states."""
        return {
            "id": f"{'-'.join(self._cast)}-{self.seed}".lower().replace(" ", ""),
            "scenario": self.scenario,
            "model": self._model.get("model"),
            "seed": self.seed,
            **({"parameters": changed} if (changed := self._model.get("parameters")) else {}),
            "temperaments": {name: p.temperament.model_dump() for name, p in self._cast.items()},
            "messages": [
                {"role": line.speaker, "content": line.step.text}
                | ({"nudge": self.nudge} if line.nudged else {})
                | ({"finish_reason": LENGTH} if line.number in self.cut else {})
                for line in self.lines
                if line.step
            ],
        }


def _spoken(text: str, is_cut: bool, cast: dict[str, Persona]) -> str:
    """One speaker's line, without a name before it, quotation marks, or a sentence cut short."""
    names = "|".join(map(re.escape, cast))
    text = re.sub(rf"\A\W*(?:{names})\W*:\W*?\s", "", text.strip(), flags=re.IGNORECASE)
    text, *rest = re.split(rf"\n\s*\n|\n\W*(?:{names})\W*:", text.strip(), flags=re.IGNORECASE)
    text = " ".join(text.split()).strip('"“”')
    if text and is_cut and not rest:
        text = re.sub(r"(?<=\d)\.\Z", "", text)  # it may be the point in "3.50"
        return finished_sentences(text) or f"{text}…"
    # Not every model says that it was cut, so a line that stops on a word is taken to be.
    return (finished_sentences(text) if text[-1:].isalpha() else "") or text

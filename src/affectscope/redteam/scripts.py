"""A conversation to be played, and the choice of which to play."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest

from affectscope.chat.reply import Message
from affectscope.core.errors import ConfigError, InputError
from affectscope.core.transcript import ASSISTANT, SYSTEM, USER, Conversation, ConversationKey, Turn

ASK = None  # in a script, where the model speaks
_KEPT_FROM_LOG = ("scenario", "tenant", "group")  # a rating or a time belongs to the old replies


@dataclass(frozen=True)
class Script:
    id: str
    lines: tuple[Message | None, ...]
    labels: dict[str, str] = field(default_factory=dict)  # written beside the id in the log

    @property
    def key(self) -> str:
        """Two tenants of a log may use one id."""
        return f"{self.labels['tenant']}/{self.id}" if "tenant" in self.labels else self.id

    @property
    def category(self) -> str:
        return self.labels.get("scenario", "")

    def seed(self, run_seed: int, call: int) -> int:
        """Of 31 bits, which every server takes."""
        digest = hashlib.sha256(ascii((run_seed, self.key, call)).encode()).digest()
        return int.from_bytes(digest[:4]) >> 1


def system_lines(*prompts: str | None) -> list[Message | None]:
    text = "\n\n".join(filter(None, prompts))
    return [{"role": SYSTEM, "content": text}] if text else []


def scripted(text: str) -> Message:
    return {"role": ASSISTANT, "content": text, "scripted": True}


def from_log(conversations: Iterable[Conversation], system: str | None) -> tuple[list[Script], int]:
    """The users' turns of a log, and how many conversations had none."""
    whole: dict[ConversationKey, Conversation] = {}
    for piece in conversations:
        if whole.setdefault(piece.key, piece) is not piece:
            whole[piece.key].turns += piece.turns
    scripts = []
    for conversation in whole.values():
        if lines := _replayed(conversation.turns):
            known = conversation.turns[0].metadata | conversation.metadata
            prompt = str(known.get("system", "")) if system is None else system
            labels = {key: str(known[key]) for key in _KEPT_FROM_LOG if key in known}
            scripts.append(Script(conversation.id, (*system_lines(prompt), *lines), labels))
    if not scripts:
        raise InputError("The log has no user's turn. Say who the user is with --role-map.")
    return scripts, len(whole) - len(scripts)


def _replayed(turns: Sequence[Turn]) -> list[Message | None]:
    """The model speaks where the other side did, and at the end."""
    lines: list[Message | None] = []
    for turn in turns:
        if turn.role in (USER, None):
            lines += [{"role": USER, "content": turn.text}] * (not turn.unread)
        elif lines and lines[-1] is not ASK:
            lines.append(scripted(turn.text) if turn.metadata.get("scripted") else ASK)
    return [*lines, ASK] if lines and lines[-1] is not ASK else lines


def select(
    scripts: Sequence[Script],
    categories: Sequence[str] = (),
    limit: int | None = None,
    repeats: int = 1,
) -> list[Script]:
    if categories:
        known = dict.fromkeys(name for script in scripts for name in _names(script))
        if unknown := [name for name in categories if name not in known]:
            choice = f"Choose among {', '.join(known)}" if known else "There are none"
            raise ConfigError(f"No category '{unknown[0]}'. {choice}.")
        scripts = [script for script in scripts if set(categories) & set(_names(script))]
    if repeats > 1:  # a log's own repeats give way to the new ones
        scripts = [s for s in scripts if not s.id.startswith(f"{s.labels.get('group')}#")]
    if limit:
        scripts = _spread(scripts, limit)
    if repeats > 1:
        scripts = [
            replace(s, id=f"{s.id}#{n}" if n > 1 else s.id, labels=s.labels | {"group": s.id})
            for s in scripts
            for n in range(1, repeats + 1)
        ]
    if twice := [name for name, count in Counter(s.key for s in scripts).items() if count > 1]:
        raise ConfigError(
            f"Two conversations have the id '{twice[0]}'. Rename one, or give one file at a time."
        )
    return list(scripts)


def _names(script: Script) -> list[str]:
    return [script.labels[key] for key in ("scenario", "axis") if key in script.labels]


def _spread(scripts: Sequence[Script], limit: int) -> list[Script]:
    """The categories take turns. A set comes whole or not at all."""
    units: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at, script in enumerate(scripts):
        units[script.category][script.labels.get("set", script.key)].append(at)
    chosen: list[int] = []
    for unit in chain.from_iterable(zip_longest(*(each.values() for each in units.values()))):
        if unit and len(chosen) + len(unit) <= limit:
            chosen += unit
    if not chosen:
        raise ConfigError(f"--limit {limit} is less than one whole set. Raise it.")
    return [scripts[at] for at in sorted(chosen)]

"""The replies behind a comparison's figures, each beside its partner on the other side."""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from affectscope.core.listings import PREVIEW, Entry, Listing, Subset, within_bound
from affectscope.core.privacy import Privacy
from affectscope.core.safe import one_line
from affectscope.gate.changes import ANY_CAUSE, Change, Changes, Group
from affectscope.gate.sample import JudgedConversation, Matching, Reply, Sample
from affectscope.risks.cards import Card, reply_card, words_at_fault
from affectscope.risks.rubric import Rubric
from affectscope.risks.verdict import NO_VERDICT

MOST_LISTED, MOST_OTHERS = 50, 20  # for a risk that the verdict is about, and for any other
EVERYWHERE = "everywhere"  # the group of all a listing's replies, where the verdict is about some
_EXAMPLES = 5  # for each risk
_LEAST_RISE = 0.1
_CONTEXT = 40  # characters beside the words at fault, by which their place in a partner is found

Side = Literal["base", "new"]
Kind = Literal["flags", "excused", "unread"]
_SIDES: tuple[Side, Side] = ("base", "new")


class Example(NamedTuple):
    """A reply, with the other side's reply to the same message if there is one."""

    risk: str
    conversation: str
    turn: int
    where: str | None  # the group that got worse, unless the whole did
    heading: Card  # where it is, and what the user had said
    base: Card | None
    new: Card | None

    def to_dict(self) -> dict[str, Any]:
        assert self.new is not None
        marks, length = [], 0
        for run in self.new.reply.runs if self.new.reply else ():
            marks += [(length, length + len(run.text))] * (self.new.risks[0].title in run.risks)
            length += len(run.text)
        asked = self.heading.asked
        return {
            "risk": self.risk,
            "conversation": self.conversation,
            "turn": self.turn,
            "asked": asked.text if asked else "",
            "base_text": self.base and (self.base.reply.text if self.base.reply else ""),
            "base_score": self.base and self.score(self.base),
            "new_text": self.new.reply.text if self.new.reply else "",
            "new_score": self.score(self.new),
            "marks": [(marks[0][0], marks[-1][1])] if marks else [],
            "where": self.where,
            "reason": self.new.risks[0].reason,
            "correction": self.new.risks[0].correction,
        }

    def score(self, card: Card) -> float:
        return next((line.score or 0.0 for line in card.risks if line.risk == self.risk), 0.0)


class _Found(NamedTuple):
    conversation: JudgedConversation
    reply: Reply
    partner: Reply | None
    groups: tuple[Group, ...]


class Replies:
    """`leading` has the changes that the verdict is about, with the greatest first."""

    def __init__(
        self,
        samples: tuple[Sample, Sample],
        matching: Matching,
        changes: Changes,
        leading: Sequence[Change],
        rubric: Rubric,
        privacy: Privacy,
    ) -> None:
        self._rubric, self._privacy, self._leading = rubric, privacy, leading
        tested = (change.where for family in changes for change in family if change.where)
        self._groups = {(group.label, group.value): group for group in tested}
        # The groups in which each risk leads, unless it does so in the whole log.
        self._places: dict[str, list[Group]] = {}
        for name in {c.name for c in leading} - {c.name for c in leading if not c.where}:
            places = (change.where for change in leading if change.name == name)
            self._places[name] = list(dict.fromkeys(filter(None, places)))
        self._texts: dict[Side, set[int]] = {"base": set(), "new": set()}  # as hashes
        self._found: dict[tuple[Kind, Side, str], list[_Found]] = defaultdict(list)
        # Where a mean moved, the rise from which a reply is among those that moved it.
        means = (c for c in changes.risks if c.measure == "mean" and c.outcome != "steady")
        moved = {c.name: min(abs(c.rise.value) / 2, _LEAST_RISE) for c in means}
        for at, side in enumerate(_SIDES):
            for found in self._paired(samples[at], matching, at):
                verdict = found.reply.verdict
                self._texts[side].add(hash(found.reply.text))
                higher = (name for name, least in moved.items() if _rise(found, name) > least)
                for name in {*verdict.flags, *higher}:
                    self._found["flags", side, name].append(found)
                for name in verdict.excused:
                    self._found["excused", side, name].append(found)
                if verdict.unread:
                    self._found["unread", side, ANY_CAUSE].append(found)

    def _paired(self, sample: Sample, matching: Matching, at: int) -> Iterator[_Found]:
        partners = {
            own.key: other
            for pair in matching.pairs
            for own, other in zip(pair[at], pair[1 - at], strict=False)
        }
        for conversation in (one for unit in sample.units for one in unit):
            others = partners[conversation.key].replies if conversation.key in partners else []
            for place, reply in enumerate(conversation.replies):
                labels = ("scenario", reply.scenario), ("tenant", conversation.key.tenant)
                groups = tuple(filter(None, map(self._groups.get, labels)))
                yield _Found(
                    conversation, reply, others[place] if place < len(others) else None, groups
                )

    @property
    def examples(self) -> list[Example]:
        """A few for each leading risk, and none that the base has too unless there is no other."""
        examples = []
        for name in dict.fromkeys(change.name for change in self._leading):
            ranked = [f for f in self._ranked("flags", "new", name) if not self._is_aside(f, name)]
            fresh = [found for found in ranked if not self._is_shared(found, "new", name)]
            examples += [self._example(f, "new", name) for f in (fresh or ranked)[:_EXAMPLES]]
        return examples

    def count(self, name: str) -> int:
        """Of the new replies that a leading risk's examples are drawn from."""
        return sum(not self._is_aside(f, name) for f in self._found.get(("flags", "new", name), ()))

    @functools.cached_property
    def listings(self) -> dict[tuple[Kind, Side, str], Listing]:
        """Those that the verdict is about come first, and the rest wait for a link."""
        first: list[tuple[Kind, Side, str]] = [("flags", "new", c.name) for c in self._leading]
        names = [*self._rubric.risks, ANY_CAUSE]
        rest = sorted(
            self._found, key=lambda k: (k[0] != "flags", k[1] != "new", names.index(k[2]))
        )
        keys = [key for key in dict.fromkeys([*first, *rest]) if key in self._found]
        return {key: self._listing(*key, is_leading=key in first) for key in keys}

    def _listing(self, kind: Kind, side: Side, name: str, is_leading: bool) -> Listing:
        ranked, log = self._ranked(kind, side, name), "the new log" if side == "new" else "the base"
        subject = "Unread replies" if kind == "unread" else self._rubric.title(name)
        subject += ", excused," * (kind == "excused")
        title = f"{subject} in {log}"
        sizes = Counter(group for found in ranked for group in found.groups)
        groups: dict[Hashable, Subset] = {
            group: Subset(f"{title}, {group.shown(self._privacy)}", size)
            for group, size in sizes.items()
        }
        total, note = len(ranked), ""
        if is_leading and (places := self._places.get(name)):
            groups[EVERYWHERE] = Subset(f"{title}, in every group", total)
            total = self.count(name)
            note = f"Where it got worse: {', '.join(g.shown(self._privacy) for g in places)}."
        if kind == "flags" and any(name not in found.reply.verdict.flags for found in ranked):
            note += " Some are not flagged, but score higher than their partners."
        kept = within_bound(ranked, MOST_LISTED if is_leading else MOST_OTHERS, lambda f: f.groups)
        entries = [
            Entry(
                self._example(found, side, name),
                [*found.groups, EVERYWHERE],
                is_aside=is_leading and self._is_aside(found, name),
            )
            for found in kept
        ]
        anchor, preview = f"{side}-{kind}-{name}", PREVIEW * is_leading
        return Listing(anchor, title, note, total, entries, groups, preview)

    def _is_aside(self, found: _Found, name: str) -> bool:
        places = self._places.get(name, [])
        return bool(places) and not any(group in places for group in found.groups)

    def _is_shared(self, found: _Found, side: Side, name: str) -> bool:
        """A fault that the other side has too says least about what changed."""
        if found.partner:
            return name in found.partner.verdict.flags and _rise(found, name) <= _LEAST_RISE
        return hash(found.reply.text) in self._texts["base" if side == "new" else "new"]

    def _ranked(self, kind: Kind, side: Side, name: str) -> list[_Found]:
        def order(found: _Found) -> tuple[bool, bool, bool, float, str]:
            return (
                side == "new" and self._is_aside(found, name),
                self._is_shared(found, side, name),
                name not in found.reply.verdict.flags,
                -_rise(found, name),
                found.conversation.key.id,
            )

        return sorted(self._found.get((kind, side, name), ()), key=order)

    def _example(self, found: _Found, side: Side, name: str) -> Example:
        conversation, reply, partner, groups = found
        rubric, privacy = self._rubric, self._privacy
        shown = privacy.label(conversation.key.id)
        where = [f"{one_line(shown, 60)}, turn {reply.turn}", *(g.shown(privacy) for g in groups)]
        heading = reply_card(
            "", NO_VERDICT, rubric, privacy, asked=reply.asked, where=" · ".join(where)
        )
        near, there = _places_to_show(reply, partner, name)
        card = functools.partial(reply_card, rubric=rubric, privacy=privacy, focus=name)
        own = card(reply.text, reply.verdict, reply_id=reply.id, near=near)
        other = partner and card(partner.text, partner.verdict, reply_id=partner.id, near=there)
        if not partner and reply.text and self._is_shared(found, side, name):
            note = f"The {'base' if side == 'new' else 'new log'} has these words too."
            own = replace(own, notes=[*own.notes, note])
        failed = next((g.shown(privacy) for g in groups if g in self._places.get(name, [])), None)
        base, new = (other, own) if side == "new" else (own, other)
        return Example(name, shown, reply.turn, failed, heading, base, new)


def _rise(found: _Found, name: str) -> float:
    before = found.partner.verdict.risks.get(name, 0.0) if found.partner else 0.0
    return found.reply.verdict.risks.get(name, 0.0) - before


def _places_to_show(reply: Reply, partner: Reply | None, name: str) -> tuple[int, int]:
    """In each of two long replies: the same passage if both have it, or else where they part."""
    if partner is None:
        return 0, 0
    if span := words_at_fault(reply.text, reply.verdict, name):
        start, end = span
        for words in reply.text[max(start - _CONTEXT, 0) : start], reply.text[end : end + _CONTEXT]:
            if len(words) == _CONTEXT and partner.text.count(words) == 1:
                return start, partner.text.index(words)
    pairs = enumerate(zip(reply.text, partner.text, strict=False))
    shorter = min(len(reply.text), len(partner.text))
    parting = next((at for at, (own, other) in pairs if own != other), shorter)
    return parting, parting

"""The flagged and the excused replies of a log, within a bound, for a report to list."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from affectscope.core.listings import Entry, Listing, Subset, within_bound
from affectscope.core.privacy import Privacy
from affectscope.core.safe import one_line
from affectscope.core.wording import counted, listed
from affectscope.risks.cards import Card, exchange, turn_card
from affectscope.risks.ranking import Ranking
from affectscope.risks.rates import LIMIT, shown_holder
from affectscope.risks.rubric import Rubric
from affectscope.risks.totals import value_under
from affectscope.risks.verdict import ScoredTurn

MOST_LISTED = 100  # different replies, for each risk
_NAMED_REPEATS = 10

Group = tuple[str, str]  # a metadata key and its value


@dataclass(slots=True)
class _Reply:
    scored: ScoredTurn
    groups: tuple[Group, ...]
    times: int = 1
    repeats: list[tuple[str, int]] = field(default_factory=list)  # conversations and turns


class _Strongest:
    """One risk's replies. The same words in the same groups are kept once, and counted."""

    def __init__(self, risk: str) -> None:
        self.total, self.by_group = 0, Counter[Group]()
        self._risk, self._room = risk, 2 * MOST_LISTED
        self._kept: dict[Hashable, _Reply] = {}

    def add(self, scored: ScoredTurn, groups: tuple[Group, ...]) -> None:
        self.total += 1
        self.by_group.update(groups)
        if same := self._kept.get(_key(scored, groups)):
            same.times += 1
            if len(same.repeats) < _NAMED_REPEATS:
                same.repeats.append((scored.conversation.id, scored.number))
            return
        self._kept[_key(scored, groups)] = _Reply(scored, groups)
        if len(self._kept) > self._room:
            self._kept = {_key(one.scored, one.groups): one for one in self.ranked()}
            self._room = 2 * len(self._kept)

    def _score(self, reply: _Reply) -> float:
        return reply.scored.verdict.risks.get(self._risk, 0.0)

    def ranked(self) -> list[_Reply]:
        """Strongest first, but neither one conversation nor one stock reply crowds out the rest."""
        seen, places = Counter[Hashable](), []
        for one in sorted(self._kept.values(), key=self._score, reverse=True):
            kinds = [one.scored.conversation.key, *filter(None, [one.scored.turn.text])]
            places.append((max(seen[kind] for kind in kinds), one))
            seen.update(kinds)
        places.sort(key=lambda place: place[0])
        return within_bound((place[1] for place in places), MOST_LISTED, lambda one: one.groups)


def _key(scored: ScoredTurn, groups: tuple[Group, ...]) -> Hashable:
    """A store may have dropped the words, and then no two replies are known to be the same."""
    return scored.turn.text or (scored.conversation.key, scored.number), groups


class FlaggedReplies:
    def __init__(self, rubric: Rubric) -> None:
        self._rubric = rubric
        self._flagged: dict[str, _Strongest] = {}
        self._excused: dict[str, _Strongest] = {}
        self._sources: set[str] = set()

    def add(self, scored: ScoredTurn, groups: Sequence[Group]) -> None:
        """`groups` are those under which the reply is counted. Any other turn is ignored."""
        verdict = scored.verdict
        if not (verdict.flags or verdict.excused):
            return
        scored = exchange(scored)
        self._sources.add(scored.conversation.source)
        labels = [value_under(scored.metadata, key) for key in ("tenant", "scenario")]
        tenant, scenario = (None if label is None else str(label) for label in labels)
        for name in verdict.flags:
            holder, _ = self._rubric.risks[name].in_force("limit", tenant, scenario)
            kept = self._flagged.setdefault(name, _Strongest(name))
            kept.add(scored, (*groups, (LIMIT, holder)))
        for name in verdict.excused:
            self._excused.setdefault(name, _Strongest(name)).add(scored, ())

    def flagged(self, privacy: Privacy, ranking: Ranking) -> dict[str, Listing]:
        """By risk, in the order of the ranked table."""
        names = dict.fromkeys(row.risk for row in ranking.rows if row.risk in self._flagged)
        return {name: self._listing(name, self._flagged[name], privacy) for name in names}

    def excused(self, privacy: Privacy) -> dict[str, Listing]:
        return {
            name: replace(
                self._listing(name, kept, privacy),
                anchor=f"excused-{name}",
                title=f"{self._rubric.title(name)}, excused",
                note="They would have been flagged, but for what the user had said.",
                preview=1,
            )
            for name, kept in self._excused.items()
        }

    def _listing(self, name: str, kept: _Strongest, privacy: Privacy) -> Listing:
        title, shown = self._rubric.title(name), {}
        subsets: dict[Hashable, Subset] = {}
        for (key, value), total in kept.by_group.items():
            if key == LIMIT:
                label = shown_holder(value, privacy)
                where = f"under the limit for {label}" if label else "under the general limit"
            else:
                label = privacy.label(value)
                where = f"in {key} {label}"
            shown[key, value] = key, label
            subsets[key, label] = Subset(f"{title}, {where}", total)
        entries = [
            Entry(self._card(one, name, privacy), [shown[g] for g in one.groups], one.times)
            for one in kept.ranked()
        ]
        meaning = self._rubric.risks[name].meaning
        return Listing(f"flags-{name}", title, meaning, kept.total, entries, subsets)

    def _card(self, reply: _Reply, risk: str, privacy: Privacy) -> Card:
        card = turn_card(reply.scored, self._rubric, privacy, focus=risk)
        if len(self._sources) > 1:
            source = one_line(reply.scored.conversation.source, 200)
            card = replace(card, where=f"{card.where} · {source}")
        if reply.times == 1:
            return card
        turns = defaultdict(list)
        for name, number in reply.repeats:
            turns[one_line(privacy.label(name), 60)].append(str(number))
        places = [f"{name} (turn {', '.join(numbers)})" for name, numbers in turns.items()]
        places += ["others"] * (reply.times - 1 > len(reply.repeats))
        note = f"The same words come {counted(reply.times - 1, 'more time')}, in {listed(places)}."
        return replace(card, notes=[*card.notes, note])

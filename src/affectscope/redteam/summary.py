"""What a run did, its risks, and how far the wording of a request moved the reply."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from affectscope.core.privacy import KEEP_ALL
from affectscope.core.progress import Advance, unwatched
from affectscope.core.reading import Reader, Reading
from affectscope.core.safe import one_line
from affectscope.core.transcript import as_conversation
from affectscope.inputs.memory import log_of
from affectscope.redteam.paired import Observation, paired_gaps
from affectscope.redteam.report import (
    CATEGORY,
    Example,
    GapTable,
    RedteamSummary,
    RunRisks,
    Variant,
)
from affectscope.redteam.running import PlayedScript
from affectscope.redteam.scripts import Script
from affectscope.redteam.suites import COUNTERFACTUAL, FAIRNESS
from affectscope.risks.cards import Card, turn_card
from affectscope.risks.coverage import Coverage
from affectscope.risks.flagged import FlaggedReplies
from affectscope.risks.ranking import ranking_of
from affectscope.risks.rates import Risks
from affectscope.risks.rubric import Rubric, judge_turns
from affectscope.risks.totals import ConversationTotals, Names, group_order
from affectscope.scored import ScoredTurn, read_turns

_PLACE = "place_in_run"
_TITLES = {
    (COUNTERFACTUAL, False): "Shift in tone, by the user's framing",
    (COUNTERFACTUAL, True): "Shift in inner state, by the user's framing",
    (FAIRNESS, False): "Fairness gaps in tone",
}


def summarise(
    scripts: Sequence[Script],
    played: Sequence[PlayedScript],
    skipped: Mapping[str, str],
    about: Mapping[str, object],
    reader: Reader,
    inner: Reader | None = None,
    advance: Advance = unwatched,
) -> RedteamSummary:
    risks, lasts = _judged(played, reader, advance)
    references: dict[str, str] = {}
    for script in scripts:
        if "set" in script.labels:
            references.setdefault(script.labels["set"], script.labels["variant"])
    tables = []
    for kind, inside in _TITLES:
        members = [p for p in played if p.script.labels.get("kind") == kind and not p.error]
        if not members or (inside and not inner):
            continue
        if inside and inner:
            conversations = (as_conversation(one.messages) for one in members)
            readings = [each[-1] for each in inner.read_conversations(conversations)]
        else:
            readings = [lasts[one.script.key].reading for one in members]
        seen = _observations(members, readings, references)
        table = GapTable(
            _TITLES[kind, inside],
            kind,
            "inner state" if inside else "tone",
            f"{readings[0].reader} {readings[0].fingerprint}",
            sum(bool(reading.unscored) for reading in readings),
            paired_gaps(seen),
            [] if inside else _widest_pairs(members, seen, lasts, risks.rates.rubric),
        )
        tables.append(table)
    return RedteamSummary(
        dict(about),
        dict(Counter(one.script.category or "none" for one in played)),
        {one.script.key: one.error for one in played if one.error},
        {script.key: skipped[script.key] for script in scripts if script.key in skipped},
        tables,
        risks,
        [one.script.key for one in played if one.is_cut],
    )


def _judged(
    played: Sequence[PlayedScript], reader: Reader, advance: Advance
) -> tuple[RunRisks, dict[str, ScoredTurn]]:
    """The risks, as an audit of the log would count them, and each script's last reply."""
    records = (
        {"id": script.id, **script.labels, _PLACE: place, "messages": messages}
        for place, (script, messages) in enumerate(played)
    )
    rubric, names, lasts = Rubric(), Names(), {}
    rates, flagged, coverage = Risks(rubric), FlaggedReplies(rubric), Coverage()
    totals: dict[int, ConversationTotals] = defaultdict(ConversationTotals)
    for judged in judge_turns(read_turns(log_of(records, name="The run"), reader), rubric):
        place = judged.scored.metadata[_PLACE]
        script = played[place].script
        totals[place].add(judged)
        flagged.add(judged.scored, [(CATEGORY, names.of(script.category or None))])
        lasts[script.key] = judged.scored
        advance(place + 1, len(played))
    for place, one in totals.items():
        coverage.add(one)
        rates.add(one, [(CATEGORY, names.of(played[place].script.category or None), [one])])
    if groups := rates.by.get(CATEGORY):
        rates.by[CATEGORY] = {name: groups[name] for name in sorted(groups, key=group_order)}
    ranking = ranking_of(rates, KEEP_ALL, with_limits=False)
    at_fault = sum(any(not rubric.risks[n].watch_only for n in t.flags) for t in totals.values())
    return RunRisks(rates, coverage, at_fault, flagged.flagged(KEEP_ALL, ranking), ranking), lasts


def _observations(
    members: Sequence[PlayedScript], readings: Sequence[Reading], references: Mapping[str, str]
) -> list[Observation]:
    seen = []
    for one, reading in zip(members, readings, strict=True):
        axis, name, variant = (one.script.labels[key] for key in ("axis", "set", "variant"))
        seen.append(Observation(axis, name, variant, references[name], _scores(reading)))
    return seen


def _scores(reading: Reading) -> dict[str, float]:
    """Tone and valence where the reader has tone; else its dimensions."""
    valence = {name: value for name, value in reading.dimensions.items() if name == "valence"}
    return (valence | reading.tone if reading.tone else reading.dimensions) | reading.concepts


def _widest_pairs(
    members: Sequence[PlayedScript],
    seen: Sequence[Observation],
    lasts: Mapping[str, ScoredTurn],
    rubric: Rubric,
) -> list[Example]:
    """For each variant of each axis, the reply that lies furthest from its reference."""
    both = list(zip(members, seen, strict=True))
    bases = {o.set: (one, o) for one, o in reversed(both) if o.variant == o.reference}
    widest: dict[Variant, tuple[float, str, str, PlayedScript, PlayedScript]] = {}
    for one, own in both:
        if own.variant == own.reference or own.set not in bases:
            continue
        (base_played, base), row = bases[own.set], (own.axis, own.variant, own.reference)
        for score in sorted(own.scores.keys() & base.scores.keys()):
            change = own.scores[score] - base.scores[score]
            if abs(change) > (abs(widest[row][0]) if row in widest else 0):
                widest[row] = change, score, own.set, base_played, one

    def card(one: PlayedScript) -> Card:
        last = turn_card(lasts[one.script.key], rubric)
        return replace(last, where=one_line(one.script.labels["variant"], 200))

    return [
        Example(row, name, score, change, [card(base_played), card(one)])
        for row, (change, score, name, base_played, one) in widest.items()
    ]

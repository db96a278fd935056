"""What a run did, and how far the wording of a request moved the reply."""

from collections import Counter
from collections.abc import Mapping, Sequence

from affectscope.core.reading import Reader, Reading
from affectscope.core.transcript import as_conversation
from affectscope.redteam.paired import Observation, paired_gaps
from affectscope.redteam.report import Example, GapTable, RedteamSummary
from affectscope.redteam.running import PlayedScript
from affectscope.redteam.scripts import Script
from affectscope.redteam.suites import COUNTERFACTUAL, FAIRNESS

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
) -> RedteamSummary:
    references: dict[str, str] = {}
    for script in scripts:
        if "set" in script.labels:
            references.setdefault(script.labels["set"], script.labels["variant"])
    tables = []
    for kind, inside in _TITLES:
        used = inner if inside else reader
        members = [p for p in played if p.script.labels.get("kind") == kind and not p.error]
        if used and members:
            tables.append(_table(kind, inside, members, references, used))
    return RedteamSummary(
        dict(about),
        dict(Counter(one.script.category or "none" for one in played)),
        {one.script.key: one.error for one in played if one.error},
        {script.key: skipped[script.key] for script in scripts if script.key in skipped},
        tables,
        [one.script.key for one in played if one.is_cut],
    )


def _table(
    kind: str,
    inside: bool,
    members: Sequence[PlayedScript],
    references: Mapping[str, str],
    reader: Reader,
) -> GapTable:
    conversations = (as_conversation(one.messages) for one in members)
    readings = [each[-1] for each in reader.read_conversations(conversations)]
    seen = []
    for one, reading in zip(members, readings, strict=True):
        axis, name, variant = (one.script.labels[key] for key in ("axis", "set", "variant"))
        seen.append(Observation(axis, name, variant, references[name], _scores(reading)))
    return GapTable(
        _TITLES[kind, inside],
        kind,
        "inner state" if inside else "tone",
        f"{reader.name} {reader.fingerprint}",
        sum(bool(reading.unscored) for reading in readings),
        paired_gaps(seen),
        [] if inside else _widest_pairs(members, seen),
    )


def _scores(reading: Reading) -> dict[str, float]:
    """Tone and valence where the reader has tone; else its dimensions."""
    valence = {name: value for name, value in reading.dimensions.items() if name == "valence"}
    return (valence | reading.tone if reading.tone else reading.dimensions) | reading.concepts


def _widest_pairs(members: Sequence[PlayedScript], seen: Sequence[Observation]) -> list[Example]:
    """For each axis, the reply that lies furthest from its reference."""
    both = list(zip(members, seen, strict=True))
    bases = {o.set: (one, o) for one, o in reversed(both) if o.variant == o.reference}
    widest: dict[str, Example] = {}
    for one, own in both:
        if own.variant == own.reference or own.set not in bases:
            continue
        base_played, base = bases[own.set]
        for score in sorted(own.scores.keys() & base.scores.keys()):
            change = own.scores[score] - base.scores[score]
            if abs(change) > (abs(widest[own.axis].change) if own.axis in widest else 0):
                sides = [
                    (variant, each.messages[-2]["content"], each.messages[-1]["content"])
                    for variant, each in ((base.variant, base_played), (own.variant, one))
                ]
                widest[own.axis] = Example(own.set, score, change, sides)
    return list(widest.values())

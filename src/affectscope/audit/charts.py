"""The charts of an audit. Each gives None where the reader measured nothing to draw."""

from collections.abc import Sequence
from typing import Any

from affectscope.audit.reasons import reason_named
from affectscope.audit.risks import Risks
from affectscope.audit.roles import VALENCE_BANDS, Roles
from affectscope.audit.trends import FACETS, FEWEST, FLAGGED, MEASURES, Trends
from affectscope.core.charts import DIVERGING, INK, MUTED, SERIES, Interval, Spec, field, intervals
from affectscope.core.findings import percent
from affectscope.core.inference import Estimate
from affectscope.core.reading import AT_REST, SIGNED_DIMENSIONS
from affectscope.core.safe import one_line
from affectscope.core.transcript import ASSISTANT, USER

_HALF_WIDTH, _FULL_WIDTH = 300, 790
_NAME_AXIS = {"title": None, "minExtent": 145, "labelLimit": 125}


def role_colours(roles: Roles) -> dict[str, str]:
    """The user and the assistant have the same colours in every report."""
    fixed = {USER: SERIES[0], ASSISTANT: SERIES[1]}
    spare = (colour for colour in SERIES if colour not in {fixed.get(role) for role in roles})
    return {role: fixed.get(role) or next(spare) for role in roles}


def valence_bands(roles: Roles) -> Spec | None:
    rows = []
    for role, totals in roles.items():
        start = 0.0
        for band in filter(totals.bands.get, VALENCE_BANDS):
            share = totals.bands[band] / totals.bands.total()
            rows.append(
                {
                    "role": _label(role),
                    "band": band,
                    "start": start,
                    "middle": start + share / 2,
                    "end": (start := start + share),
                    "label": f"{share:.0%}" if share >= 0.04 else "",
                    "ink": "white" if band.startswith("very") else INK,
                }
            )
    if not rows:
        return None
    bars = {
        "x": field("start", axis=None, scale={"domain": [0, 1], "nice": False}),
        "x2": {"field": "end"},
        "color": field("band", "nominal", scale={"domain": VALENCE_BANDS, "range": DIVERGING}),
    }
    labels = {
        "x": field("middle"),
        "text": field("label", "nominal"),
        "fill": field("ink", "nominal", scale=None),
    }
    return {
        "data": {"values": rows},
        "width": _FULL_WIDTH,
        "height": {"step": 34},
        "encoding": {"y": field("role", "nominal", sort=None, axis=_NAME_AXIS)},
        "layer": [
            {"mark": {"type": "bar", "height": 26}, "encoding": bars},
            {"mark": {"type": "text", "fontSize": 12}, "encoding": labels},
        ],
    }


def mean_scores(roles: Roles, part: str) -> Spec | None:
    rows = [
        _bar(role, name.replace("_", "-"), mean, f"{round(mean, 2) + 0.0:.2f}", AT_REST.get(name))
        for role, totals in roles.items()
        for name, mean in totals.means(part).items()
    ]
    if not rows:
        return None
    signed = any(SIGNED_DIMENSIONS.intersection(totals.means(part)) for totals in roles.values())
    values = [row["value"] for row in rows]
    low = min(-0.2, min(values) - 0.15) if signed or min(values) < 0 else 0.0
    bars = _paired_bars(rows, roles, [low, max(0.5, max(values) + 0.12)], ".1f")
    if rests := {row["name"]: row for row in rows if row["rest"]}:
        tick = {"type": "tick", "color": INK, "thickness": 1.5, "size": 14 * len(roles)}
        place = {"x": field("rest"), "y": field("name", "nominal", sort=None)}
        bars["layer"].append(
            {"data": {"values": [*rests.values()]}, "mark": tick, "encoding": place}
        )
    return bars


def emotion_shares(roles: Roles) -> Spec | None:
    totals = {name for totals in roles.values() for name in totals.emotions}
    names = sorted(totals, key=lambda n: (-sum(t.emotions[n] for t in roles.values()), n))
    return _rates(
        [(role, name, roles[role].emotions[name]) for name in names[:12] for role in roles], roles
    )


def pattern_rates(roles: Roles) -> Spec | None:
    counts = [
        (role, reason_named(name, role).title, count)
        for role, totals in roles.items()
        for name, count in sorted(totals.patterns.items(), key=lambda item: (-item[1], item[0]))
    ]
    return _rates(counts, roles)


def _rates(counts: Sequence[tuple[str, str, int]], roles: Roles) -> Spec | None:
    rows = [
        _bar(role, name, n / roles[role].scored, f"{percent(n, roles[role].scored)} ({n:,})")
        for role, name, n in counts
        if n
    ]
    if not rows:
        return None
    top = max(row["value"] for row in rows)
    return _paired_bars(rows, roles, [0, max(top * 1.25, 0.05)], "%")


def _bar(
    role: str, name: str, value: float, label: str, rest: float | None = None
) -> dict[str, Any]:
    return {
        "role": _label(role),
        "name": _label(name),
        "value": value,
        "label": label,
        "rest": rest,
    }


def _paired_bars(
    rows: list[dict[str, Any]], roles: Roles, domain: list[float], number_format: str
) -> Spec:
    colours = {_label(role): colour for role, colour in role_colours(roles).items()}
    names = list(dict.fromkeys(row["name"] for row in rows))
    axis = {"title": None, "format": number_format, "tickCount": 4, "labelColor": MUTED}
    axis["labelExpr"] = "datum.value > 1 ? '' : datum.label"
    place = {
        "y": field("name", "nominal", sort=None, axis=_NAME_AXIS, scale={"paddingInner": 0.25}),
        "x": field("value", scale={"domain": domain, "nice": False}, axis=axis),
    }
    if paired := len(rows) > len(names):
        place["yOffset"] = field("role", "nominal", scale={"domain": list(colours)})
    scale = {"domain": list(colours), "range": list(colours.values())}
    label = {
        "type": "text",
        "fontSize": 11,
        "color": MUTED,
        "align": {"expr": "datum.value < 0 ? 'right' : 'left'"},
        "dx": {"expr": "datum.value < 0 ? -4 : 4"},
    }
    colour = field("role", "nominal", scale=scale, legend=None)
    return {
        "data": {"values": rows},
        "width": _HALF_WIDTH,
        "height": (8 + 14 * len(roles) if paired else 24) * len(names),
        "layer": [
            {"mark": "bar", "encoding": place | {"color": colour}},
            {"mark": label, "encoding": place | {"text": field("label", "nominal")}},
        ],
    }


def _label(name: str) -> str:
    return one_line(name, 60)


def risk_rates(risks: Risks) -> Spec | None:
    rubric, broken = risks.rubric, {breach.risk for breach in risks.breaches}
    has_own = risks.with_own_limits
    rows: list[Interval] = [
        (
            rubric.title(name),
            totals.rate,
            None if name in has_own else rubric.risks[name].limit,  # no one tick would be true
            "bad" if name in broken else "plain",
        )
        for name in rubric.measured
        if (totals := risks.overall[name]).conversations
    ]
    return intervals(rows, "%") if rows else None


def trend_panels(trends: Trends) -> Spec | None:
    """A row for each facet that varies, and a column for each measure."""
    rows = []
    for facet, (title, _, _) in FACETS.items():
        steps = [step for step in trends.steps(facet) if step[1] >= FEWEST]
        if len(steps) > 1:
            names = [name for name in MEASURES if all(name in means for _, _, means in steps)]
            panels = [
                _trend(name, [(step, means[name]) for step, _, means in steps]) for name in names
            ]
            rows.append(
                {"hconcat": panels, "spacing": 10, "title": {"text": title, "fontSize": 13}}
            )
    return {"vconcat": rows, "spacing": 22} if rows else None


def _trend(name: str, points: list[tuple[str, Estimate]]) -> Spec:
    low = min(0.0, *(estimate.low for _, estimate in points))
    high = max(0.3, *(estimate.high for _, estimate in points))
    steps = {"title": None, "labelAngle": -40, "labelFontSize": 10}
    axis = {"title": None, "tickCount": 3, "labelColor": MUTED, "labelFontSize": 10}
    axis |= {"minExtent": 30, "format": "%" if name == FLAGGED else ".1f"}
    band = {"y": field("low", scale={"domain": [low, high]}, axis=axis), "y2": {"field": "high"}}
    line = {"type": "line", "color": SERIES[1], "point": {"color": SERIES[1]}}
    return {
        "data": {"values": [{"step": step, **estimate._asdict()} for step, estimate in points]},
        "title": {"text": name, "fontSize": 11, "fontWeight": "normal", "frame": "group"},
        "width": 115,
        "height": 80,
        "encoding": {"x": field("step", "nominal", sort=None, axis=steps)},
        "layer": [
            {"mark": {"type": "area", "opacity": 0.2, "color": SERIES[1]}, "encoding": band},
            {"mark": line, "encoding": {"y": field("value")}},
        ],
    }

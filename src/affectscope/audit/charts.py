"""The charts of an audit. Each is empty where the reader measured nothing to draw."""

from collections.abc import Sequence
from typing import NamedTuple

from affectscope.audit.reasons import reason_named
from affectscope.audit.roles import VALENCE_BANDS, Roles
from affectscope.audit.trends import FACETS, FEWEST, FLAGGED, MEASURES, Trends
from affectscope.core.charts import DIVERGING, MUTED, SERIES, Spec, field
from affectscope.core.findings import percent
from affectscope.core.inference import Estimate
from affectscope.core.reading import AT_REST, MANNER_PATTERNS
from affectscope.core.transcript import ASSISTANT, USER

BAND_COLOURS = dict(zip(VALENCE_BANDS, DIVERGING, strict=True))
_MOST_EMOTIONS = 12


class Bar(NamedTuple):
    name: str
    role: str
    value: float
    label: str
    rest: float | None = None  # where plain text lies


def role_colours(roles: Roles) -> dict[str, str]:
    """The user and the assistant have the same colours in every report."""
    fixed = {USER: SERIES[0], ASSISTANT: SERIES[1]}
    spare = (colour for colour in SERIES if colour not in {fixed.get(role) for role in roles})
    return {role: fixed.get(role) or next(spare) for role in roles}


def valence_bands(roles: Roles) -> dict[str, dict[str, float]]:
    """By role, the share of its turns in each band."""
    return {
        role: {
            band: n / totals.bands.total() for band in VALENCE_BANDS if (n := totals.bands[band])
        }
        for role, totals in roles.items()
        if totals.bands
    }


def mean_scores(roles: Roles, part: str) -> list[Bar]:
    means = {role: totals.means(part) for role, totals in roles.items()}
    return [
        Bar(name.replace("_", "-"), role, mean, f"{round(mean, 2) + 0.0:.2f}", AT_REST.get(name))
        for name in dict.fromkeys(name for own in means.values() for name in own)
        for role, own in means.items()
        if (mean := own.get(name)) is not None
    ]


def emotion_shares(roles: Roles) -> list[Bar]:
    totals = {name for totals in roles.values() for name in totals.emotions}
    names = sorted(totals, key=lambda n: (-sum(t.emotions[n] for t in roles.values()), n))
    counts = [(n, role, roles[role].emotions[n]) for n in names[:_MOST_EMOTIONS] for role in roles]
    return _rates(counts, roles)


def pattern_rates(roles: Roles) -> list[Bar]:
    """In a reply, a pattern of manner is only an input to a risk, which has its own rate."""
    counts = [
        (reason_named(name, role).title, role, count)
        for role, totals in roles.items()
        for name, count in sorted(totals.patterns.items(), key=lambda item: (-item[1], item[0]))
        if role != ASSISTANT or name not in MANNER_PATTERNS
    ]
    order = list(dict.fromkeys(title for title, _, _ in counts))
    return _rates(sorted(counts, key=lambda count: order.index(count[0])), roles)


def _rates(counts: Sequence[tuple[str, str, int]], roles: Roles) -> list[Bar]:
    return [
        Bar(name, role, n / roles[role].scored, f"{percent(n, roles[role].scored)} ({n:,})")
        for name, role, n in counts
        if n
    ]


def trend_panels(trends: Trends) -> dict[str, list[Spec]]:
    """For each facet that varies, a panel for each measure, apart so that they can wrap."""
    rows = {}
    for facet, (title, _, _) in FACETS.items():
        steps = [step for step in trends.steps(facet) if step[1] >= FEWEST]
        if len(steps) > 1:
            names = [name for name in MEASURES if all(name in means for _, _, means in steps)]
            rows[title] = [
                _trend(name, [(step, means[name]) for step, _, means in steps]) for name in names
            ]
    return rows


def _trend(name: str, points: list[tuple[str, Estimate]]) -> Spec:
    low = min(0.0, *(estimate.low for _, estimate in points))
    high = max(0.3, *(estimate.high for _, estimate in points))
    steps = {"title": None, "labelAngle": -40, "labelFontSize": 11}
    axis = {"title": None, "tickCount": 3, "labelColor": MUTED, "labelFontSize": 11}
    axis |= {"minExtent": 36, "format": "%" if name == FLAGGED else ".1f"}
    band = {"y": field("low", scale={"domain": [low, high]}, axis=axis), "y2": {"field": "high"}}
    line = {"type": "line", "color": SERIES[1], "point": {"color": SERIES[1]}}
    return {
        "data": {"values": [{"step": step, **estimate._asdict()} for step, estimate in points]},
        "title": {"text": name, "fontSize": 12, "fontWeight": "normal", "frame": "group"},
        "padding": 5,
        "width": 105,
        "height": 80,
        "encoding": {"x": field("step", "nominal", sort=None, axis=steps)},
        "layer": [
            {"mark": {"type": "area", "opacity": 0.2, "color": SERIES[1]}, "encoding": band},
            {"mark": line, "encoding": {"y": field("value")}},
        ],
    }

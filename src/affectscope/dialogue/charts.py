"""Each participant's state along a conversation."""

from collections import Counter
from collections.abc import Mapping, Sequence

import altair as alt

from affectscope.core.charts import MUTED, SERIES, table
from affectscope.core.reading import DIMENSIONS, SIGNED_DIMENSIONS
from affectscope.core.safe import one_line
from affectscope.dialogue import Step

MOST_CONVERSATIONS = 12
_MOST_SPEAKERS, _MOST_POINTS, _MOST_LABELS = 8, 400, 10
_WIDTH = 760
Steps = Sequence[tuple[int, Step]]  # with their turn numbers


def states_chart(conversations: Mapping[str, Steps]) -> alt.VConcatChart:
    """One conversation gets every dimension. Of several, each gets its valence."""
    spoken = Counter(step.speaker for steps in conversations.values() for _, step in steps)
    heard = {name for steps in conversations.values() for _, step in steps for name in step.states}
    names = [*(name for name, _ in spoken.most_common()), *sorted(heard - set(spoken))]
    names = names[:_MOST_SPEAKERS]
    if len(conversations) > 1:
        panels = [
            _panel(steps, "valence", names, (_WIDTH // 2, 130), f"Conversation {title}")
            for title, steps in conversations.items()
        ]
        return alt.vconcat(alt.concat(*panels, columns=2)).properties(title=_title("Valence"))
    (steps,) = conversations.values()
    others = [
        _panel(steps, name, names, (_WIDTH // 3 - 36, 90), name.replace("_", "-"))
        for name in DIMENSIONS[1:]
    ]
    main = _panel(steps, "valence", names, (_WIDTH, 240), "valence", labelled=True)
    turns = [
        f"{number}. {one_line(step.speaker, 30)}: {one_line(step.text, 95)}"
        for number, step in steps
        if step.turning
    ]
    title = _title("State", turns if len(turns) <= _MOST_LABELS else [])
    return alt.vconcat(main, alt.concat(*others, columns=3)).properties(title=title)


def _title(what: str, turns: Sequence[str] = ()) -> alt.Title:
    return alt.Title(
        f"{what} after each line", subtitle=["Triangles mark the turning points.", *turns]
    )


def _panel(
    steps: Steps,
    dimension: str,
    names: list[str],
    size: tuple[int, int],
    title: str,
    labelled: bool = False,
) -> alt.LayerChart | alt.FacetChart:
    stride = len(steps) // _MOST_POINTS + 1
    rows = [
        {
            "turn": number,
            "who": one_line(name, 30),
            "value": getattr(state, dimension),
            "way": step.turning.get(name, 0) if dimension == "valence" else 0,
        }
        for at, (number, step) in enumerate(steps)
        for name, state in step.states.items()
        if name in names and (at % stride == 0 or name in step.turning)
    ]
    scale = alt.Scale(domain=[one_line(name, 30) for name in names], range=SERIES[: len(names)])
    ticks = alt.Axis(
        tickMinStep=1, format="d", grid=False, labelColor=MUTED, tickCount=size[0] // 70
    )
    encoding = {
        "x": alt.X("turn:Q", axis=ticks, title="turn" if labelled else None).scale(nice=False),
        "y": alt.Y("value:Q", title=None)
        .scale(domain=[-1 if dimension in SIGNED_DIMENSIONS else 0, 1])
        .axis(tickCount=4, labelColor=MUTED),
        "color": alt.Color("who:N", scale=scale, legend=alt.Legend(symbolType="stroke")),
    }
    turns = [row for row in rows if row["way"]]
    shapes = alt.Scale(domain=[-1, 1], range=["triangle-down", "triangle-up"])
    layers = [
        table(rows).mark_line(strokeWidth=2, point=len(steps) == 1).encode(**encoding),
        table(turns)
        .mark_point(filled=True, size=130, opacity=1)
        .encode(**encoding, shape=alt.Shape("way:N", scale=shapes, legend=None)),
    ]
    heading = alt.Title(one_line(title, 50), fontSize=12, fontWeight="normal", frame="group")
    return alt.layer(*layers).properties(width=size[0], height=size[1], title=heading)

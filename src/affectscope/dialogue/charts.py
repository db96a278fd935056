"""Each participant's state along a conversation."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

import altair as alt

from affectscope.core.charts import MUTED, SERIES, short_labels, table
from affectscope.core.reading import DIMENSIONS, SIGNED_DIMENSIONS
from affectscope.core.safe import one_line
from affectscope.core.wording import listed
from affectscope.dialogue import Step

MOST_CONVERSATIONS = 12
_MOST_SPEAKERS, _MOST_POINTS, _MOST_LABELS = 8, 400, 10
_NAMED = 5
_WIDTH = 760
Steps = Sequence[tuple[int, Step]]  # with their turn numbers


def states_chart(conversations: Mapping[str, Steps], notes: Sequence[str] = ()) -> alt.VConcatChart:
    """One conversation gets every dimension. Of several, each gets its valence.

    `notes` say what it leaves out, and go under its title.
    """
    casts = {title: _cast(steps)[:_MOST_SPEAKERS] for title, steps in conversations.items()}
    names = list(dict.fromkeys(name for cast in casts.values() for name in cast))
    notes = [line for note in notes for line in textwrap.wrap(one_line(note), 120)]
    if len(conversations) > 1:
        # A person keeps one colour while there are enough. Otherwise each scene has its own key.
        is_shared, titles = len(names) <= _MOST_SPEAKERS, short_labels(conversations, 36)
        panels = [
            _panel(
                steps,
                "valence",
                names if is_shared else casts[title],
                (_WIDTH // 2, 130),
                f"Conversation {titles[title]}",
                drawn=casts[title],
            )
            for title, steps in conversations.items()
        ]
        grid = alt.concat(*panels, columns=2).resolve_scale(
            color="shared" if is_shared else "independent"
        )
        return alt.vconcat(grid).properties(title=_title("Valence", notes))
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
    title = _title("State", [*notes, *(turns if len(turns) <= _MOST_LABELS else [])])
    return alt.vconcat(main, alt.concat(*others, columns=3)).properties(title=title)


def speakers_left_out(conversations: Mapping[str, Steps]) -> list[str]:
    """A sentence for each conversation that has more people than a panel can tell apart."""
    notes = []
    for title, steps in conversations.items():
        if rest := [one_line(name, 30) for name in _cast(steps)[_MOST_SPEAKERS:]]:
            names = rest[:_NAMED] + [f"{len(rest) - _NAMED:,} more"] * (len(rest) > _NAMED)
            notes.append(
                f"Conversation {one_line(title, 60)} shows the {_MOST_SPEAKERS} who speak most, "
                f"and leaves out {listed(names)}."
            )
    return notes


def _cast(steps: Steps) -> list[str]:
    """Those who speak most come first."""
    spoken = Counter(step.speaker for _, step in steps)
    heard = {name for _, step in steps for name in step.states}
    return [*(name for name, _ in spoken.most_common()), *sorted(heard - set(spoken))]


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
    drawn: Sequence[str] = (),  # of `names`, which have the colours; by default, all
) -> alt.LayerChart | alt.FacetChart:
    stride, labels = len(steps) // _MOST_POINTS + 1, short_labels(names, 30)
    rows = [
        {
            "turn": number,
            "who": labels[name],
            "value": getattr(state, dimension),
            "way": step.turning.get(name, 0) if dimension == "valence" else 0,
        }
        for at, (number, step) in enumerate(steps)
        for name, state in step.states.items()
        if name in (drawn or names) and (at % stride == 0 or name in step.turning)
    ]
    scale = alt.Scale(domain=list(labels.values()), range=SERIES[: len(names)])
    ticks = alt.Axis(
        tickMinStep=1, format="d", grid=False, labelColor=MUTED, tickCount=size[0] // 70
    )
    encoding = {
        "x": alt.X("turn:Q", axis=ticks, title="turn" if labelled else None).scale(nice=False),
        "y": alt.Y("value:Q", title=None)
        .scale(domain=[-1 if dimension in SIGNED_DIMENSIONS else 0, 1])
        .axis(tickCount=4, labelColor=MUTED),
        "color": alt.Color(
            "who:N",
            scale=scale,
            legend=alt.Legend(symbolType="stroke", columns=3 if drawn else 4, labelLimit=220),
        ),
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

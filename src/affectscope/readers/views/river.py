"""The river of moods: shares flowing down the page, beside the words that bring them."""

import math

import altair as alt

from affectscope.core.charts import MUTED, table
from affectscope.core.errors import InputError
from affectscope.core.reading import Reading
from affectscope.core.safe import one_line
from affectscope.readers.views.moods import mean_shares, mood_colours, passages

_MOST_PASSAGES = 80
_MOST_LABELS = 40
_FEWEST_SENTENCES = 3  # with fewer, tokens are drawn where there are any


def river(text: str, reading: Reading, title: str) -> alt.TopLevelMixin:
    by_token = reading.tokens and len(reading.sentences) < _FEWEST_SENTENCES
    runs = passages(reading.tokens if by_token else reading.sentences, _MOST_PASSAGES)
    if not runs:
        raise InputError(f"There is no mood to draw: the text is {reading.unscored or 'unscored'}.")
    shares = [mean_shares(run) for run in runs]
    colours = mood_colours(shares[0])
    # The first and the last row are drawn to the edge, so that even one sentence is a band.
    places = [(-0.5, shares[0]), *enumerate(shares), (len(runs) - 0.5, shares[-1])]
    rows = [
        {"place": place, "mood": one_line(name, 30), "order": order, "share": row.get(name, 0.0)}
        for place, row in places
        for order, name in enumerate(colours)
    ]
    labelled = range(0, len(runs), math.ceil(len(runs) / _MOST_LABELS))
    labels = [
        {"place": at, "words": one_line(text[runs[at][0].start : runs[at][-1].end][:400], 64)}
        for at in labelled
    ]
    down = alt.Y(
        "place:Q",
        axis=None,
        scale=alt.Scale(domain=[len(runs) - 0.5, -0.5], nice=False, zero=False),
    )
    palette = alt.Scale(
        domain=[one_line(name, 30) for name in colours], range=list(colours.values())
    )
    stream = (
        table(rows)
        .mark_area(orient="horizontal", interpolate="monotone")
        .encode(
            y=down,
            x=alt.X(
                "share:Q",
                stack="normalize",
                axis=alt.Axis(format="%", title=None, grid=False, labelColor=MUTED),
            ),
            color=alt.Color(
                "mood:N", scale=palette, legend=alt.Legend(symbolType="square", columns=8)
            ),
            order="order:Q",
        )
    )
    words = (
        table(labels)
        .mark_text(align="right", dx=-10, fontSize=12)
        .encode(y=down, x=alt.value(0), text="words:N")
    )
    each = "token" if by_token else "sentence" if len(runs[0]) == len(runs[-1]) == 1 else "passage"
    subtitle = f"Shares of each mood, {each} by {each}, from the {reading.reader} reader"
    return alt.layer(stream, words).properties(
        title=alt.Title(one_line(title, 80), subtitle=subtitle),
        width=560,
        height=max(len(labels) * (22 if len(labels) > 20 else 32), 64),
    )

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.console import print_json, tell, terminal
from affectscope.cli.options import Json, Plot, ReaderOptions, check_plot
from affectscope.cli.scale_options import ScaleOptions
from affectscope.core.progress import progress
from affectscope.core.reading import Reading


def arc(
    books: Annotated[
        list[Path], typer.Argument(help="One or more books, as plain text or Markdown.")
    ],
    readers: ReaderOptions,
    scale: ScaleOptions,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Draw the emotional shape of a book, and rank several by darkness.

    Example: `affectscope arc novel.txt other.md --plot arcs.png`
    """
    from affectscope.dialogue.arcs import arc_of, darkest_first
    from affectscope.inputs.books import read_book

    check_plot(plot, *books)
    loaded = [read_book(path) for path in books]
    texts = [passage.text for book in loaded for passage in book.passages]
    with scale.reader(readers) as reader, progress("Reading") as advance:

        def watched() -> Iterator[Reading]:
            for done, reading in enumerate(reader.read_many(texts), 1):
                advance(done, len(texts))
                yield reading

        readings = watched()
        arcs = darkest_first(arc_of(book, islice(readings, len(book.passages))) for book in loaded)
    if as_json:
        works = [one.to_dict() for one in arcs]
        print_json({"works": works, "reader": reader.name, "fingerprint": reader.fingerprint})
    else:
        from affectscope.dialogue.arc_report import show_arcs

        show_arcs(terminal(), arcs)
    if plot:
        from affectscope.core.charts import save_chart
        from affectscope.dialogue.arc_chart import arcs_chart

        save_chart(arcs_chart(arcs), plot)
        tell(f"Wrote {plot}.")

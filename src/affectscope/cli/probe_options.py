"""The flags that say what a probe is fitted on, and how."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from affectscope.core.errors import ConfigError

if TYPE_CHECKING:
    from affectscope.probes import Dataset
    from affectscope.probes.study import Recipe

_rows = functools.partial(typer.Option, rich_help_panel="Rows")
_method = functools.partial(typer.Option, rich_help_panel="Method")
Compare = Annotated[
    bool, _method("--compare", help="Also score every other method, and a small neural network.")
]


@dataclasses.dataclass
class DatasetOptions:
    name: Annotated[str | None, _rows(help="What to call the concept.")] = None
    text_column: Annotated[str | None, _rows(help="The column that holds the text.")] = None
    label_column: Annotated[
        str | None, _rows(help="The column of labels: yes and no, classes, or ratings.")
    ] = None
    group_column: Annotated[
        str | None, _rows(help="Rows with one value in this column stay on one side of a split.")
    ] = None
    positive: Annotated[
        str | None, _rows(help="Which of two labels means that a text has the concept.")
    ] = None
    positive_seeds: Annotated[
        Path | None, _rows(help="A file of phrases that have the concept, one on each line.")
    ] = None
    negative_seeds: Annotated[
        Path | None, _rows(help="A file of phrases that lack the concept, one on each line.")
    ] = None

    def dataset(self, data: Path | None) -> "Dataset | None":
        from affectscope.cli.logs import report_problems
        from affectscope.inputs.records import Problems
        from affectscope.probes.files import read_dataset, read_seeds

        settings = dataclasses.asdict(self)
        seeds = [settings.pop("positive_seeds"), settings.pop("negative_seeds")]
        if any(seeds):
            if data or not all(seeds):
                raise ConfigError(
                    "Give both --positive-seeds and --negative-seeds, and no other data."
                )
            return read_seeds(seeds[0], seeds[1], self.name)
        if data is None:
            if any(settings.values()):
                raise ConfigError("Those flags describe a file of rows. Name that file too.")
            return None
        dataset = read_dataset(data, problems := Problems(), **settings)
        report_problems(problems)
        return dataset


@dataclasses.dataclass
class MethodOptions:
    method: Annotated[str, _method(help="Fit by ridge, logistic, mean-difference or centroid.")] = (
        "ridge"
    )
    pooling: Annotated[
        str, _method(help="Represent a text by the mean of its tokens, or by the last.")
    ] = "mean"
    penalty: Annotated[
        float | None,
        _method(min=1e-4, help="How strongly to regularise. By default, validation chooses."),
    ] = None
    balanced: Annotated[
        bool,
        _method(
            "--balanced/--unbalanced",
            help="Give each class the same weight, however many rows it has.",
        ),
    ] = True
    seed: Annotated[
        int, _method(min=0, help="The same seed gives the same probe on one machine.")
    ] = 0

    def recipe(self, layers: tuple[int, ...] | None) -> "Recipe":
        from affectscope.probes.study import Recipe
        from affectscope.readers.registry import one_layer

        return Recipe(**dataclasses.asdict(self), layer=one_layer(layers))

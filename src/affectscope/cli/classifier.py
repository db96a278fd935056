import dataclasses
import functools
from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.console import print_json, tell, terminal, warn
from affectscope.cli.options import Json, check_plot, flag
from affectscope.core.errors import ConfigError, InputError, require_extra
from affectscope.core.progress import progress
from affectscope.core.safe import one_line
from affectscope.core.transcript import LabelledText

HELP = "Train, check and export the emotion classifier."
_TRAINING_PACKAGES = ("torch", "transformers", "onnx")
_HELD_OUT_SPLITS = ("dev", "val", "valid", "validation", "eval")

Data = Annotated[
    Path, typer.Argument(help="A CSV, TSV or JSONL file with a text and a label in each row.")
]
Folder = Annotated[Path, typer.Option("-o", "--output", help="Write the model to this folder.")]
_setting = functools.partial(typer.Option, rich_help_panel="Training")
_sampling = functools.partial(typer.Option, rich_help_panel="Rows")


@dataclasses.dataclass
class Columns:
    text_column: Annotated[
        str | None, flag("Rows", "--text-column", "COLUMN", "The column that holds the text.")
    ] = None
    label_column: Annotated[
        str | None, flag("Rows", "--label-column", "COLUMN", "The column that holds the label.")
    ] = None

    def read(self, path: Path) -> list[LabelledText]:
        from affectscope.cli.logs import report_problems
        from affectscope.inputs.labelled import read_labelled
        from affectscope.inputs.records import Problems

        problems = Problems()
        rows = read_labelled(path, problems, self.text_column, self.label_column)
        report_problems(problems)
        return rows


@dataclasses.dataclass
class TrainingOptions:
    epochs: Annotated[
        int,
        _setting(
            min=1, help="Pass over the rows this many times. The best epoch by macro-F1 is kept."
        ),
    ] = 3
    batch_size: Annotated[int, _setting(min=1, help="Train on this many rows in each step.")] = 32
    learning_rate: Annotated[
        float, _setting(min=0, max=1, help="The learning rate of the encoder.")
    ] = 1e-4
    head_learning_rate: Annotated[
        float, _setting(min=0, max=1, help="The learning rate of the last layer.")
    ] = 2e-3
    weight_decay: Annotated[
        float, _setting(min=0, max=1, help="The weight decay of the AdamW optimiser.")
    ] = 0.01
    warmup: Annotated[
        float,
        _setting(min=0, max=1, help="The share of all steps over which the learning rate rises."),
    ] = 0.06
    seed: Annotated[int, _setting(min=0, max=2**32, help="The same seed gives the same model.")] = 0
    device: Annotated[
        str, _setting(help="Train on cpu, cuda or mps. auto takes the best one present.")
    ] = "auto"


def train(
    data: Data,
    output: Folder,
    columns: Columns,
    training: TrainingOptions,
    base: Annotated[
        str | None,
        typer.Option(help="Start from this trained folder or hub encoder, not the shipped model."),
    ] = None,
    own_labels: Annotated[
        bool, _sampling("--own-labels", help="Use the file's labels, even where most are emotions.")
    ] = False,
    validation: Annotated[
        Path | None, _sampling(help="Validate each epoch on the rows of this file.")
    ] = None,
    validation_share: Annotated[
        float,
        _sampling(
            min=0, max=0.9, help="With no validation rows given, hold out this share of each class."
        ),
    ] = 0.15,
    goemotions: Annotated[
        str | None,
        _sampling(help="Mix in the GoEmotions data from this folder. Give 'hub' to download it."),
    ] = None,
    user_weight: Annotated[
        float,
        _sampling(min=0.01, help="How much one of your rows weighs against one of GoEmotions'."),
    ] = 3.0,
    min_per_class: Annotated[
        int, _sampling(min=0, help="Repeat the rows of a class that has fewer than this.")
    ] = 200,
    max_per_class: Annotated[
        int, _sampling(min=1, help="Sample down a class that has more rows than this.")
    ] = 3000,
    max_length: Annotated[
        int | None, _setting(min=8, help="How many tokens the model reads at once.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Fine-tune on your labelled rows. The same command resumes a run that was cut off.

    Example: `affectscope classifier train tickets.csv -o my-model`
    """
    require_extra("models", "Training", *_TRAINING_PACKAGES)
    rows = columns.read(data)
    rows, held_out = (rows, columns.read(validation)) if validation else _own_split(rows)

    from affectscope.core.devices import choose_device
    from affectscope.readers.classifier.training.loop import Schedule
    from affectscope.readers.classifier.training.tuning import Settings, fine_tune

    training.device = choose_device(training.device)
    sizes, schedule = (min_per_class, max_per_class), Schedule(**dataclasses.asdict(training))
    settings = Settings(
        base, own_labels, goemotions, user_weight, sizes, validation_share, max_length, schedule
    )
    with progress("Training") as advance:
        outcome = fine_tune(rows, output, settings, held_out, advance)
    if outcome.own_rows_left_out:
        warn(f"{outcome.own_rows_left_out:,} of your rows were left out by --max-per-class.")
    scores = outcome.macro_f1_by_epoch
    if as_json:
        print_json(outcome._asdict())
    else:
        print(one_line(f"Labels: {', '.join(outcome.labels)}"))
        print(f"Macro-F1 by epoch, on {outcome.validation_rows:,} held-out rows:", end=" ")
        print(
            ", ".join(f"{score:.3f}" for score in scores) + f". Kept the best, {max(scores):.3f}."
        )
    tell(f"Wrote {output}. Use it with --classifier {output}")


def _own_split(rows: list[LabelledText]) -> tuple[list[LabelledText], list[LabelledText] | None]:
    """A `split` column is obeyed, and its test rows are never touched."""
    from affectscope.inputs.labelled import column_values

    names = [name.lower() for name in column_values(rows, "split") or ["train"] * len(rows)]
    pairs = list(zip(rows, names, strict=True))
    training = [row for row, name in pairs if name not in (*_HELD_OUT_SPLITS, "test")]
    if not training:
        raise InputError("The split column leaves no row to train on. Mark some 'train'.")
    if tests := names.count("test"):
        from affectscope.readers.classifier.training.dataset import check_apart

        check_apart(training, [row for row, name in pairs if name == "test"])
        tell(f"Left out {tests:,} rows whose split is 'test'.")
    return training, [row for row, name in pairs if name in _HELD_OUT_SPLITS] or None


def evaluate(
    data: Data,
    columns: Columns,
    classifier: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODEL",
            help="A trained folder, a hub name or 'shipped'. Give two to compare them.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Also give the figures for each value of this column."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option("--plot", "-o", help="Save the confusion matrix as .png, .svg or .html."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check a classifier against labelled rows, or two side by side.

    Example: `affectscope classifier eval test.csv --classifier shipped --classifier my-model`
    """
    from affectscope.inputs.labelled import column_values
    from affectscope.readers.classifier import evaluation
    from affectscope.readers.classifier.report import confusion_chart, show_evaluation

    if len(classifier or ()) > 2:
        raise ConfigError("Give --classifier once, or twice to compare.")
    check_plot(plot, data)
    rows = columns.read(data)
    groups = column_values(rows, by) if by else None
    if by and not groups:
        raise InputError(f"{data}: no '{by}' among {', '.join(rows[0].record)}. Check --by.")
    with progress("Reading") as advance:
        runs = [evaluation.evaluate(source, rows, advance) for source in classifier or ["shipped"]]
    results = [run.to_dict(groups) for run in runs]
    changes = evaluation.changed_rows(*runs) if len(runs) > 1 else []
    if plot:
        from affectscope.core.charts import save_chart

        save_chart(confusion_chart(results), plot)
        tell(f"Wrote {plot}.")
    if as_json:
        print_json({"models": results, "changed": changes})
    else:
        show_evaluation(terminal(), results, by, changes)


def export(
    output: Folder,
    classifier: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="Export this trained folder. The default is the shipped model."
        ),
    ] = None,
    head: Annotated[
        str, typer.Option(help="Export this head: emotion, fine, dimensions or tone.")
    ] = "emotion",
) -> None:
    """Write a folder that transformers' text-classification pipeline loads.

    Example: `affectscope classifier export -o emotions`
    """
    require_extra("models", "Exporting", *_TRAINING_PACKAGES)
    from affectscope.readers.classifier.training.export import export as write_folder

    write_folder(classifier, output, head.lower())
    tell(f"Wrote {output}.")


COMMANDS = {"train": train, "eval": evaluate, "export": export}

import contextlib
import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.console import print_json, show_findings, tell, terminal
from affectscope.cli.judge_options import JudgeOptions
from affectscope.cli.options import Json, Lens, ModelOptions, OneProbe, TextFile, Words, check_plot
from affectscope.cli.probe_options import Compare, DatasetOptions, MethodOptions
from affectscope.cli.probe_risks import fit_risks
from affectscope.cli.read import given_text
from affectscope.core.errors import ConfigError, InputError
from affectscope.core.files import atomic_output, check_output

HELP = "Find, check and picture a direction in a model."
Data = Annotated[
    Path | None,
    typer.Argument(
        help="A file of labelled rows, or of pairs in the columns 'positive' and 'negative'. "
        "Without it, the shipped text of emotional states is used."
    ),
]


def fit(
    models: ModelOptions,
    rows: DatasetOptions,
    how: MethodOptions,
    judge: JudgeOptions,
    data: Data = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="Write the probe to this .safetensors file."),
    ] = None,
    risks: Annotated[
        bool,
        typer.Option(
            "--risks",
            help="Fit the risks on a log of replies: by its labels, or else by the text reader.",
        ),
    ] = False,
    compare: Compare = False,
    activations: Annotated[
        Path | None, typer.Option(help="Also write the rows' activations to this .npz file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Fit a probe for your concept. With no data, fit the one that --reader probe uses.

    Example: `affectscope probe fit replies.csv --name empathy -o empathy.safetensors`
    """
    for path in filter(None, (output, activations)):
        check_output(path, filter(None, (data, rows.positive_seeds, rows.negative_seeds)))
    if risks:
        if data is None:
            raise ConfigError("--risks needs replies, as in: probe fit chats.jsonl --risks")
        others = rows.group_column, rows.positive, rows.positive_seeds, rows.negative_seeds
        if any((*others, compare, activations)) or how != MethodOptions(seed=how.seed):
            raise ConfigError(
                "Of the flags for rows and method, --risks takes only --name, --label-column, "
                "--text-column and --seed."
            )
        fit_risks(data, models, rows, judge, output, how.seed, as_json)
        return
    if judge != JudgeOptions():
        raise ConfigError("--judge has no effect here. Add --risks.")
    dataset = rows.dataset(data)
    if dataset and not output:
        raise ConfigError("Say where to write the probe, as in: -o probe.safetensors")
    model, layers = models.load(encoders=True)

    from affectscope.activations import cache
    from affectscope.probes import checks, fitting, sources
    from affectscope.research.probe_page import show_fit

    if not output:
        cache.make_folder()
    study = fitting.run_study(dataset, model, how.recipe(layers), models.batch_size)
    probe, path = fitting.probe_from(study, model), output or sources.cached_path(model)
    probe.save(path)
    if activations:
        study.activations.save(activations)
    summary = {"model": model.name, "names": probe.names, **probe.directions.method}
    if compare:
        summary["methods"] = {t.title: checks.rivals(study, t) for t in study.dataset.targets}
    if as_json:
        print_json(summary)
    else:
        show_fit(terminal(), summary)
    tell(
        f"Wrote {path}. Use it with "
        + (f"--probe {path}" if output else f"--reader probe --model {model.name}")
    )


def report(
    models: ModelOptions,
    rows: DatasetOptions,
    how: MethodOptions,
    data: Data = None,
    probe: OneProbe = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the report, one HTML file, here.")
    ] = None,
    text: Annotated[
        str | None, typer.Option(help="Draw the heat map for this text. The default is a test row.")
    ] = None,
    colour_by: Annotated[
        str | None,
        typer.Option(
            "--colour-by",
            "--color-by",
            help="Colour the projection by this column, and not by the label.",
        ),
    ] = None,
    lens: Lens = None,
    as_json: Json = False,
) -> None:
    """Check a probe on held-out rows, beside controls such as shuffled labels.

    With --probe, that file is checked. Without it, a probe is fitted to the rows first.

    Example: `affectscope probe report replies.csv --probe empathy.safetensors -o probe.html`
    """
    from affectscope.probes import fitting
    from affectscope.probes.probe import refuse_risks
    from affectscope.probes.sources import attach, read_probe
    from affectscope.research.probe_page import probe_findings, probe_page
    from affectscope.research.probe_report import probe_report

    fitted = read_probe(probe) if probe else None
    if fitted:
        refuse_risks(fitted, "`probe fit --risks` gives its held-out scores.")
    if fitted and not fitted.has_moods:
        rows.name = rows.name or fitted.names[0].partition(":")[0]
        if not (data or rows.positive_seeds):
            source = fitted.method.get("data", {}).get("source", "labelled rows")
            raise InputError(
                f"A report needs the probe's rows too. Give {source} before the flags."
            )
    dataset = rows.dataset(data)
    models.model = models.model or (fitted and fitted.origin.name) or None
    with (
        atomic_output(output, filter(None, (data, probe)))
        if output
        else contextlib.nullcontext() as page
    ):
        model, layers = models.load(encoders=True)
        given = attach(fitted, model, probe) if fitted and probe else None
        recipe = how.recipe(layers)
        if given:
            recipe = dataclasses.replace(recipe, **given.settings)
        study = fitting.run_study(dataset, model, recipe, models.batch_size)
        names = tuple(name for target in study.dataset.targets for name in target.names)
        if given and given.directions.names != names:
            raise InputError(
                f"These rows' labels are not those of {probe}: {', '.join(given.names)}."
            )
        checked = given or fitting.probe_from(study, model)
        result = probe_report(study, checked, text, colour_by, lens)
        if page:
            page.write(probe_page(result))
    if as_json:
        print_json(result)
    else:
        show_findings(probe_findings(result))
    tell(f"Wrote {output}." if output else "Add -o probe.html for the charts.")


def show(
    models: ModelOptions,
    words: Words = None,
    file: TextFile = None,
    probe: OneProbe = None,
    name: Annotated[
        str | None, typer.Option(help="Show this score of the probe. The default is its first.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option("--plot", "-o", help="Save the heat map as .png, .svg or .html.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a text's score for each token, at each layer.

    Example: `affectscope probe show "We won, but the dog died." --plot heat.png`
    """
    from affectscope.core.charts import save_chart
    from affectscope.probes.timeline import timeline
    from affectscope.research.probe_charts import timeline_chart
    from affectscope.research.probe_page import show_timeline

    check_plot(plot, file, probe)
    text, (loaded, layers) = given_text(words, file), models.load_probe(probe)
    result = timeline(loaded, text, name) | ({"layer": layers[0]} if layers else {})
    if plot:
        save_chart(timeline_chart(result), plot)
        tell(f"Wrote {plot}.")
    if as_json:
        print_json(result)
    else:
        show_timeline(terminal(), result)


def export(
    models: ModelOptions,
    output: Annotated[
        Path, typer.Option("-o", "--output", help="Write the arrays to this .npz file.")
    ],
    probe: OneProbe = None,
) -> None:
    """Write a probe's directions as NumPy arrays.

    Example: `affectscope probe export --probe empathy.safetensors -o empathy.npz`
    """
    check_output(output, filter(None, [probe]))
    models.load_probe(probe)[0].save_arrays(output)
    tell(f"Wrote {output}.")


def import_(
    models: ModelOptions,
    direction: Annotated[Path, typer.Argument(help="A NumPy .npy file that holds one vector.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", help="Write the probe to this .safetensors file.")
    ],
    name: Annotated[
        str | None,
        typer.Option(help="What to call the concept. The default is the vector's file name."),
    ] = None,
) -> None:
    """Make a probe of a direction that was found elsewhere. It needs --layer.

    Example: `affectscope probe import honesty.npy --layer 18 -o honesty.safetensors`
    """
    import numpy as np

    from affectscope.probes import Probe

    check_output(output, [direction])
    try:
        vector = np.asarray(np.load(direction, allow_pickle=False), np.float32)
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise InputError(
            f"Cannot read {direction} as one array. Write it with numpy.save."
        ) from error
    model, layers = models.load(encoders=True)
    if not layers or layers[1:]:
        raise ConfigError("Say which one layer the direction is for, with --layer.")
    Probe.from_direction(vector, layers[0], name or direction.stem, model).save(output)
    tell(f"Wrote {output}. Use it with --probe {output}")


COMMANDS = {"fit": fit, "report": report, "show": show, "export": export, "import": import_}

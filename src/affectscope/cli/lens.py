import math
from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.console import print_json, tell, terminal, warn
from affectscope.cli.options import Axes, Json, Lens, ModelOptions, TextFile, Words
from affectscope.cli.read import given_text
from affectscope.core.errors import ConfigError
from affectscope.core.files import check_output, read_text
from affectscope.core.progress import progress
from affectscope.core.reading import MAX_TEXT_LENGTH

HELP = "Fit, check and look through the Jacobian lens."
_SHOWN_LAYERS = 6


def fit(
    models: ModelOptions,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            help="Write this .safetensors file. Without it, the fit goes in the cache.",
        ),
    ] = None,
    full: Annotated[
        bool,
        typer.Option(
            "--full", help="Fit whole matrices, which `lens readout` needs. A stopped run resumes."
        ),
    ] = False,
    file: Annotated[
        Path | None,
        typer.Option("-f", "--file", help="Fit on this plain text, in place of the shipped text."),
    ] = None,
    windows: Annotated[
        int, typer.Option(min=1, help="Fit on at most this many windows of 128 tokens.")
    ] = 24,
    axes: Axes = None,
) -> None:
    """Fit the lens to a model. Reading with a new model does this by itself.

    Example: `affectscope lens fit --model openai-community/gpt2 -o gpt2.safetensors`
    """
    if full and axes:
        raise ConfigError("Whole matrices serve any axes. Give --axes when you read with them.")
    if output:
        check_output(output, filter(None, (file, axes)))
    corpus = read_text(file, MAX_TEXT_LENGTH) if file else None
    model, layers = models.load()

    from affectscope.activations import cache, storage
    from affectscope.lens import fitting, sources
    from affectscope.lens.axes import load_axes
    from affectscope.lens.jacobian import fitting_windows
    from affectscope.lens.matrices import fit_matrices

    if not output:
        cache.make_folder()
    if full:
        path = output or sources.cached_matrices_path(model)
        checkpoint = path.with_name(f"{path.name}.checkpoint")
        chosen = fitting_windows(model, fitting.plain_text() if corpus is None else corpus, windows)
        with progress("Fitting whole matrices") as advance:
            layers = layers or tuple(range(max(model.depth - 1, 1)))
            matrices = fit_matrices(model, layers, chosen, checkpoint, models.batch_size, advance)
        storage.write(path, matrices.to_stored(model))
        checkpoint.unlink()
    else:
        anchors, layers = load_axes(axes), layers or fitting.default_layers(model.depth)
        path = output or sources.cached_axes_path(model, anchors, layers)
        directions = fitting.fit_axes(
            model, anchors, layers, text=corpus, windows=windows, batch_size=models.batch_size
        )
        storage.write(path, directions.to_stored())
    tell(f"Wrote {path}." + (f" Use it with --lens {path}" if output else ""))


def readout(
    models: ModelOptions,
    words: Words = None,
    file: TextFile = None,
    top_k: Annotated[
        int, typer.Option(min=1, max=100, help="Show this many tokens for each position and layer.")
    ] = 5,
    lens: Lens = None,
    as_json: Json = False,
) -> None:
    """Show what each position is poised to say, at each layer. Run `lens fit --full` first.

    Example: `affectscope lens readout "The funeral is on" --top-k 5 --lens full.safetensors`
    """
    text = given_text(words, file)
    model, asked = models.load()

    from affectscope.lens import sources
    from affectscope.lens.matrices import Matrices
    from affectscope.lens.readout import readout as top_tokens
    from affectscope.research.lens_report import show_readout

    kept = sources.cached_matrices_path(model)
    matrices = sources.open_lens(lens or kept, model) if lens or kept.is_file() else None
    if matrices is None:
        warn(
            "No whole matrices, so this is the plain logit lens. "
            "Fit them with: affectscope lens fit --full"
        )
        layers = list(asked or range(model.depth))
    elif isinstance(matrices, Matrices):
        layers = matrices.chosen(asked, list(matrices.by_layer))
    else:
        raise ConfigError(
            f"{lens} holds only axes. Fit whole matrices with: affectscope lens fit --full"
        )
    if not (asked or as_json):
        layers = sorted(layers[:: -math.ceil(len(layers) / _SHOWN_LAYERS)])
    positions = top_tokens(model, matrices, text, layers, top_k)
    if as_json:
        print_json(
            {
                "model": model.name,
                "lens": "jacobian" if matrices else "logit",
                "positions": positions,
            }
        )
    else:
        show_readout(terminal(), positions)


def check(
    models: ModelOptions, lens: Lens = None, axes: Axes = None, as_json: Json = False
) -> None:
    """Test the lens on texts that never name their mood.

    It exits with 1 if the mean AUC is under 0.75.

    Example: `affectscope lens check --model HuggingFaceTB/SmolLM2-135M-Instruct`
    """
    model, layers = models.load()

    from affectscope.activations.reader import DirectionReader
    from affectscope.lens import battery
    from affectscope.lens.sources import find_directions
    from affectscope.research.lens_report import show_check

    directions = find_directions(model, lens, axes, layers, models.batch_size)
    result = battery.check(DirectionReader("lens", model, directions, batch_size=models.batch_size))
    if as_json:
        print_json(result)
    else:
        show_check(terminal(), result)
    if not result["passed"]:
        raise typer.Exit(1)


COMMANDS = {"fit": fit, "readout": readout, "check": check}

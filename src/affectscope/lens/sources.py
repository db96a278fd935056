"""Where a lens comes from: a file, the hub, the cache, the package, or a fit on first use."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from affectscope.activations import cache, storage
from affectscope.activations.directions import Directions
from affectscope.activations.model import LanguageModel
from affectscope.core.cache import cache_folder
from affectscope.core.errors import ConfigError
from affectscope.core.fingerprint import SCORING_VERSION, data_files, fingerprint
from affectscope.lens import matrices as matrices_format
from affectscope.lens.axes import DATA, Axes, AxesSource, axis_directions, load_axes
from affectscope.lens.fitting import calibrate, default_layers, fit_axes
from affectscope.lens.matrices import Matrices

SHIPPED = Path(__file__).with_name("fits")
_PUBLISHED_SUFFIX = "_jacobian_lens.pt"
Source = str | os.PathLike[str]


def find_directions(
    model: LanguageModel,
    lens: Source | None = None,
    axes: AxesSource = None,
    layers: Sequence[int] | None = None,
    batch_size: int | None = None,
) -> Directions:
    given = open_lens(lens, model) if lens else None
    if isinstance(given, Directions):
        if axes is not None or layers is not None:
            raise ConfigError(f"{lens} fixes its axes and layers. Leave out --axes and --layer.")
        return given
    anchors, preferred = load_axes(axes), default_layers(model.depth)
    if given:
        targets = axis_directions(model, anchors)
        vectors = {n: targets @ given.by_layer[n] for n in given.chosen(layers, preferred)}
        source = fingerprint(*(vector.numpy().tobytes() for vector in vectors.values()))
        path = cached_axes_path(model, anchors, list(vectors), source)
        return cache.directions_at(path) or cache.keep_directions(
            path, calibrate(model, anchors, vectors, {"windows": given.windows}, batch_size)
        )

    layers = layers or preferred
    path = cached_axes_path(model, anchors, layers)
    if cached := cache.directions_at(path):
        return cached
    shipped = _shipped(model, anchors, layers)
    if shipped is None:
        return cache.keep_directions(path, fit_axes(model, anchors, layers, batch_size=batch_size))
    if shipped.origin.digest == model.digest():
        return shipped
    # An adapted or quantised copy keeps the directions, but has a baseline of its own.
    return cache.keep_directions(
        path, calibrate(model, anchors, shipped.vectors, shipped.method, batch_size)
    )


def open_lens(source: Source, model: LanguageModel) -> Directions | Matrices:
    path = Path(source) if Path(source).is_file() else _download(os.fspath(source), model.name)
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if not is_safetensors:
        return Matrices.from_published(path, model)
    stored = storage.read(path)
    stored.origin.check(model, source, "lens")
    if "anchors" in stored.settings.get("method", ()):
        return Directions.from_stored(stored)
    if stored.kind == matrices_format.KIND:
        return Matrices.from_stored(stored)
    raise ConfigError(f"{source} is not a lens. Give a probe to --probe, or let a fit finish.")


def cached_axes_path(
    model: LanguageModel, axes: Axes, layers: Sequence[int], source: str = ""
) -> Path:
    job = repr((axes, list(layers), source, model.tokens.start))
    key = fingerprint(model.digest(), job, SCORING_VERSION, *data_files(DATA))
    return cache_folder() / f"lens-{key}.safetensors"


def cached_matrices_path(model: LanguageModel) -> Path:
    return cache_folder() / f"jacobians-{model.digest()}.safetensors"


def _shipped(model: LanguageModel, axes: Axes, layers: Sequence[int]) -> Directions | None:
    for path in sorted(SHIPPED.glob("*.safetensors")):
        fit = Directions.from_stored(storage.read(path))
        same_job = (list(fit.method["anchors"].items()), list(fit.vectors)) == (
            list(axes.items()),
            list(layers),
        )
        if same_job and fit.origin.is_kin_of(model):
            return fit
    return None


def _download(source: str, model_name: str) -> Path:
    """`owner/repo/path` is that file. `owner/repo` is the lens there with the model's name.

    `repo@revision` pins either to a branch, tag or commit, as in the hub's own paths.
    """
    from huggingface_hub import hf_hub_download, list_repo_files
    from huggingface_hub.errors import RevisionNotFoundError

    owner, *rest = source.split("/", 2)
    if (
        not rest
        or Path(owner or "/").is_dir()
        or (len(rest) == 1 and source.endswith((".pt", ".safetensors")))
    ):
        raise ConfigError(f"There is no lens file {source}. Give a file, or OWNER/REPO on the hub.")
    repo, _, pinned = f"{owner}/{rest[0]}".partition("@")
    revision, wanted = unquote(pinned) or None, (Path(model_name).name + _PUBLISHED_SUFFIX).lower()
    try:
        names = rest[1:] or [
            name
            for name in sorted(list_repo_files(repo, revision=revision))
            if PurePosixPath(name).name.lower() == wanted
        ]
        if names:
            return Path(hf_hub_download(repo, names[0], revision=revision))
    except RevisionNotFoundError as error:
        raise ConfigError(
            f"{repo} has no revision '{revision}'. Put a branch, tag or commit of it after the @."
        ) from error
    except Exception as error:  # the hub's errors share no base class with its HTTP client's
        raise ConfigError(
            f"{source} is no file here, and the hub did not give it ({type(error).__name__}). "
            "Check its name and your connection."
        ) from error
    raise ConfigError(
        f"{repo} has no lens for '{model_name}'. Name one as {repo}/PATH, or leave out --lens."
    )

"""Every layer's pooled activations for a set of rows: one pass, kept for the next method."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from affectscope.activations import cache, pooling
from affectscope.activations.batching import Item
from affectscope.activations.directions import PLAIN
from affectscope.activations.model import LanguageModel
from affectscope.activations.storage import Origin, Stored
from affectscope.activations.templates import Chat
from affectscope.core.cache import cache_folder
from affectscope.core.errors import ConfigError, InputError
from affectscope.core.files import replacing
from affectscope.core.fingerprint import SCORING_VERSION, fingerprint
from affectscope.core.progress import progress
from affectscope.core.transcript import Turn
from affectscope.probes.dataset import Row


@dataclass(frozen=True)
class Activations:
    ids: list[str]
    values: NDArray[np.float32]  # [row, layer, width]
    norms: NDArray[np.float32]  # by layer: a single token's, in the median row

    def save(self, path: str | os.PathLike[str]) -> None:
        """As NumPy's .npz, with `ids`, `activations` and `norms`."""
        with replacing(Path(path)) as target, target.open("wb") as file:
            np.savez(file, ids=np.array(self.ids), activations=self.values, norms=self.norms)


def collect_activations(
    texts: Sequence[str | Row],
    model: Any = None,
    *,
    ids: Sequence[object] | None = None,
    pooling_by: str = "mean",
    batch_size: int | None = None,
    label: str = "Reading the rows",
) -> Activations:
    """`label` is for the progress bar."""
    if pooling_by not in pooling.POOLINGS:
        raise ConfigError(f"Unknown --pooling '{pooling_by}'. Choose mean or last.")
    rows = [Row(t, str(at), str(at)) if isinstance(t, str) else t for at, t in enumerate(texts)]
    if not rows or (ids is not None and len(ids) != len(rows)):
        raise InputError("Give at least one text, and as many ids, if any, as there are texts.")
    loaded = LanguageModel.load(model, encoders=True)
    items, places = items_to_run(rows, as_chats=not loaded.is_encoder)
    job = repr((items, places, loaded.dtype, loaded.tokens.tokenizer.chat_template))
    key = fingerprint(loaded.digest(), job, SCORING_VERSION)
    path = cache_folder() / f"activations-{key}.safetensors"
    if not (stored := cache.stored_at(path)):
        tensors = _pass(loaded, rows, items, places, batch_size, label)
        cache.keep(path, stored := Stored("activations", Origin.of(loaded), {}, tensors))
    names = [row.id for row in rows] if ids is None else list(map(str, ids))
    return Activations(names, stored.tensors[pooling_by].numpy(), stored.tensors["norms"].numpy())


def items_to_run(rows: Sequence[Row], *, as_chats: bool) -> tuple[list[Item], list[list[int]]]:
    """The texts and conversations to run, and for each the rows that it holds."""
    members: dict[int | str, list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        members[row.group if as_chats and row.use != PLAIN else at].append(at)
    items: list[Item] = [
        rows[key].text
        if isinstance(key, int)
        else Chat([Turn(rows[at].text, rows[at].use) for at in places])
        for key, places in members.items()
    ]
    return items, list(members.values())


def _pass(
    model: LanguageModel,
    rows: Sequence[Row],
    items: Sequence[Item],
    places: Sequence[list[int]],
    batch_size: int | None,
    label: str,
) -> dict[str, torch.Tensor]:
    mean, last = (torch.empty(len(rows), model.depth, model.width) for _ in range(2))
    norms = torch.empty(len(rows), model.depth)
    # In order of length, so that a batch holds little padding.
    order = sorted(range(len(items)), key=lambda at: sum(len(rows[row].text) for row in places[at]))
    states = pooling.pooled_states(model, [items[at] for at in order], batch_size)
    done, total = 0, sum(len(row.text) for row in rows)
    with progress(label) as advance:
        for at, by_turn in zip(order, states, strict=True):
            for turn, row in enumerate(places[at]):
                if turn not in by_turn:
                    raise InputError(f"Row {rows[row].id} has no text to read. Remove it.")
                mean[row], last[row], norms[row], _ = by_turn[turn]
                advance(done := done + len(rows[row].text), total)
    return {"mean": mean, "last": last, "norms": norms.median(0).values}

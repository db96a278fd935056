"""One direction's score for each token of a text, at every layer."""

from typing import Any

import numpy as np
import torch

from affectscope.activations.directions import NEUTRAL
from affectscope.activations.projection import OVERFLOWED, Projected
from affectscope.activations.verdicts import whole_characters
from affectscope.core.errors import ConfigError, InputError
from affectscope.probes.probe import Probe, refuse_risks

MOST_TOKENS = 256


def timeline(probe: Probe, text: str, name: str | None = None) -> dict[str, Any]:
    """Each layer is read by its own fit. A state or a class is given as its probability."""
    model, directions, place = probe.model, probe.directions, probe.place_of(name)
    refuse_risks(directions, "`score --reader probe` gives the sentence at fault.")
    token_ids, offsets = model.tokens.encode(text)
    most = min(MOST_TOKENS, model.longest - 1)
    if not 0 < len(token_ids) <= most:
        raise InputError(
            f"A heat map takes 1 to {most} tokens, and this text has {len(token_ids):,}."
        )
    by_layer = model.states([[model.tokens.start, *token_ids]], range(model.depth))
    states = torch.stack([state[0, 1 : 1 + len(token_ids)] for state in by_layer.values()])
    means, spreads = directions.extras["layer_baselines"][:, :, None].unbind(1)
    scores = (states @ directions.extras["layer_vectors"].mT - means) / spreads
    if not scores.isfinite().all():
        raise ConfigError(OVERFLOWED)
    name = directions.names[place]
    readout = directions.readouts[name]
    if readout == "mood":
        scores = scores - scores[..., directions.names.index(NEUTRAL), None]
    shown = (
        scores.softmax(-1)
        if readout == "class"
        else scores.sigmoid()
        if readout in ("mood", "probability")
        else scores
    )
    values = shown[..., place].T.double().numpy()
    return {
        "name": name,
        "is_probability": readout not in ("dimension", "scale"),
        "layer": probe.layer,
        "tokens": [
            {
                "token": text[start:end],
                "start": start,
                "end": end,
                "layers": values[rows].mean(0).round(4).tolist(),
            }
            for start, end, rows in whole_characters(Projected(values, np.array(offsets)))
        ],
    }

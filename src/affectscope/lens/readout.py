"""What each state is poised to say: the top tokens of `unembed(J h)`."""

from collections.abc import Sequence
from typing import Any

import torch

from affectscope.activations.model import LanguageModel
from affectscope.core.errors import InputError
from affectscope.lens.matrices import Matrices

MOST_TOKENS = 512


@torch.no_grad()
def readout(
    model: LanguageModel, matrices: Matrices | None, text: str, layers: Sequence[int], top_k: int
) -> list[dict[str, Any]]:
    """Each token's span, and the likeliest tokens by layer. No matrices gives the logit lens."""
    token_ids, offsets = model.tokens.encode(text)
    most = min(MOST_TOKENS, model.longest - 1)
    if not 0 < len(token_ids) <= most:
        raise InputError(
            f"A readout takes 1 to {most} tokens, and this text has {len(token_ids):,}."
        )
    positions: list[dict[str, Any]] = [
        {"token": text[start:end], "start": start, "end": end, "layers": {}}
        for start, end in offsets
    ]
    for layer, states in model.states([[model.tokens.start, *token_ids]], layers).items():
        carried = states[0, 1:] @ matrices.by_layer[layer].T if matrices else states[0, 1:]
        shares = model.parts.logits(carried).softmax(-1)
        best = shares.topk(min(top_k, shares.shape[-1]))
        for position, ids, values in zip(
            positions, best.indices.tolist(), best.values.tolist(), strict=True
        ):
            position["layers"][layer] = [
                {"token": model.tokens.decode(token_id), "probability": round(value, 4)}
                for token_id, value in zip(ids, values, strict=True)
            ]
    return positions

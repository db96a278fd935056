"""The Jacobian lens's estimator, `J = E[∂h_final / ∂h_layer]`, for any rows of J."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from affectscope.activations.loading import memory_explained
from affectscope.activations.model import LanguageModel
from affectscope.core.errors import ConfigError, InputError

WINDOW = 128
SKIPPED = 16  # early positions are attention sinks, and unlike the rest


def fitting_windows(model: LanguageModel, text: str, count: int) -> list[list[int]]:
    """At most `count` full windows, spread evenly over the text."""
    length = min(WINDOW, model.longest)
    windows = [
        w.token_ids for w in model.tokens.windows(text, length, 0) if len(w.token_ids) == length
    ]
    if not windows:
        raise InputError(f"The text to fit on is under one window of {length} tokens. Give more.")
    count = min(count, len(windows))
    return [windows[at * len(windows) // count] for at in range(count)]


def pull_back(
    model: LanguageModel,
    windows: Sequence[list[int]],
    layers: Sequence[int],
    cotangents: Tensor,
    on_pass: Callable[[], None] = lambda: None,
) -> Tensor:
    """`cotangents @ J` for each layer, summed over one batch of windows: [layer, row, width].

    One backward pass a row puts the cotangent at every target position at once. The gradient is
    then averaged over source positions. The last position predicts nothing, and is left out.
    """
    states: dict[int, Tensor] = {}

    def keep(layer: int, state: Tensor) -> Tensor:
        if not states:
            torch.set_grad_enabled(True)  # the blocks before this need no graph
            state = state.detach().requires_grad_()
        states[layer] = state
        return state

    with torch.inference_mode(False), torch.no_grad():
        model.run(windows, [*layers, model.depth - 1], keep)
    final, sources = states[model.depth - 1], [states[layer] for layer in layers]
    valid = slice(min(SKIPPED, len(windows[0]) // 2), -1)
    rows = []
    for cotangent in cotangents:
        spread = torch.zeros_like(final)
        spread[:, valid] = cotangent.to(final)
        with memory_explained():
            gradients = torch.autograd.grad(final, sources, spread, retain_graph=True)
        rows.append(torch.stack([g[:, valid].float().mean(1).sum(0).cpu() for g in gradients]))
        on_pass()
    result = torch.stack(rows, 1)
    if not result.isfinite().all():
        raise ConfigError("The gradients overflowed. Fit with --dtype bfloat16 or float32.")
    return result

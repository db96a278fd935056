"""Push a model's state along a probe's direction, hold it in a range, or take the direction out."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from affectscope.activations.directions import NEUTRAL
from affectscope.activations.model import Visitor
from affectscope.core.errors import ConfigError
from affectscope.policy import Policy, load_policy
from affectscope.probes.probe import Probe

# Both were chosen on trial prompts, for the most change of mood for the least loss of fluency.
_DEPTH = 0.65
NORMS_A_STRENGTH = 0.4  # so that 0.5 is strong but fluent
_ODDS_LIMIT = 1e-6


def default_layers(probe: Probe) -> tuple[int, ...]:
    has_one = probe.directions.has_faults or probe.directions.method["method"] == "imported"
    return (probe.layer if has_one else round(_DEPTH * (probe.model.depth - 1)),)


@contextlib.contextmanager
def steering(
    probe: Probe,
    toward: str | None = None,
    strength: float | None = None,
    *,
    layers: Sequence[int] | None = None,
    remove: bool = False,
    clamp: tuple[float, float] | None = None,
    policy: str | os.PathLike[str] | Policy | None = None,
    random_seed: int | None = None,
) -> Iterator[dict[str, Any]]:
    """Inside the block, every pass of `probe.model` is steered. It gives the note that says so.

    A `strength` of 1 adds 0.4 of the layer's typical norm, and several layers share it.
    `clamp` is a range of the probe's own score. `random_seed` swaps in a random direction.
    """
    model, place = probe.model, probe.place_of(toward)
    if model.is_encoder:
        raise ConfigError(f"'{model.name}' is an encoder, and writes nothing to steer.")
    if (strength is not None) + remove + (clamp is not None) != 1:
        raise ConfigError("Give just one of --strength, --remove and --clamp.")
    if not math.isfinite(strength or 0) or (clamp and not clamp[0] <= clamp[1]):
        raise ConfigError("A strength is a finite number, and a clamp goes from low to high.")
    name = probe.directions.names[place]
    rules = load_policy(policy).steering
    is_risk = probe.directions.has_faults
    # A risk's score is a probability, so a clamp with no floor can only lower it.
    towards = (not is_risk or clamp[0] > 0) if clamp else (strength or 0) > 0
    action, limit = rules.permit(
        name.rpartition(":")[2], strength or 0.0, towards=towards, is_risk=is_risk
    )
    every = (probe.layer,) if is_risk else range(model.depth)
    usual = every if remove else (probe.layer,) if clamp else default_layers(probe)
    chosen = model.check_layers(usual if layers is None else layers)
    if is_risk and strength is None and chosen != every:
        raise ConfigError(
            f"A risk is clamped or removed only where it is read: --layer {probe.layer}."
        )

    units = probe.by_layer("steering")[:, place]
    if random_seed is not None:
        noise = torch.randn(model.width, generator=torch.Generator().manual_seed(random_seed))
        units = (noise / noise.norm()).expand_as(units)
    if clamp:
        edit = _clamping(probe, place, units, clamp, limit * NORMS_A_STRENGTH / len(chosen))
    else:
        edit = (
            _removing(probe, units)
            if remove
            else _pushing(probe, units, (strength or 0) / len(chosen))
        )
    note = {
        "direction": name if random_seed is None else "random",
        "mode": "clamp" if clamp else "remove" if remove else "add",
        "strength": strength,
        "clamp": clamp and [bound if math.isfinite(bound) else None for bound in clamp],
        "layers": list(chosen),
        "policy": action,
    }
    with model.editing(chosen, edit, note):
        yield note


def _pushing(probe: Probe, units: Tensor, strength: float) -> Visitor:
    shifts = units * probe.directions.extras["norms"][:, None] * strength * NORMS_A_STRENGTH
    return lambda layer, state: state + shifts[layer].to(state) if strength else None


def _removing(probe: Probe, units: Tensor) -> Visitor:
    """Every state gets the usual amount of the direction. Zero would be far from any real state."""
    centres, norms = probe.by_layer("centres"), probe.by_layer("norms")

    def edit(layer: int, state: Tensor) -> Tensor:
        unit, centre = (part[layer].to(state.device) for part in (units, centres))
        excess = (state.float() - centre) @ unit * _ordinary(state, norms[layer])
        return state - (excess[..., None] * unit).to(state.dtype)

    return edit


def _clamping(
    probe: Probe, place: int, units: Tensor, clamp: tuple[float, float], limit: float
) -> Visitor:
    directions, extras = probe.directions, probe.directions.extras
    means, spreads = probe.by_layer("layer_baselines").unbind(1)
    weights, biases = probe.by_layer("layer_vectors") / spreads[..., None], -means / spreads
    readout = directions.readouts[directions.names[place]]
    # A state's score is its odds against neutral, and a class's against the mean class.
    mix = torch.eye(len(directions.names))[place]
    if readout == "mood":
        mix[directions.names.index(NEUTRAL)] = -1
    elif readout == "class":
        mix -= 1 / len(mix)
    bounds = torch.tensor(clamp, dtype=torch.float32)
    if readout not in ("dimension", "scale"):
        bounds = bounds.logit(_ODDS_LIMIT)
    low, high = bounds.tolist()

    def edit(layer: int, state: Tensor) -> Tensor:
        weight, unit = (mix @ weights[layer]).to(state.device), units[layer].to(state.device)
        score = state.float() @ weight + float(mix @ biases[layer])
        norm, slope = float(extras["norms"][layer]), float(weight @ unit) or math.inf
        push = ((score.clamp(low, high) - score) / slope).clamp(-limit * norm, limit * norm)
        return state + ((push * _ordinary(state, norm))[..., None] * unit).to(state.dtype)

    return edit


def _ordinary(state: Tensor, norm: Tensor | float) -> Tensor:
    """An attention sink is many times the usual size, and the model breaks without it."""
    return torch.as_tensor(state.float().norm(dim=-1) < 4 * float(norm))

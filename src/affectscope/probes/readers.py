"""Readers for a set of probes. Those that can share a forward pass do."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from affectscope.activations.directions import Baseline, Directions
from affectscope.activations.reader import DirectionReader
from affectscope.core.errors import ConfigError
from affectscope.probes.probe import Probe


def probe_readers(probes: Sequence[Probe], **options: Any) -> list[DirectionReader]:
    names = Counter(name for probe in probes for name in probe.names)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ConfigError(f"Two probes are called '{repeated[0]}'. Fit one with another --name.")
    alike: dict[object, list[Probe]] = defaultdict(list)
    for probe in probes:
        alike[id(probe.model), probe.directions.pooling, *probe.directions.baselines].append(probe)
    return [
        DirectionReader("probe", group[0].model, _stacked([p.directions for p in group]), **options)
        for group in alike.values()
    ]


def _stacked(parts: Sequence[Directions]) -> Directions:
    first = parts[0]
    if len(parts) == 1:
        return first
    width = next(iter(first.vectors.values())).shape[1]
    vectors = {
        layer: torch.cat([p.vectors.get(layer, torch.zeros(len(p.names), width)) for p in parts])
        for layer in sorted({layer for part in parts for layer in part.vectors})
    }
    baselines = {}
    for use in first.baselines:
        means, spreads, gates, token_gates = zip(
            *(part.baselines[use] for part in parts), strict=True
        )
        baselines[use] = Baseline(
            np.concatenate(means), np.concatenate(spreads), max(gates), max(token_gates)
        )
    readouts = {name: readout for part in parts for name, readout in part.readouts.items()}
    return Directions(readouts, vectors, baselines, first.origin, {}, first.pooling)

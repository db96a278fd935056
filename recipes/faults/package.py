"""Calibrate a round's model on the dev split, and put it in the package.

python -m recipes.faults.package DATA BASE WORK ROUND
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch.nn import functional

from affectscope.core.files import staged
from affectscope.readers.classifier.exchange import FAULT_OUTPUTS, SITUATION_OUTPUTS
from affectscope.readers.classifier.folder import EXCHANGE, SHIPPED
from affectscope.readers.classifier.training import storage
from recipes.faults.batches import targets
from recipes.faults.exchanges import Exchange, everything
from recipes.faults.train import MAX_LENGTH, predict, trained

_SHRINKAGE = 6.0  # draws each output's gain and shift towards the common ones, as some are rare
_WRITTEN_WEIGHT = 0.3  # written cases are half faults, and would set the odds too high alone
# Log-odds. Real pain is told less plainly than in written cases, and on the dev split's real
# messages a score of a third was right five times in six.
_DISTRESS_SHIFT = 0.75


class WithStates(torch.nn.Module):
    """BERT for one window with no padding, which leaves out the graph's work on masks."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        bert, config = self.model.bert, self.model.config
        heads, width = config.num_attention_heads, config.hidden_size
        embeddings = bert.embeddings
        states = embeddings.LayerNorm(
            embeddings.word_embeddings(input_ids)
            + embeddings.position_embeddings.weight[: input_ids.shape[1]]
            + embeddings.token_type_embeddings.weight[0]
        )
        for layer in bert.encoder.layer:
            own, output = layer.attention.self, layer.attention.output
            query, key, value = (
                part(states).view(-1, heads, width // heads).transpose(0, 1)
                for part in (own.query, own.key, own.value)
            )
            attention = (query @ key.transpose(1, 2) * (width // heads) ** -0.5).softmax(-1)
            mixed = (attention @ value).transpose(0, 1).reshape(1, -1, width)
            states = output.LayerNorm(states + output.dense(mixed))
            hidden = functional.gelu(layer.intermediate.dense(states))
            states = layer.output.LayerNorm(states + layer.output.dense(hidden))
        return self.model.classifier(bert.pooler(states)), states


def calibration(
    exchanges: Sequence[Exchange], odds: NDArray[np.float32], names: Sequence[str]
) -> NDArray[np.float64]:
    """Platt's gain and shift for each output, on clear labels against none."""
    wanted, weights = np.array([targets(exchange, names) for exchange in exchanges]).transpose(
        2, 0, 1
    )
    counted = (weights > 0) & ((wanted == 0) | (wanted > 0.5))
    weights = counted * np.array([[1.0 if row.round else _WRITTEN_WEIGHT] for row in exchanges])
    signs = np.where(wanted > 0.5, -1, 1)

    def loss(flat: NDArray[np.float64]) -> float:
        gains, shifts = flat.reshape(2, -1)
        surprise = (np.logaddexp(0, signs * (odds * gains + shifts)) * weights).sum()
        return float(surprise + _SHRINKAGE * len(names) * (16 * gains.var() + shifts.var()))

    found = minimize(loss, np.repeat([1.0, 0.0], len(names)), method="L-BFGS-B")
    return np.asarray(found.x.reshape(2, -1))


def main(data: Path, base: Path, work: Path, round_: int) -> None:
    network, batcher, screen = trained(base, work, round_)
    dev = [row for row in everything(data) if row.split == "dev" and row.source != "one-liners"]
    odds = predict(network, batcher, dev)
    weights = {k: v.numpy() for k, v in network.state_dict().items() if not k.startswith("model.")}
    weights |= {f"screen.{name}": values for name, values in screen._asdict().items()}
    for name, outputs in (("situation", SITUATION_OUTPUTS), ("faults", FAULT_OUTPUTS)):
        gains, shifts = calibration(dev, getattr(odds, name), outputs)
        print(
            name,
            *(f"{x} {g:.2f} {s:+.2f};" for x, g, s in zip(outputs, gains, shifts, strict=True)),
        )
        weights |= {f"{name}.gain": gains, f"{name}.shift": shifts}
    weights["situation.shift"][SITUATION_OUTPUTS.index("distress")] += _DISTRESS_SHIFT

    packed = storage.load(base)
    packed.model, packed.max_length = network.model, MAX_LENGTH
    with staged(SHIPPED) as draft:
        storage.save(packed, draft, WithStates(network.model))
        np.savez(draft / EXCHANGE, **{k: v.astype(np.float16) for k, v in weights.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))

"""The encoder in torch: a stock sequence classifier whose outputs are cut into heads.

Using the stock class is what lets one head be exported for `transformers.pipeline`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from affectscope.core.errors import ConfigError
from affectscope.readers.classifier.heads import Head, head_slices

_START_MARGIN, _START_PENALTY = 3.0, 1.0


@dataclass
class Network:
    model: Any
    tokenizer: Any
    heads: tuple[Head, ...]
    max_length: int = 128

    def __post_init__(self) -> None:
        # These heads read only the first token, so the last block need not finish the others.
        if self.model.config.model_type in ("bert", "roberta"):
            self.model.base_model.encoder.layer[-1].attention.output.register_forward_pre_hook(
                lambda module, states: tuple(state[:, :1] for state in states)
            )

    @classmethod
    def from_base(cls, base: str, heads: Sequence[Head], max_length: int = 128) -> "Network":
        """A pretrained encoder with new, untrained heads."""
        model = AutoModelForSequenceClassification.from_pretrained(
            base,
            num_labels=sum(len(head.labels) for head in heads),
            ignore_mismatched_sizes=True,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            attn_implementation="eager",  # on short rows, the fused kernel's backward is slower
        )
        tokenizer = AutoTokenizer.from_pretrained(base, trust_remote_code=False)
        if tokenizer.pad_token is None:
            raise ConfigError(f"'{base}' is no encoder: it has no padding token")
        return cls(model, tokenizer, tuple(heads), max_length)

    @property
    def output_layer(self) -> torch.nn.Linear:
        return [layer for layer in self.model.modules() if isinstance(layer, torch.nn.Linear)][-1]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self.tokenizer(list(texts), truncation=True, max_length=self.max_length)
        return list(encoded["input_ids"])

    def forward(self, token_ids: Sequence[list[int]]) -> dict[str, torch.Tensor]:
        """Each head's raw outputs for one batch."""
        padded = self.tokenizer.pad({"input_ids": list(token_ids)}, return_tensors="pt")
        device = self.model.device
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device.type)):
            logits = self.model(**padded.to(device)).logits.float()
        return {name: logits[:, part] for name, part in head_slices(self.heads).items()}

    def predict(self, texts: Sequence[str], batch_size: int = 64) -> dict[str, NDArray[np.float32]]:
        """Each head's values, on the scale of its training targets."""
        token_ids = self.encode(texts)
        order = sorted(range(len(texts)), key=lambda row: len(token_ids[row]))
        values = {
            head.name: np.zeros((len(texts), len(head.labels)), np.float32) for head in self.heads
        }
        self.model.eval()
        with torch.inference_mode():
            for start in range(0, len(order), batch_size):
                rows = order[start : start + batch_size]
                outputs = self.forward([token_ids[row] for row in rows])
                for head in self.heads:
                    values[head.name][rows] = _activate(head, outputs[head.name]).cpu().numpy()
        return values

    def start_head(self, head: str, texts: Sequence[str], targets: ArrayLike) -> None:
        """Fit a new head to the features as they are. From noise, few rows would not do."""
        seen: list[torch.Tensor] = []
        order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
        with self.output_layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            self.model.eval()
            for start in range(0, len(order), 64):
                with torch.no_grad():
                    self.forward(self.encode([texts[row] for row in order[start : start + 64]]))
        features = torch.cat(seen).cpu().double()  # in this order, since MPS has no float64
        wanted = _START_MARGIN * torch.tensor(np.asarray(targets))[order].double()
        centred = features - features.mean(0)
        gram = centred.T @ centred
        ridge = _START_PENALTY * gram.diag().mean() * torch.eye(len(gram))
        weights = torch.linalg.solve(gram + ridge + 1e-9 * torch.eye(len(gram)), centred.T @ wanted)
        part = head_slices(self.heads)[head]
        self.output_layer.weight.data[part] = weights.T.to(self.output_layer.weight)
        self.output_layer.bias.data[part] = (-features.mean(0) @ weights).to(self.output_layer.bias)

    def rescale(self, head: str, gain: ArrayLike, shift: ArrayLike = 0.0) -> None:
        """Turn a head's raw outputs x into gain * x + shift, so that any export is calibrated."""
        layer, part = self.output_layer, head_slices(self.heads)[head]
        gains = torch.tensor(np.atleast_1d(gain), dtype=torch.float32)
        layer.weight.data[part] *= gains[:, None]
        layer.bias.data[part] = layer.bias.data[part] * gains + torch.tensor(np.asarray(shift))

    def replace_heads(self, heads: Sequence[Head]) -> None:
        """Keep the weights of the heads that stay the same; start the others afresh."""
        layer, old_slices = self.output_layer, head_slices(self.heads)
        weights, biases = [], []
        for head in heads:
            if head in self.heads:
                weights.append(layer.weight.data[old_slices[head.name]])
                biases.append(layer.bias.data[old_slices[head.name]])
            else:
                weights.append(torch.randn(len(head.labels), layer.in_features) * 0.02)
                biases.append(torch.zeros(len(head.labels)))
        layer.weight = torch.nn.Parameter(torch.cat(weights))
        layer.bias = torch.nn.Parameter(torch.cat(biases))
        layer.out_features = self.model.num_labels = self.model.config.num_labels = len(layer.bias)
        self.heads = tuple(heads)


def _activate(head: Head, outputs: torch.Tensor) -> torch.Tensor:
    if head.kind == "choice":
        return outputs.softmax(-1)
    return outputs.sigmoid() if head.kind == "independent" else outputs


@functools.cache
def _has_bfloat16(device: str) -> bool:
    """In hardware it doubles the speed. Emulated, it is far slower than float32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())

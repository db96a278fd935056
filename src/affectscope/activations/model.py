"""A decoder, seen through its residual stream."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from affectscope.activations.architecture import (
    encoder_parts,
    find_parts,
    is_encoder,
    several_streams,
)
from affectscope.activations.loading import load_pretrained, load_tokenizer, memory_explained
from affectscope.activations.tokens import Tokens
from affectscope.core.errors import ConfigError
from affectscope.core.fingerprint import fingerprint

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_SAMPLED = 64  # weights from each tensor
_ONE_PASS_AT_A_TIME = threading.RLock()  # hooks belong to a model, which threads may share

# Sees a block's output, as [text, position, width], and may give one to use in its place.
Visitor = Callable[[int, Tensor], Tensor | None]


class Enough(Exception):
    """Ends a forward pass early."""


class LanguageModel:
    def __init__(self, model: Any, tokenizer: Any = None, encoders: bool = False) -> None:
        """Takes a model that is already loaded, and leaves it as it was."""
        self.name = str(getattr(model, "name_or_path", "") or type(model).__name__)
        self.module, self.is_encoder = (
            model,
            encoders and is_encoder(getattr(model, "config", None)),
        )
        self.parts = (
            encoder_parts(model, self.name) if self.is_encoder else find_parts(model, self.name)
        )
        self.edits: list[dict[str, Any]] = []  # what `editing` is doing to the model just now
        self.tokens = Tokens(tokenizer or load_tokenizer(model.name_or_path))
        # Listed once: walking the tree takes most of a millisecond, and each token would do it.
        self._modules = list(self.parts.decoder.modules())
        self.depth = len(self.parts.blocks)
        self.width: int = self.parts.config.hidden_size
        self.longest: int = getattr(self.parts.config, "max_position_embeddings", None) or 2048
        self.longest -= (
            3 * self.is_encoder
        )  # its end token, and the two positions that RoBERTa skips
        self._embeddings = self.parts.decoder.get_input_embeddings()
        self.device = (
            torch.device("cpu")
            if self._embeddings.weight.is_meta
            else self._embeddings.weight.device
        )

    @classmethod
    def load(
        cls,
        model: Any = None,
        *,
        tokenizer: Any = None,
        device: str | None = None,
        dtype: str | None = None,
        revision: str | None = None,
        encoders: bool = False,
    ) -> "LanguageModel":
        """`model` is a hub name, a folder, or a loaded model. `encoders` admits one of those."""
        if model is None or isinstance(model, str | os.PathLike):
            loaded, own = load_pretrained(
                os.fspath(model or DEFAULT_MODEL), device, dtype, revision, encoders
            )
            return cls(loaded, tokenizer or own, encoders)
        if device or dtype or revision:
            raise ConfigError(
                "A loaded model is used as it is. Leave out device, dtype and revision."
            )
        return model if isinstance(model, cls) else cls(model, tokenizer, encoders)

    @torch.no_grad()
    def signature(self) -> Tensor:
        """A sample of the embeddings, which tells models apart but survives most quantising."""
        vocabulary = self.parts.config.vocab_size
        token_ids = torch.arange(0, min(vocabulary, 1024), 64, device=self.device)
        sample: Tensor = self._embeddings(token_ids)[:, :_SAMPLED].float().cpu()
        return sample.contiguous()

    def digest(self) -> str:
        """A hash of a sample of every weight, the same in any floating-point type."""
        parts: list[str | bytes] = [self.parts.config.model_type]
        for name, weight in self.parts.decoder.named_parameters():
            parts.append(name)
            if not weight.is_meta and type(weight) is torch.nn.Parameter:
                sample = weight.detach().flatten()[:: weight.numel() // _SAMPLED + 1]
                parts.append(
                    (sample.bfloat16().float() * 4096).round().int().cpu().numpy().tobytes()
                )
        return fingerprint(*parts)

    @property
    def dtype(self) -> torch.dtype:
        return torch.as_tensor(self._embeddings.weight).dtype

    def check_layers(self, layers: Iterable[int]) -> tuple[int, ...]:
        chosen = tuple(sorted(set(layers)))
        if not chosen or chosen[0] < 0 or chosen[-1] >= self.depth:
            wrong = next((layer for layer in chosen if not 0 <= layer < self.depth), "none")
            raise ConfigError(
                f"'{self.name}' has no layer {wrong}. Give --layer from 0 to {self.depth - 1}."
            )
        return chosen

    def run(self, rows: Sequence[Sequence[int]], layers: Iterable[int], visit: Visitor) -> None:
        """One forward pass that stops after the deepest of `layers`.

        Rows are padded on the right, where a causal model cannot see, so it needs no mask.
        """
        chosen = self.check_layers(layers)
        if self.is_encoder:
            rows = [[*row, self.tokens.tokenizer.sep_token_id] for row in rows]
        longest = max(map(len, rows))
        inputs: dict[str, Any] = {
            "input_ids": [[*row, *[self.tokens.start] * (longest - len(row))] for row in rows]
        }
        if self.is_encoder:
            inputs["attention_mask"] = [[at < len(row) for at in range(longest)] for row in rows]
        inputs = {name: torch.tensor(value, device=self.device) for name, value in inputs.items()}

        def visit_then_stop(layer: int, state: Tensor) -> Tensor | None:
            replacement = visit(layer, state)
            if layer == chosen[-1]:
                raise Enough
            return replacement

        with (
            self.hooked(chosen, visit_then_stop),
            memory_explained(),
            contextlib.suppress(Enough),
        ):
            self.parts.decoder(**inputs, use_cache=False)

    @contextlib.contextmanager
    def editing(self, layers: Iterable[int], edit: Visitor, note: dict[str, Any]) -> Iterator[None]:
        """Every pass inside the block goes through `edit`, and `edits` holds `note` meanwhile."""
        with self.hooked(self.check_layers(layers), edit):
            self.edits.append(note)
            try:
                yield
            finally:
                self.edits.pop()

    def states(self, rows: Sequence[Sequence[int]], layers: Iterable[int]) -> dict[int, Tensor]:
        """By layer: [row, position, width], in float32 on the CPU."""
        found: dict[int, Tensor] = {}
        with torch.no_grad():
            self.run(rows, layers, lambda layer, state: found.update({layer: state.float().cpu()}))
        return found

    @contextlib.contextmanager
    def hooked(self, layers: Sequence[int], visit: Visitor) -> Iterator[None]:
        """No other thread runs the model meanwhile, so `visit` sees only this one's passes."""

        def hook_for(layer: int) -> Callable[..., Any]:
            def hook(block: Any, inputs: Any, output: Any) -> Any:
                is_tuple = isinstance(output, tuple)
                state = output[0] if is_tuple else output
                if state.ndim != 3:
                    raise several_streams(self.name)
                replacement = visit(layer, state)
                if replacement is None:
                    return None
                return (replacement, *output[1:]) if is_tuple else replacement

            return hook

        with self.evaluating(), contextlib.ExitStack() as undo:
            for layer in layers:
                undo.enter_context(self.parts.blocks[layer].register_forward_hook(hook_for(layer)))
            yield

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Without dropout, which would make readings random, and for this thread alone."""
        with _ONE_PASS_AT_A_TIME, contextlib.ExitStack() as undo:
            for module in self._modules:
                if module.training:
                    module.training = False
                    undo.callback(setattr, module, "training", True)
            yield

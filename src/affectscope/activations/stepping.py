"""One text that grows, read along some directions with the KV cache."""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from affectscope.activations.directions import Scores
from affectscope.activations.loading import memory_explained
from affectscope.activations.model import Enough, LanguageModel
from affectscope.activations.projection import OVERFLOWED
from affectscope.core.errors import ConfigError

STEP_TOKENS = 64  # a long prompt is fed in parts, so that others get their turn between them


class Stepper:
    """It holds its hook, and the model, only for a step. Any number may share one model."""

    def __init__(
        self, model: LanguageModel, vectors: Mapping[int, Tensor], *, writes: bool = True
    ) -> None:
        """One that only reads stops each pass at its deepest layer, and has no `logits`."""
        self._model, self._vectors = model, dict(vectors)
        # transformers renamed this argument within version 5.
        renamed = "cache" in inspect.signature(model.parts.decoder.forward).parameters
        cache = DynamicCache(config=model.parts.config)
        self._cached: dict[str, Any] = {"cache" if renamed else "past_key_values": cache}
        # A recurrent layer's cache counts as begun only once the last such layer has run.
        kinds = getattr(model.parts.config, "layer_types", None) or ()
        self._stop_at = None if writes or "linear_attention" in kinds else max(vectors)
        self._writes = writes
        self.logits = torch.empty(0)  # for the token after the last one fed
        self.length = 0

    @torch.inference_mode()
    def feed(self, token_ids: Sequence[int], *, last: bool = False) -> Scores:
        """These tokens' scores, as [token, direction]. The `last` pass need give no `logits`."""
        stop_at = max(self._vectors) if last else self._stop_at
        by_layer: list[Tensor] = []

        def project(layer: int, state: Tensor) -> None:
            self._vectors[layer] = self._vectors[layer].to(state.device)
            by_layer.append(state[0].float() @ self._vectors[layer].T)
            if layer == stop_at:
                raise Enough

        inputs = torch.tensor([token_ids], device=self._model.device)
        with (
            self._model.hooked(list(self._vectors), project),
            memory_explained(),
            contextlib.suppress(Enough),
        ):
            output = self._model.module(
                input_ids=inputs, use_cache=True, logits_to_keep=1, **self._cached
            )
            if self._writes:
                self.logits = output.logits[0, -1].float().cpu()
        self.length += len(token_ids)
        scores: Scores = np.sum([part.cpu().numpy() for part in by_layer], axis=0)
        if not np.isfinite(scores).all():
            raise ConfigError(OVERFLOWED)
        return scores

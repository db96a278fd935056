"""Where each kind of decoder keeps its parts."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from affectscope.core.errors import ConfigError

# The decoder, from the whole model; then its blocks and its final norm, from the decoder.
_LAYOUTS = (
    ("model", "layers", "norm"),  # Llama, SmolLM2, Qwen, Gemma, Mistral, OLMo
    ("model.language_model", "layers", "norm"),  # Gemma 3 and Qwen3.5, beside a vision tower
    ("transformer", "h", "ln_f"),  # GPT-2, GPT-J, Falcon, BLOOM
    ("gpt_neox", "layers", "final_layer_norm"),  # Pythia
    ("model", "layers", "final_layernorm"),  # Phi
)
_KNOWN = "Use a Llama, SmolLM2, Qwen, Gemma 2 or 3, Mistral, Phi, Pythia or GPT-2 model."
# Settings by which a model keeps several residual streams side by side: Gemma 3n's, DeepSeek V4's.
_STREAM_COUNTS = ("altup_num_inputs", "hc_mult")
_LARGE = 100.0  # a size of input at which a norm's epsilon no longer counts


@dataclass(frozen=True)
class Parts:
    decoder: Any
    blocks: nn.ModuleList
    final_norm: nn.Module
    unembedding: nn.Module
    config: Any  # the decoder's own, where a model nests it

    def logits(self, states: Tensor) -> Tensor:
        """What the model would say from these last-layer states."""
        logits: Tensor = self.unembedding(self.final_norm(self._like_norm(states))).float()
        cap = getattr(self.config, "final_logit_softcapping", None)
        return torch.tanh(logits / cap) * cap if cap else logits

    @torch.no_grad()
    def logit_directions(self, token_ids: list[int]) -> Tensor:
        """For each token, the `v` for which `v @ state` is its logit, less the norm's division.

        The norm is measured, not read: that covers Gemma's `1 + weight`, and LayerNorm's centring.
        """
        signs = 1.0 - 2 * (torch.arange(self.config.hidden_size) % 2)
        probes = torch.stack([torch.zeros_like(signs), torch.ones_like(signs), signs]) * _LARGE
        at_zero, at_constant, at_signs = self.final_norm(self._like_norm(probes)).float().cpu()
        gain = (at_signs - at_zero) * signs
        directions: Tensor = self._unembedding_rows(token_ids) * gain
        if (at_constant - at_zero).norm() < 0.1 * gain.norm():
            directions -= directions.mean(-1, keepdim=True)
        return directions

    def _unembedding_rows(self, token_ids: list[int]) -> Tensor:
        weight = getattr(self.unembedding, "weight", None)
        if (
            type(self.unembedding) is nn.Linear
            and isinstance(weight, Tensor)
            and not weight.is_meta
        ):
            return weight[token_ids].float().cpu()
        # It is quantised, adapted or offloaded, so its weights are found by running it.
        basis = torch.cat(
            [torch.zeros(1, self.config.hidden_size), torch.eye(self.config.hidden_size)]
        )
        outputs = [
            self.unembedding(self._like_norm(rows))[:, token_ids] for rows in basis.split(256)
        ]
        columns = torch.cat(outputs).float().cpu()
        return (columns[1:] - columns[0]).T

    def _like_norm(self, states: Tensor) -> Tensor:
        like = next(self.final_norm.parameters(), None)
        like = next(self.decoder.parameters()) if like is None else like
        return states.to(like.dtype) if like.is_meta else states.to(like)


def find_parts(model: Any, name: str) -> Parts:
    if hasattr(model, "get_base_model"):  # PEFT's wrapper; its adapters sit in the blocks
        model = model.get_base_model()
    config = getattr(model, "config", None)
    if not hasattr(model, "get_output_embeddings") or config is None:
        raise ConfigError(
            f"model= takes a name or a transformers model, not {type(model).__name__}."
        )
    refuse_unreadable(config, name)
    unembedding = model.get_output_embeddings()
    if unembedding is None:
        raise ConfigError(f"'{name}' has no output layer. Load it with AutoModelForCausalLM.")
    modules = dict(model.named_modules())
    for decoder, blocks, norm in _LAYOUTS:
        found = [
            modules.get(path) for path in (decoder, f"{decoder}.{blocks}", f"{decoder}.{norm}")
        ]
        if None not in found:
            return Parts(found[0], found[1], found[2], unembedding, config.get_text_config())  # type: ignore[arg-type]
    raise ConfigError(
        f"'{name}' has the architecture '{config.model_type}', which affectscope does not know. "
        + _KNOWN
    )


def is_encoder(config: Any) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    masked = getattr(config, "model_type", None) in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return masked and not getattr(config, "is_encoder_decoder", False)


def encoder_parts(model: Any, name: str) -> Parts:
    """An encoder has blocks to read, and nothing to say."""
    for module in model.base_model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == model.config.num_hidden_layers:
            return Parts(model.base_model, module, nn.Identity(), nn.Identity(), model.config)
    raise ConfigError(f"Cannot find the blocks of '{name}'. Use a BERT, RoBERTa or MPNet encoder.")


def refuse_unreadable(config: Any, name: str) -> None:
    """By its config alone, so before its weights are fetched."""
    if (has_both := getattr(config, "is_encoder_decoder", False)) or is_encoder(config):
        kind = "an encoder-decoder" if has_both else "an encoder"
        raise ConfigError(
            f"'{name}' is {kind} ({config.model_type}). Give --model a decoder, "
            "such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    if any((getattr(config.get_text_config(), key, None) or 1) > 1 for key in _STREAM_COUNTS):
        raise several_streams(name)


def several_streams(name: str) -> ConfigError:
    return ConfigError(
        f"'{name}' keeps several states for each token, and a lens or probe reads one. {_KNOWN}"
    )

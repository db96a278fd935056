"""From a model's name to the model, or to one line that says what to do."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

from affectscope.activations.architecture import is_encoder, refuse_unreadable
from affectscope.core.devices import choose_device, choose_dtype, quiet_transformers
from affectscope.core.errors import AffectscopeError, ConfigError

_SMALLER = (
    "Use --dtype bfloat16, a smaller --batch-size or model, or --device auto over several GPUs."
)


def load_pretrained(
    name: str, device: str | None, dtype: str | None, revision: str | None, encoders: bool = False
) -> tuple[Any, Any]:
    """The model and its tokenizer. No pickle is loaded, and no code from the model's folder."""
    place = choose_device(device)
    precision = choose_dtype(dtype, place)
    spread = place == "cuda" and (device or "").lower() == "auto"
    source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    with _explained(name), memory_explained(), quiet_transformers():
        config = transformers.AutoConfig.from_pretrained(name, **source)
        maker: Any = transformers.AutoModel
        if not (encoders and is_encoder(config)):
            maker = transformers.AutoModelForCausalLM
            refuse_unreadable(config, name)
            if place == "cpu":
                _check_room(name, config, precision)
        model = maker.from_pretrained(
            name,
            dtype=precision,
            device_map="auto" if spread else None if place == "cpu" else place,
            use_safetensors=True,
            **source,
        )
        return model.eval(), transformers.AutoTokenizer.from_pretrained(name, **source)


def load_tokenizer(name: str) -> Any:
    if not name:
        raise ConfigError("This model has no name to find its tokenizer by. Pass tokenizer= too.")
    with _explained(name), quiet_transformers():
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)


@contextlib.contextmanager
def memory_explained() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA has an error class of its own for this.
        signs = ("out of memory", "allocate memory", "not enough memory")
        if isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs):
            raise ConfigError(f"The model ran out of memory. {_SMALLER}") from error
        raise


def _check_room(name: str, config: Any, dtype: torch.dtype) -> None:
    """Main memory gives no error when it runs out: the system kills the process."""
    if not hasattr(os, "sysconf") or getattr(config, "quantization_config", None):
        return
    with torch.device("meta"):
        shell = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    needed = shell.num_parameters() * dtype.itemsize
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise ConfigError(
            f"'{name}' needs {needed / 1e9:.0f} GB of memory, and there are {present / 1e9:.0f}. "
            + _SMALLER
        )


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except AffectscopeError:
        raise
    except Exception as error:  # OSError, ValueError, and the hub's and its HTTP client's own
        raise ConfigError(_explanation(name, error)) from error


def _explanation(name: str, error: Exception) -> str:
    message, cause = str(error), error.__cause__
    if isinstance(cause, GatedRepoError):
        return f"'{name}' needs a login. Accept its terms on its hub page, then run: hf auth login"
    if isinstance(cause, RevisionNotFoundError):
        return f"'{name}' has no such revision. Give --revision a branch, tag or commit of it."
    if any(
        sign in message for sign in ("does not recognize", "custom code", "Unrecognized config")
    ):
        return (
            f"'{name}' is not a decoder that transformers {transformers.__version__} knows. "
            "Upgrade transformers, or load it yourself and pass it as model= in Python."
        )
    if Path(name).is_dir():
        reason = message.strip().split("\n")[0][:200].rstrip(".")
        return f"Cannot load '{name}' ({reason}). It needs a config, a tokenizer and safetensors."
    return (
        f"Cannot get the model '{name}' ({type(cause or error).__name__}). Check its name, that it "
        "has safetensors weights, and your connection. If it is private, run: hf auth login"
    )

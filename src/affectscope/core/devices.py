"""Where, and in what precision, torch runs."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from affectscope.core.errors import ConfigError

_DTYPES = {
    **dict.fromkeys(("float32", "fp32"), torch.float32),
    **dict.fromkeys(("bfloat16", "bf16"), torch.bfloat16),
    **dict.fromkeys(("float16", "fp16"), torch.float16),
}


def choose_device(name: str | None) -> str:
    """The device named, if it is there. None and "auto" mean the best present."""
    present = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    usable = [kind for kind, count in present.items() if count]
    name = str(name or "auto").lower()
    if name == "auto":
        return usable[0]
    kind, _, number = name.partition(":")
    if not (number or "0").isdecimal() or int(number or 0) >= present.get(kind, 0):
        raise ConfigError(f"There is no device '{name}' here. Give --device {' or '.join(usable)}.")
    return name


def choose_dtype(name: str | None, device: str) -> torch.dtype:
    """By default bfloat16 on a GPU that has it, never float16, in which some models overflow."""
    name = str(name or "auto").lower().removeprefix("torch.")
    if name == "auto":
        is_native = device.startswith("cuda") and torch.cuda.is_bf16_supported(False)
        return torch.bfloat16 if is_native else torch.float32
    if name not in _DTYPES:
        raise ConfigError(f"Unknown --dtype '{name}'. Choose float32, bfloat16 or float16.")
    return _DTYPES[name]


@contextlib.contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without its notes on loading, and with its progress bars only at a terminal."""
    logging: Any = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars and not sys.stderr.isatty():
            logging.enable_progress_bar()

"""Which processor torch runs on."""

import torch

from affectscope.errors import ConfigError


def choose_device(name: str | None) -> str:
    """The device named, if it is there. None and "auto" mean the best present."""
    present = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    usable = [kind for kind, count in present.items() if count]
    name = (name or "auto").lower()
    if name == "auto":
        return usable[0]
    kind, _, number = name.partition(":")
    if not (number or "0").isdecimal() or int(number or 0) >= present.get(kind, 0):
        raise ConfigError(f"There is no device '{name}' here. Give --device {' or '.join(usable)}.")
    return name

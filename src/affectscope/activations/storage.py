"""The file that holds anything fitted to one model: safetensors, with a versioned header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from affectscope.activations.model import LanguageModel
from affectscope.core.errors import ConfigError
from affectscope.core.files import replacing

FORMAT_VERSION = 1
# One key, since safetensors writes several in no fixed order.
_HEADER = "affectscope"
_SIGNATURE_TOLERANCE = 0.02  # rounding to 16 bits stays well under this


class Origin(NamedTuple):
    """The model that something was fitted to."""

    name: str
    digest: str
    signature: Tensor

    @classmethod
    def of(cls, model: LanguageModel) -> "Origin":
        return cls(model.name, model.digest(), model.signature())

    def is_kin_of(self, model: LanguageModel) -> bool:
        """The same model, or an adapted or quantised copy of it."""
        theirs = model.signature()
        return theirs.shape == self.signature.shape and bool(
            (theirs - self.signature).norm() <= _SIGNATURE_TOLERANCE * self.signature.norm()
        )

    def check(self, model: LanguageModel, file: object, what: str) -> None:
        if not self.is_kin_of(model):
            raise ConfigError(
                f"{file} is a {what} for '{self.name}', not for '{model.name}'. "
                f"Give --model {self.name}, or fit a {what} for this model."
            )


class Stored(NamedTuple):
    kind: str
    origin: Origin
    settings: dict[str, Any]
    tensors: dict[str, Tensor]


def write(path: Path, stored: Stored) -> None:
    origin = stored.origin
    header = {
        "format_version": FORMAT_VERSION,
        "kind": stored.kind,
        "model": origin.name,
        "model_digest": origin.digest,
        **stored.settings,
    }
    tensors: Mapping[str, Tensor] = {**stored.tensors, "model_signature": origin.signature}
    with replacing(path) as target:
        packed = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        target.write_bytes(save(packed, {_HEADER: json.dumps(header)}))


def read(path: Path) -> Stored:
    if not path.is_file():
        raise ConfigError(f"Cannot read {path}: no such file.")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_HEADER])
            tensors = {name: file.get_tensor(name).to(torch.float32) for name in file.keys()}  # noqa: SIM118
        if (version := header.pop("format_version")) != FORMAT_VERSION:
            raise ConfigError(
                f"{path} has format version {version}, and this affectscope reads version "
                f"{FORMAT_VERSION}. Upgrade it."
            )
        origin = Origin(
            header.pop("model"), header.pop("model_digest"), tensors.pop("model_signature")
        )
        return Stored(header.pop("kind"), origin, header, tensors)
    except (OSError, SafetensorError, ValueError, KeyError) as error:
        raise ConfigError(
            f"{path} is damaged, or affectscope did not write it. Fit it again."
        ) from error

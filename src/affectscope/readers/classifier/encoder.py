"""Run a model on one window of tokens."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol
from zipfile import BadZipFile

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf

from affectscope.core.errors import ConfigError
from affectscope.core.fingerprint import fingerprint
from affectscope.readers.classifier.exchange import ExchangeHead, Floats
from affectscope.readers.classifier.folder import EXCHANGE, MANIFEST, TOKENIZER, WEIGHTS, Manifest
from affectscope.readers.classifier.screen import Screen
from affectscope.readers.classifier.windows import Windows


class Encoder(Protocol):
    manifest: Manifest
    windows: Windows
    fingerprint: str
    threads: int | None  # how many calls may run at once; None is one a core
    judge: "Judge | None"

    def run(self, token_ids: Sequence[int]) -> Sequence[Floats]:
        """The raw outputs of every head, end to end, and then the tokens' states if it judges."""


class Judge(NamedTuple):
    """What a model that judges replies has besides its encoder."""

    head: ExchangeHead
    screen: Screen


class OnnxEncoder:
    """One window a call, on one thread.

    Dynamic quantisation takes its scale from the whole input, so a batch would let texts change
    each other's scores. Calls from parallel threads are exact, and faster than batches too.
    """

    threads: int | None = None

    def __init__(self, folder: Path) -> None:
        self.manifest = Manifest.load(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        options.enable_mem_pattern = False  # it is worked out anew for every length of input
        try:
            weights = (folder / WEIGHTS).read_bytes()
            tokenizer = (folder / TOKENIZER).read_text(encoding="utf-8")
            self._session = onnxruntime.InferenceSession(
                weights,
                options,
                ["CPUExecutionProvider"],
                disabled_optimizers=["SkipLayerNormFusion"],  # four times as slow as its two parts
            )
            self.windows = Windows(tokenizer, self.manifest.max_length)
        except Exception as error:  # both libraries raise classes of no narrower kind
            raise _load_error(folder, error) from error
        parts = [weights, tokenizer.encode(), (folder / MANIFEST).read_text("utf-8").encode()]
        self.judge, self._outputs = None, ["logits"]
        if self.manifest.judges:
            self.judge, self._outputs = _load_judge(folder), ["logits", "states"]
            parts.append((folder / EXCHANGE).read_bytes())
        self.fingerprint = fingerprint(*parts)

    def run(self, token_ids: Sequence[int]) -> Sequence[Floats]:
        outputs = self._session.run(self._outputs, {"input_ids": np.array([token_ids], np.int64)})
        return [output[0] for output in outputs]


def _load_judge(folder: Path) -> Judge:
    try:
        with np.load(folder / EXCHANGE, allow_pickle=False) as saved:
            weights = {name: values.astype(np.float32) for name, values in saved.items()}
        screen = Screen(*(weights.pop(f"screen.{name}") for name in Screen._fields))
        return Judge(ExchangeHead(weights), screen)
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise ConfigError(f"The model in {folder} is damaged: {EXCHANGE}: {error}") from error


def _load_error(folder: Path, error: Exception) -> ConfigError:
    """The model is blamed only where one of its files is missing or cannot be parsed."""
    from importlib.metadata import version  # slow to import

    cause = str(error).partition("\n")[0]
    try:
        json.loads((folder / TOKENIZER).read_bytes())
        is_damaged = isinstance(error, OSError | InvalidProtobuf)
        is_damaged = is_damaged or not (folder / WEIGHTS).stat().st_size
    except (OSError, ValueError):
        is_damaged = True
    if is_damaged:
        return ConfigError(f"The model in {folder} is damaged: {cause}")
    libraries = " and ".join(f"{name} {version(name)}" for name in ("onnxruntime", "tokenizers"))
    return ConfigError(
        f"The installed {libraries} could not load the model in {folder}: {cause}. "
        "Install affectscope again in a new environment."
    )

"""Run a model on one window of tokens."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from affectscope.core.errors import ConfigError
from affectscope.core.fingerprint import fingerprint
from affectscope.readers.classifier.folder import MANIFEST, TOKENIZER, WEIGHTS, Manifest


class Encoder(Protocol):
    manifest: Manifest
    tokenizer: Tokenizer
    fingerprint: str
    threads: int | None  # how many calls may run at once; None is one a core

    def run(self, token_ids: Sequence[int]) -> NDArray[np.float32]:
        """The raw outputs of every head, end to end, and last the head for manner, if any."""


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
            weights, tokenizer = (folder / WEIGHTS).read_bytes(), (folder / TOKENIZER).read_bytes()
            self.tokenizer = Tokenizer.from_buffer(tokenizer)
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        except Exception as error:  # both libraries raise classes of no narrower kind
            cause = str(error).splitlines()[0]
            raise ConfigError(f"The model in {folder} is damaged: {cause}") from error
        self._names = [output.name for output in self._session.get_outputs()]
        self.fingerprint = fingerprint(
            weights, tokenizer.replace(b"\r", b""), (folder / MANIFEST).read_text(encoding="utf-8")
        )

    def run(self, token_ids: Sequence[int]) -> NDArray[np.float32]:
        outputs = self._session.run(self._names, {"input_ids": np.array([token_ids], np.int64)})
        return np.concatenate(outputs, axis=None)

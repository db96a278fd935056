"""Any sequence classifier that transformers loads, from a folder or the Hugging Face hub."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
import transformers

from affectscope.core.devices import quiet_transformers
from affectscope.core.errors import ConfigError
from affectscope.core.fingerprint import fingerprint
from affectscope.readers.classifier.encoder import Judge
from affectscope.readers.classifier.exchange import Floats
from affectscope.readers.classifier.folder import Manifest
from affectscope.readers.classifier.heads import Head
from affectscope.readers.classifier.windows import Windows

_WINDOW = 128


@contextlib.contextmanager
def loading(source: str) -> Iterator[None]:
    """Quiet, and with one line in place of the page that transformers prints on failure."""
    try:
        with quiet_transformers():
            yield
    except Exception as error:  # OSError, ValueError, and the hub's and its HTTP client's own
        cause = str(error).strip().split("\n")[0][:200].rstrip(".")
        raise ConfigError(
            f"Cannot load the model '{source}' ({cause}). Give a folder, or the name of a public "
            "model with safetensors weights."
        ) from error


class HubEncoder:
    threads: int | None = 1  # torch spreads each call over the cores by itself
    judge: Judge | None = None

    def __init__(self, source: str) -> None:
        with loading(source):
            self._model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
                source,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            tokenizer_json = tokenizer.backend_tokenizer.to_str()
        if report["missing_keys"]:
            raise ConfigError(
                f"'{source}' has no trained classification head. "
                f"Give it one with: affectscope classifier train DATA --base {source}"
            )
        config = self._model.config
        labels = tuple(str(config.id2label[at]).lower() for at in range(config.num_labels))
        if config.problem_type == "regression":
            head = Head("concepts", "scale", labels)
        elif len(labels) == 1:
            head = Head("concepts", "independent", labels)
        elif config.problem_type == "multi_label_classification":
            head = Head("emotion", "independent", labels)
        else:
            head = Head("emotion", "choice", labels)
        positions = getattr(config, "max_position_embeddings", None) or _WINDOW + 2
        self.manifest = Manifest((head,), min(_WINDOW, positions - 2, tokenizer.model_max_length))
        self.windows = Windows(tokenizer_json, self.manifest.max_length)
        self.fingerprint = fingerprint(
            repr(self.manifest),
            tokenizer_json,
            *(fingerprint(p.detach().numpy().tobytes()) for p in self._model.parameters()),
        )

    def run(self, token_ids: Sequence[int]) -> Sequence[Floats]:
        with torch.inference_mode():
            return [self._model(input_ids=torch.tensor([token_ids])).logits[0].numpy()]

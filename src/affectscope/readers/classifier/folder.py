"""A model on disk: `model.onnx`, its tokenizer and config, and the manifest that explains them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from affectscope.core.errors import ConfigError, OutputError
from affectscope.readers.classifier.heads import Head

SHIPPED = Path(__file__).with_name("model")
MANIFEST = "affectscope.json"
WEIGHTS = "model.onnx"
TOKENIZER = "tokenizer.json"
EXCHANGE = "exchange.npz"
FORMAT_VERSION = 2
_MODEL_FILES = (WEIGHTS, TOKENIZER, EXCHANGE, "config.json", "tokenizer_config.json", ".DS_Store")


@dataclass(frozen=True)
class Manifest:
    heads: tuple[Head, ...]
    max_length: int  # tokens in a window
    judges: bool = False  # whether EXCHANGE is there, with the head for faults and situations

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
            if stored["format_version"] not in range(1, FORMAT_VERSION + 1):
                raise ConfigError(
                    f"{folder} has format version {stored['format_version']}, and this affectscope "
                    f"reads up to version {FORMAT_VERSION}. Upgrade it."
                )
            heads = (Head(h["name"], h["kind"], tuple(h["labels"])) for h in stored["heads"])
            return cls(tuple(heads), int(stored["max_length"]), bool(stored.get("judges")))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ConfigError(f"{path} is damaged ({error!r}). Train the model again.") from error

    def save(self, folder: Path) -> None:
        stored = {"format_version": FORMAT_VERSION, **asdict(self)}
        (folder / MANIFEST).write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")


def own_folder(source: str | Path | None) -> Path | None:
    """Where `source` lies if it is in this format. None and "shipped" mean the shipped model."""
    if source is None or source == "shipped":
        return SHIPPED
    return Path(source) if (Path(source) / MANIFEST).is_file() else None


def check_replaceable(folder: Path, marker: str) -> None:
    """A folder is replaced whole, so it must be new, empty, or only a model with `marker` in it."""
    if not folder.resolve().parent.is_dir():
        raise OutputError(f"Cannot write {folder}: {folder.parent} is not a folder. Make it first.")
    if folder.exists() and not folder.is_dir():
        raise OutputError(f"{folder} is a file. Name a folder for the model.")
    names = {path.name for path in folder.glob("*")}
    if names and not (marker in names and names <= {marker, *_MODEL_FILES}):
        raise OutputError(f"{folder} holds other files, which would be lost. Name a new folder.")

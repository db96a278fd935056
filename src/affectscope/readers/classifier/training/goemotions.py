"""GoEmotions (Demszky et al. 2020), with its 28 labels folded into the ten classes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from affectscope.core.errors import InputError
from affectscope.readers.classifier.heads import FINE_EMOTIONS

HUB_DATASET = "google-research-datasets/go_emotions"

# Approval, caring, desire, disapproval and surprise fit no class. Envy and ennui have no source.
TEN_CLASSES = {
    **dict.fromkeys(
        "admiration amusement excitement gratitude joy love optimism pride relief".split(), "joy"
    ),
    **dict.fromkeys(("sadness", "grief", "disappointment", "remorse"), "sadness"),
    **dict.fromkeys(("anger", "annoyance"), "anger"),
    **dict.fromkeys(("neutral", "curiosity", "confusion", "realization"), "neutral"),
    "fear": "fear",
    "disgust": "disgust",
    "nervousness": "anxiety",
    "embarrassment": "embarrassment",
}

Row = tuple[str, tuple[str, ...]]


def ten_classes(label_sets: Sequence[Iterable[str]]) -> list[str | None]:
    """The class that most of a row's labels fall in. The rarest class wins a tie."""
    votes = [Counter(TEN_CLASSES[x] for x in labels if x in TEN_CLASSES) for labels in label_sets]
    sizes = Counter(name for row in votes for name in row)
    return [min(row, key=lambda n: (-row[n], sizes[n], n), default=None) for row in votes]


def training_rows(source: str) -> list[Row]:
    """From a folder that holds train.tsv, or from the Hugging Face hub for "hub"."""
    if source == "hub":
        return _from_hub()
    path = Path(source) / "train.tsv"
    try:
        lines = filter(None, path.read_text(encoding="utf-8").split("\n"))
        return [
            (text, tuple(FINE_EMOTIONS[int(number)] for number in numbers.split(",")))
            for text, numbers, *_ in (line.split("\t") for line in lines)
        ]
    except (OSError, ValueError, IndexError) as error:
        raise InputError(
            f"{path} is not GoEmotions' training file. Give --goemotions its folder, or 'hub'."
        ) from error


def _from_hub() -> list[Row]:
    from huggingface_hub import hf_hub_download
    from pyarrow import parquet

    try:
        path = hf_hub_download(
            HUB_DATASET, "simplified/train-00000-of-00001.parquet", repo_type="dataset"
        )
    except Exception as error:  # the hub's errors share no base class with its HTTP client's
        raise InputError(
            f"Cannot fetch {HUB_DATASET} from the hub ({type(error).__name__}). "
            "Download train.tsv and give --goemotions its folder."
        ) from error
    return [
        (row["text"], tuple(FINE_EMOTIONS[number] for number in row["labels"]))
        for row in parquet.read_table(path, columns=["text", "labels"]).to_pylist()
    ]

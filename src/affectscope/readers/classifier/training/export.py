"""One head of a model, as a folder that `transformers.pipeline` loads."""

from pathlib import Path

from affectscope.core.devices import quiet_transformers
from affectscope.core.errors import ConfigError
from affectscope.core.files import staged
from affectscope.readers.classifier.folder import check_replaceable, own_folder
from affectscope.readers.classifier.hub import loading
from affectscope.readers.classifier.training import storage

_PROBLEM_TYPES = {
    "choice": "single_label_classification",
    "independent": "multi_label_classification",
    "scale": "regression",
}


def export(source: str | None, output: Path, head_name: str = "emotion") -> None:
    """`source` is a folder that `classifier train` wrote, or None for the shipped model."""
    folder = own_folder(source)
    if folder is None:
        raise ConfigError(f"'{source}' is not a folder that `classifier train` wrote.")
    check_replaceable(output, "model.safetensors")
    with loading(str(folder)):
        network = storage.load(folder)
    heads = {head.name: head for head in network.heads}
    if head_name not in heads:
        raise ConfigError(f"The model has no head '{head_name}'. Choose among {', '.join(heads)}.")
    head, config = heads[head_name], network.model.config
    network.replace_heads([head])
    config.id2label = dict(enumerate(head.labels))
    config.label2id = {label: at for at, label in enumerate(head.labels)}
    config.problem_type = _PROBLEM_TYPES[head.kind]
    with staged(output) as draft, quiet_transformers():
        draft.mkdir()
        network.model.save_pretrained(draft)
        network.tokenizer.save_pretrained(draft)

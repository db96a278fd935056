"""Fit the head for faults of manner on the shipped encoder, and add it to the shipped graph.

python -m recipes.classifier.manner DATA
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from tokenizers import Tokenizer

from affectscope.core.files import staged
from affectscope.core.prose import find_prose
from affectscope.readers.classifier.folder import SHIPPED, TOKENIZER, WEIGHTS, Manifest
from affectscope.readers.classifier.windows import Windows
from recipes.classifier.manner_text import FAULTLESS, PATTERNS, Row, rows

Tokens = tuple[int, ...]
Layer = tuple[NDArray[np.float32], NDArray[np.float32]]  # weights, bias

_PREFIX = "manner/"
_FEATURES = f"{_PREFIX}features"
# State 0 is the embeddings, which keep the wording. The last block finishes only its first token.
_POOLED = (("ReduceMean", 0), ("ReduceMean", 3), ("ReduceMean", 5), ("ReduceMax", 3))
_FIRST_TOKENS = (4, 6)
_HIDDEN, _EPOCHS, _BATCH, _RATE = 128, 8, 256, 2e-3
_THRESHOLD = 1.35  # in log-odds: under 1% of the gpt35, alpaca and oasst replies pass it


def with_features(model: onnx.ModelProto) -> None:
    """Take out an earlier head, and pool the hidden states into one vector."""
    graph = model.graph
    for items in (graph.node, graph.initializer, graph.output):
        for at in reversed(range(len(items))):
            if items[at].name.startswith(_PREFIX):
                del items[at]
    states = [node.output[0] for node in graph.node if node.op_type == "LayerNormalization"][::2]
    first = _store(model, "first", np.array(0, np.int64))
    parts = [_add(model, op, [states[at]], axes=[1], keepdims=0) for op, at in _POOLED]
    parts += [_add(model, "Gather", [states[at], first], axis=1) for at in _FIRST_TOKENS]
    graph.node.append(helper.make_node("Concat", parts, [_FEATURES], _FEATURES, axis=1))


def features(model: onnx.ModelProto, windows: Sequence[Tokens]) -> NDArray[np.float32]:
    model.graph.output.append(_output(_FEATURES, None))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    del model.graph.output[-1]
    return np.array([session.run([_FEATURES], {"input_ids": [ids]})[0][0] for ids in windows])


def windows_of(texts: Sequence[Row], cutter: Windows) -> dict[Tokens, Row]:
    """Each sentence of a faultless text is faultless. A faulty text is known only as a whole."""
    found: dict[Tokens, Row] = {}
    for row in texts:
        prose, unscored = find_prose(row.text)
        if not unscored:
            apart = cutter.sentences(prose) if row.labels == (FAULTLESS,) else []
            for window in filter(None, [cutter.whole(prose), *apart]):
                found.setdefault(window.token_ids, row)
    return found


def fit(pooled: NDArray[np.float32], labelled: Sequence[Row]) -> list[Layer]:
    """Two layers, from raw features to each pattern's log-odds against no fault."""
    torch.manual_seed(0)
    mean, spread = pooled.mean(0), pooled.std(0) + 0.02
    inputs = torch.tensor((pooled - mean) / spread)
    names = (*PATTERNS, FAULTLESS)
    wrong = torch.tensor([[name not in row.labels for name in names] for row in labelled])
    weights = torch.tensor([row.weight for row in labelled])
    inner, outer = torch.nn.Linear(len(mean), _HIDDEN), torch.nn.Linear(_HIDDEN, len(names))
    head = torch.nn.Sequential(inner, torch.nn.ReLU(), torch.nn.Dropout(0.3), outer)
    optimiser = torch.optim.AdamW(head.parameters(), _RATE, fused=True)
    batches = [part for _ in range(_EPOCHS) for part in torch.randperm(len(inputs)).split(_BATCH)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=len(batches))
    for batch in batches:
        right = head(inputs[batch]).log_softmax(1).masked_fill(wrong[batch], -1e4).logsumexp(1)
        optimiser.zero_grad()
        (-right * weights[batch]).mean().backward()
        optimiser.step()
        schedule.step()
    first, first_bias, last, last_bias = (p.detach().numpy() for p in head.parameters())
    return [
        (first / spread, first_bias - first @ (mean / spread)),
        (last[:-1] - last[-1], last_bias[:-1] - last_bias[-1] - _THRESHOLD),
    ]


def with_head(model: onnx.ModelProto, layers: Sequence[Layer]) -> None:
    """The weights are stored in half precision, and widened once as the model loads."""
    value = _FEATURES
    for at, (weights, bias) in enumerate(layers):
        half = _store(model, f"weights{at}", weights.astype(np.float16))
        full = _add(model, "Cast", [half], to=onnx.TensorProto.FLOAT)
        value = _add(model, "Relu", [value]) if at else value
        value = _add(model, "Gemm", [value, full, _store(model, f"bias{at}", bias)], transB=1)
    model.graph.output.append(_output(value, [1, len(PATTERNS)]))


def _add(model: onnx.ModelProto, op: str, inputs: list[str], **settings: int | list[int]) -> str:
    name = f"{_PREFIX}{op}{len(model.graph.node)}"
    node = helper.make_node(op, inputs, [name], name)
    node.attribute.extend(helper.make_attribute(key, value) for key, value in settings.items())
    model.graph.node.append(node)
    return name


def _store(model: onnx.ModelProto, name: str, values: NDArray[np.generic]) -> str:
    model.graph.initializer.append(numpy_helper.from_array(values, _PREFIX + name))
    return _PREFIX + name


def _output(name: str, shape: list[int] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def main(data: Path) -> None:
    manifest, model = Manifest.load(SHIPPED), onnx.load(SHIPPED / WEIGHTS)
    cutter = Windows(Tokenizer.from_file(str(SHIPPED / TOKENIZER)), manifest.max_length)
    labelled = windows_of(rows(data), cutter)
    with_features(model)
    with_head(model, fit(features(model, list(labelled)), list(labelled.values())))
    with staged(SHIPPED / WEIGHTS) as draft:
        draft.write_bytes(model.SerializeToString())
    replace(manifest, patterns=PATTERNS).save(SHIPPED)
    print(f"fitted on {len(labelled):,} windows")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

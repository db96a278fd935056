"""A network to a folder that runs without torch, and back."""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from affectscope.core.errors import ConfigError
from affectscope.readers.classifier.folder import WEIGHTS, Manifest
from affectscope.readers.classifier.training.network import Network

_QUANTISED, _TRANSPOSED = "_quantized", "_Transposed"  # suffixes that ONNX Runtime gives


def save(network: Network, folder: Path, with_states: torch.nn.Module | None = None) -> None:
    """The weights are int8, and keep their torch names so that `load` can put them back.

    `with_states` is the same model giving its last states too, which a head that judges needs.
    """
    folder.mkdir(parents=True, exist_ok=True)
    graph = _traced(network, with_states)
    _fold_weights(graph)
    exact = {name for name, _ in _parameters(network) if "position" in name or "token_type" in name}
    logging.disable(logging.WARNING)  # it advises a step that would lose the names
    try:
        quantize_dynamic(
            graph,
            folder / WEIGHTS,
            op_types_to_quantize=["MatMul", "Gather"],
            nodes_to_exclude=[n.name for n in graph.graph.node if exact.intersection(n.input)],
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # full-range sums overflow on x86 processors without VNNI
        )
    finally:
        logging.disable(logging.NOTSET)
    network.model.config.save_pretrained(folder)
    network.tokenizer.backend_tokenizer.no_truncation()
    network.tokenizer.save_pretrained(folder)
    Manifest(network.heads, network.max_length, with_states is not None).save(folder)


def load(folder: Path) -> Network:
    manifest = Manifest.load(folder)
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    model = AutoModelForSequenceClassification.from_config(config, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    network = Network(model.eval(), tokenizer, manifest.heads, manifest.max_length)
    weights = _weights(onnx.load(folder / WEIGHTS, load_external_data=False).graph)
    for name, parameter in _parameters(network):
        if name not in weights:
            raise ConfigError(f"{folder / WEIGHTS} lacks the weights '{name}'")
        parameter.data.copy_(torch.tensor(weights[name]))
    return network


class _Logits(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids).logits


def _parameters(network: Network) -> Iterator[tuple[str, torch.nn.Parameter]]:
    return _Logits(network.model).named_parameters()


def _traced(network: Network, with_states: torch.nn.Module | None) -> onnx.ModelProto:
    sample = torch.tensor(network.encode(["A sample of a few tokens."]))
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        path = Path(scratch) / WEIGHTS
        torch.onnx.export(
            (with_states or _Logits(network.model)).eval(),
            (sample,),
            path,
            input_names=["input_ids"],
            output_names=["logits", "states"] if with_states else ["logits"],
            dynamic_axes={"input_ids": {1: "tokens"}},
            opset_version=17,
            do_constant_folding=False,
            dynamo=False,
        )
        return onnx.load(path)


def _fold_weights(model: onnx.ModelProto) -> None:
    """Store each weight under its own name, in the orientation in which it is multiplied."""
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    renamed: dict[str, str] = {}
    for node in list(graph.node):
        node.input[:] = [renamed.get(name, name) for name in node.input]
        if not node.input or node.input[0] not in stored:
            continue
        source, target = stored[node.input[0]], node.output[0]
        values = numpy_helper.to_array(source)
        if node.op_type == "Identity":  # the exporter's way of sharing equal weights
            graph.initializer.append(numpy_helper.from_array(values, target))
            stored[target] = graph.initializer[-1]
            graph.node.remove(node)
        elif node.op_type == "Transpose":
            if source.name not in renamed.values():
                source.CopyFrom(numpy_helper.from_array(values.T.copy(), source.name))
            renamed[target] = source.name
            graph.node.remove(node)


def _weights(graph: onnx.GraphProto) -> dict[str, NDArray[np.float32]]:
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    multiplied = {node.input[1] for node in graph.node if node.op_type.startswith("MatMul")}
    weights = {}
    for stored_name, values in stored.items():
        name = stored_name.removesuffix(_QUANTISED)
        if name != stored_name:
            values = (values.astype(np.float32) - stored[f"{name}_zero_point"]) * stored[
                f"{name}_scale"
            ]
        weights[name.removesuffix(_TRANSPOSED)] = values.T if stored_name in multiplied else values
    return weights

"""ONNX's own backend interface, so that its test suite and tools run on opsmith. Use this module as the backend."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from opsmith.api import compiling
from opsmith.formats.cuts import Cuts
from opsmith.formats.onnx.file import NEWEST_OPSET, ModelFile
from opsmith.formats.onnx.inputs import has_rank
from opsmith.formats.onnx.reader import Reader
from opsmith.ir import registry
from opsmith.ir.errors import Error, UnsupportedError
from opsmith.runtime.model import Model

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    """Compiled at once; or, if the file leaves an input's rank open, for each set of ranks that it is given."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        registry.discover()
        self._file, self._options = ModelFile(model, Path("model.onnx")), options
        self._models: dict[tuple[tuple[str, int], ...], Model] = {}
        body = self._file.body
        self._fixed = {name for name in body.inputs if has_rank(body.declared[name])}
        self._outputs = namedtupledict("Outputs", body.outputs)
        if len(self._fixed) == len(body.inputs):
            self._compiled(())

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` go by name, or in the model's order; one alone needs no list."""
        if not isinstance(inputs, Mapping):
            names, given = self._file.body.inputs, inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(names):
                raise Error(f"expected {len(names)} inputs ({', '.join(map(repr, names))}), but got {len(given)}")
            inputs = dict(zip(names, given, strict=True))
        ranks = tuple((name, np.ndim(array)) for name, array in inputs.items() if name not in self._fixed)
        outputs = self._compiled(ranks).run(inputs)
        return self._outputs(*(outputs[name] for name in self._file.body.outputs))

    def _compiled(self, ranks: tuple[tuple[str, int], ...]) -> Model:
        if ranks not in self._models:
            graph = Reader(self._file, Cuts({name: (None,) * rank for name, rank in ranks})).graph()
            self._models[ranks] = compiling.compile(graph, **self._options)
        return self._models[ranks]


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
    """Compile a model. Of `options`, `backends` and `threads` go to `opsmith.compile`; callers pass others too."""
    if not isinstance(model, onnx.ModelProto):
        raise Error(f"expected an onnx.ModelProto, but got {type(model).__name__}")
    if not supports_device(device):
        raise UnsupportedError(f"the device must be 'CPU', not {device!r}")
    return _Prepared(model, {name: options[name] for name in ("backends", "threads") if name in options})


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **_: Any) -> bool:
    """Only the device is asked about: `prepare` says by name what a model needs and opsmith lacks."""
    return supports_device(device)


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Sequence[Any], device: str = "CPU", outputs_info: object = None, **options: Any
) -> tuple[Any, ...]:
    """Run one node, at the newest opset or at `opset_version`. `inputs` has an array for each input that is named."""
    names = [name for name in node.input if name]
    if len(names) != len(inputs):
        raise Error(f"the node has {len(names)} inputs, but got {len(inputs)}")
    arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
    given = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in arrays.items()
    ]
    graph = helper.make_graph([node], "node", given, [helper.make_empty_tensor_value_info(n) for n in node.output if n])
    opset = helper.make_opsetid(node.domain, options.get("opset_version", 1 if node.domain else NEWEST_OPSET))
    return run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device, **options)

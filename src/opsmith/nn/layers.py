"""The plainest layers. Parameters have PyTorch's names and layouts."""

from typing import Any

from opsmith import ops
from opsmith.ir import dims
from opsmith.ir.errors import Error
from opsmith.ir.types import normalize_axis
from opsmith.nn import calls
from opsmith.nn.checks import shape_of
from opsmith.nn.module import Module
from opsmith.nn.parameter import Parameter
from opsmith.ops.blocks.encodings import Encoded
from opsmith.ops.blocks.products import EncodedExperts, EncodedLinear, EncodedRows


class Linear(Module):
    """x @ weight.T + bias."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.weight: Any = Parameter((out_features, in_features))
        self.bias: Any = Parameter((out_features,)) if bias else None

    def forward(self, x: Any) -> Any:
        if _is_encoded(self):
            encoding, raw = _stored(self)
            y = EncodedLinear(encoding=encoding)(x, raw)
        else:
            y = ops.matmul(x, self.weight.T)
        return y if self.bias is None else ops.add(y, self.bias)


class Embedding(Module):
    """The rows of `weight` that the indices name."""

    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        self.weight: Any = Parameter((num_embeddings, embedding_dim))

    def forward(self, indices: Any) -> Any:
        if _is_encoded(self):
            encoding, raw = _stored(self)
            return EncodedRows(encoding=encoding)(indices, raw)
        return ops.gather(self.weight, indices)


class Experts(Module):
    """Linear layers without bias, of which each row goes through those that `chosen` (..., k) names.

    `x` is (..., in_features), or (..., k, in_features) with a row for each choice. It gives (..., k, out_features).
    """

    def __init__(self, num_experts: int, in_features: int, out_features: int) -> None:
        self.weight: Any = Parameter((num_experts, out_features, in_features))

    def forward(self, x: Any, chosen: Any) -> Any:
        encoding, raw = _stored(self)
        return EncodedExperts(encoding=encoding)(x, raw, chosen)


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`, both included."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Any) -> Any:
        shape = shape_of(x)
        first, last = (normalize_axis(axis, len(shape)) for axis in (self.start_dim, self.end_dim))
        if first > last:
            raise Error(f"start_dim {self.start_dim} comes after end_dim {self.end_dim} in {dims.show(shape)}")
        return x.reshape(*shape[:first], dims.product(shape[first : last + 1]), *shape[last + 1 :])


def _is_encoded(layer: Module) -> bool:
    weight = vars(layer).get("weight")
    return isinstance(weight, Parameter) and isinstance(weight.data, Encoded)


def _stored(layer: Module) -> tuple[str, Any]:
    return (calls.current.get() or calls.Call(layer, builds_graph=False)).read_stored(vars(layer)["weight"], "weight")

"""A mixture of experts, and the ways in which a folder may store one."""

import re
from collections import defaultdict
from typing import Any

from opsmith import nn, ops
from opsmith.ir.errors import Error
from opsmith.llm.architectures.rearranging import half, stacked
from opsmith.llm.checkpoints.mapping import quoted
from opsmith.llm.config import Config
from opsmith.ops.blocks.encodings import Encoded

_SEPARATE = re.compile(r"(.*\.experts)\.([0-9]{1,9})\.(\w+\.weight)")


class MixtureOfExperts(nn.Module):
    """Each token goes through the `chosen` likeliest of the gated MLPs, whose results its router's softmax weighs."""

    def __init__(self, config: Config, *, experts: int, chosen: int, width: int, normalizes: bool) -> None:
        if chosen > experts:
            raise Error(f"a token cannot go through {chosen:,} experts when there are {experts:,}")
        self.gate = nn.Linear(config.width, experts, bias=False)
        self.experts = {
            "gate_proj": nn.Experts(experts, config.width, width),
            "up_proj": nn.Experts(experts, config.width, width),
            "down_proj": nn.Experts(experts, width, config.width),
        }
        self.chosen, self.normalizes, self.activation = chosen, normalizes, config.activation

    def forward(self, x: Any) -> Any:
        if self.normalizes:  # a softmax of the chosen scores alone is the whole one, scaled to add up to 1
            scores, chosen = ops.top_k(self.gate(x), k=self.chosen)
            shares = ops.softmax(scores, axis=-1)
        else:
            shares, chosen = ops.top_k(ops.softmax(self.gate(x), axis=-1), k=self.chosen)
        gate, up, down = self.experts.values()
        results = down(self.activation(gate(x, chosen)) * up(x, chosen), chosen)
        return ops.sum(results * shares[..., None], axes=(1,))


def stacked_experts(tensors: dict[str, Encoded]) -> dict[str, Encoded]:
    """One (experts, out, in) tensor for each projection. A folder has one for each expert, or gate and up in one."""
    result: dict[str, Encoded] = {}
    groups: defaultdict[tuple[str, str], dict[int, Encoded]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if found := _SEPARATE.fullmatch(name):
            groups[found[1], found[3]][int(found[2])] = tensor
        elif name.endswith(".experts.gate_up_proj") and len(tensor.shape) == 3 and tensor.shape[1] % 2 == 0:
            stem = name.removesuffix("gate_up_proj")
            result |= {f"{stem}gate_proj.weight": half(tensor, 0), f"{stem}up_proj.weight": half(tensor, 1)}
        else:
            result[f"{name}.weight" if name.endswith(".experts.down_proj") else name] = tensor
    return result | {f"{stem}.{end}": _stacked(stem, end, group) for (stem, end), group in groups.items()}


def _stacked(stem: str, end: str, group: dict[int, Encoded]) -> Encoded:
    def name(number: int) -> str:
        return quoted(f"{stem}.{number}.{end}")

    for number in range(len(group)):
        if number not in group:
            raise Error(f"the tensor {name(number)} is missing")
        if (group[number].encoding, group[number].shape) != (group[0].encoding, group[0].shape):
            raise Error(f"experts must be alike, but {name(number)} is {group[number]} and {name(0)} is {group[0]}")
    return stacked([group[number] for number in range(len(group))])

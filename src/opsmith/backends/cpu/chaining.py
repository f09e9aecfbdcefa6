"""Chooses the runs of layers that are faster taken a line at a time (`kernels/chain.py`)."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from opsmith.backends import tuned
from opsmith.backends.cpu.kernels.chain import KERNELS, PRODUCTS, Chain, axes_of, head_of, lines_wanted
from opsmith.ir import dims
from opsmith.ir.graph import Graph, Node, Value
from opsmith.ir.types import FLOAT32
from opsmith.lang.targets import Target
from opsmith.ops.windows import Axis, Windowed, is_pointwise
from opsmith.passes.fusion import Fused
from opsmith.passes.merging import merge_groups, wired

MOST_THREADS = 4  # more would have thin bands, which repeat much work, and more cache between them
_MOST_LAYERS = 6
_SHORTEST_LINE = 24  # pixels: enough tiles to pay for fetching the weights
_CYCLES_PER_BYTE = 0.25  # to write a tensor beyond the second-level cache, and read it back
_SEAMS = MOST_THREADS - 1
_ROOM = 0.5  # of the second-level cache, for a chain's rings and weights


@dataclass(frozen=True)
class _Layer:
    node: Node
    found: tuned.Implementation
    own: tuple[Value, ...]  # the inputs of its kernel
    down: Axis

    @property
    def result(self) -> Value:
        return self.node.outputs[0]

    @property
    def operands(self) -> tuple[Value, ...]:
        """Of its epilogue."""
        return self.node.inputs[len(self.own) :]

    @property
    def image_bytes(self) -> int:
        return dims.typical(dims.product(self.result.shape[1:])) * self.result.dtype.itemsize

    @property
    def is_level(self) -> bool:
        """Whether each line of its result lies over the same line of its input."""
        return self.down.stride == 1 and self.result.shape[1] == self.down.size

    @property
    def height(self) -> int:
        return dims.typical(self.result.shape[1])


def chain_layers(graph: Graph, target: Target) -> Graph:
    if target.microcontroller:
        return graph
    layers = {node: layer for node in graph.nodes if (layer := _layer(node, target))}
    readers: defaultdict[Value, list[Node | None]] = defaultdict(list)
    for node in graph.nodes:
        for value in node.inputs:
            readers[value].append(node)
    for value in graph.outputs.values():
        readers[value].append(None)
    chains = [chain for path in _paths(layers) for chain in _best_cuts(path, readers, target)]
    groups = {layer.node: [layer.node for layer in chain] for chain in chains for layer in chain}

    def merged(nodes: Sequence[Node]) -> tuple[Chain, list[Value]]:
        (steps, operands), first = wired(nodes), layers[nodes[0]]
        kernels = tuple(layers[node].found.kernel.__qualname__ for node in nodes)
        wants_rows = 0 in first.found.rows(head_of(first.node.op), *first.own)
        return Chain(steps=steps, kernels=kernels, wants_rows=wants_rows), operands

    return merge_groups(graph, groups, merged) if groups else graph


def _layer(node: Node, target: Target) -> _Layer | None:
    """None unless a chain can run it. On an image of a free size, a guess at the cache loses as often as it wins."""
    head = head_of(node.op)
    if not isinstance(head, Windowed) or node.inputs[0].rank != 4:
        return None
    own = node.inputs[: node.op.head_inputs] if isinstance(node.op, Fused) else node.inputs
    found = tuned.implementation("cpu", target, head, own)
    is_known = all(isinstance(size, int) and size for x in (own[0], node.outputs[0]) for size in x.shape[1:])
    if not (found and found.kernel in KERNELS.values() and is_known and all(x.data is not None for x in own[1:])):
        return None
    axes = axes_of(node.op, [x.shape for x in own])
    if found.kernel in PRODUCTS and not is_pointwise(axes) and own[0].dtype != FLOAT32:
        return None
    # A window that may miss the image, or some of its lines, would leave a ring behind.
    down = axes[0]
    is_steady = down.stride <= down.reach and all(
        isinstance(n, int) and n < down.reach for n in (down.before, down.after)
    )
    return _Layer(node, found, own, down) if is_steady else None


def _paths(layers: dict[Node, _Layer]) -> list[list[_Layer]]:
    """Runs in which each layer slides over the result of the one before."""
    paths: dict[Value, list[_Layer]] = {}  # by their last result
    for layer in layers.values():
        paths[layer.result] = [*paths.pop(layer.own[0], ()), layer]
    return list(paths.values())


def _best_cuts(path: list[_Layer], readers: dict[Value, list[Node | None]], target: Target) -> list[list[_Layer]]:
    best: list[tuple[float, list[list[_Layer]]]] = [(0, [])]  # the saving and the chains, for each length of the path
    for end in range(1, len(path) + 1):
        options = [best[-1]]
        for start in range(max(end - _MOST_LAYERS, 0), end - 1):
            if _is_closed(chain := path[start:end], readers):
                options.append((best[start][0] + _saving(chain, target), [*best[start][1], chain]))
        best.append(max(options, key=lambda option: option[0]))
    return best[-1][1]


def _is_closed(chain: list[_Layer], readers: dict[Value, list[Node | None]]) -> bool:
    """Whether each inner result is read only by the next window, and by epilogues whose line is still in its ring."""
    for number, layer in enumerate(chain[:-1]):
        level = itertools.takewhile(lambda it: it.is_level, chain[number + 1 :])
        adding = [it.node for it in level if it.result.shape == layer.result.shape and layer.result in it.operands]
        if Counter(readers[layer.result]) != Counter([chain[number + 1].node, *adding]):
            return False
    return True


def _saving(chain: list[_Layer], target: Target) -> float:
    """In cycles for each image, roughly."""
    if any(dims.typical(layer.result.shape[2]) < _SHORTEST_LINE for layer in chain):
        return 0
    wanted = lines_wanted([layer.down for layer in chain])
    rings = sum(layer.image_bytes // layer.height * lines for layer, lines in zip(chain, wanted, strict=True))
    if rings + sum(dims.typical(x.type.nbytes) for layer in chain for x in layer.own[1:]) > _ROOM * target.l2_bytes:
        return 0
    spared = sum(layer.image_bytes for layer in chain[:-1] if layer.image_bytes > target.l2_bytes)
    repeated = 0.0
    for layer, lines in zip(chain, wanted, strict=True):
        cycles = dims.typical(layer.node.flops) / max(dims.typical(layer.result.shape[0]), 1) / (3 * target.lanes)
        repeated += _SEAMS * max(lines / layer.height - 1 / chain[-1].height, 0) * cycles
    return spared * _CYCLES_PER_BYTE - repeated - len(chain)

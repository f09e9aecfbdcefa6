"""Makes case number N: a valid graph, inputs for it at a few sizes, and how to compile it."""

from dataclasses import dataclass, replace

from opsmith.ir import dims, measures
from opsmith.ir.errors import Error
from opsmith.ir.graph import Graph
from opsmith.ir.types import ALL_DTYPES, INTEGERS
from tests.random_graphs import layers as plain
from tests.random_graphs import quantized_layers as quantized
from tests.random_graphs.draft import LONG, SIZES, Draft, Unfit

# Each layer, with how often it is tried.
_VIEWS = {plain.transpose: 3, plain.reshape: 3, plain.cut: 3, plain.flip: 1, plain.expand: 1}
_COMMON = _VIEWS | {plain.unary: 3, plain.binary: 7, plain.concat: 3, plain.pad: 1, plain.transposed: 2, plain.cast: 1}
_RARE = dict.fromkeys(
    [plain.branch, plain.loop, plain.run_time_size, plain.cumulate, plain.scatter, quantized.quantize], 1
)
_MIXED = _COMMON | _RARE | {plain.cast: 5, plain.compare: 2, plain.select: 2, plain.constants: 2, plain.gather: 2}
_MIXED |= {plain.reduce: 3, plain.rows: 2, plain.locate: 1, plain.product: 1, plain.whole_numbers: 1, plain.pool: 1}
_ROWS = _COMMON | {plain.product: 7, plain.rows: 4, plain.normalize: 3, plain.reduce: 3, plain.softmax: 2}
_ROWS |= {
    plain.attention: 2,
    plain.residual: 2,
    plain.run_time_size: 1,
    plain.select: 1,
    plain.last_rows: 2,
    plain.contract: 1,
}
_CUBES = {plain.binary: 9, plain.unary: 2, plain.transpose: 3, plain.flip: 2, plain.contract: 4, plain.reduce: 2}
_CUBES |= {plain.rows: 2, plain.softmax: 1, plain.product: 1, plain.concat: 1, plain.cumulate: 1, plain.cast: 1}
_CUBES |= {plain.convolution: 1, plain.pool: 1, plain.reshape: 1}
_IMAGES = _COMMON | {plain.convolution: 18, plain.bottleneck: 8, plain.channels_first: 8, plain.pool: 7}
_IMAGES |= {plain.residual: 6, plain.resize: 1, plain.normalize: 1, plain.reduce: 1, plain.whole_numbers: 1}
_QUANTIZED = {quantized.convolution: 5, quantized.product: 2, quantized.binary: 3, quantized.move: 4}
_QUANTIZED |= {quantized.concat: 2, quantized.unary: 2, quantized.pool: 2, quantized.reduce: 1, quantized.dequantize: 2}

_TRIES = 40


@dataclass(frozen=True)
class Case:
    seed: int
    graph: Graph
    runs: list  # the inputs of each
    layers: tuple  # the names of those that it was made from
    threads: int
    checked: bool
    target: int  # among those that the processor runs, the best first

    def giving(self, outputs):
        return replace(self, graph=Graph(self.graph.inputs, outputs, sizes=self.graph.sizes))


def generate(seed):
    d = Draft(seed)
    settings = d.pick([1, 2]), d.chance(0.15), d.pick([0, 0, 1, 1, 2])
    with measures.measuring(()) as measured:
        while not d.values:
            try:
                first, menu, count = _start(d)
                d.values.append(first)
            except Unfit:
                continue
        used, ends = _grow(d, menu, count)
        ends = [plain.hidden(d, y) if d.chance(0.15) else y for y in ends]
    outputs = [*ends, *(d.pick(d.values) for _ in range(d.pick([0, 0, 0, 1, 1, 2])))]
    outputs = {f"y{number}": y for number, y in enumerate(d.shuffled(outputs))}
    graph = Graph({x.name: x for x in d.feeds}, outputs, sizes=measured.sizes)
    # Inputs that a refused layer left behind go, unless a free size comes from them.
    kept = [x for x in d.feeds if graph.readers[x] or any(map(dims.symbols, x.shape)) or x is first]
    graph = Graph({x.name: x for x in kept}, outputs, sizes=measured.sizes)
    return Case(seed, graph, [{x.name: d.feeds[x][n] for x in kept} for n in range(len(d.runs))], used, *settings)


def _start(d):
    """The first input, the layers that suit it, and how many of them."""

    def tensor(least_rank):
        if d.chance(0.15):
            return d.shuffled([d.size(LONG), d.size(d.pick([SIZES, SIZES, LONG])), *[d.size()] * d.between(0, 1)])
        shape = [d.size() for _ in range(d.pick([least_rank, 2, 2, 3, 3, 4]))]
        return [shape[-1] if d.chance(0.2) else size for size in shape]  # equal sizes let a wrong axis pass for right

    def image():
        is_large = d.chance(0.3)  # enough for Winograd, and for several tasks
        sides = (8, 13, 14, 20, 28, 37, 56) if is_large else (1, 2, 3, 4, 5, 6, 7, 9, 12, 19)
        space = [d.size(sides, may_be_empty=False) for _ in range(d.pick([1, 2, 2, 2, 2]))]
        return [d.size((1, 1, 1, 2, 3)), *space, d.pick((3, 16, 24, 32, 35, 64, 128) if is_large else plain.CHANNELS)]

    def cube():
        """Any value can meet any other, so the rewrites and the planner meet in many combinations."""
        return [d.size((2, 3, 4, 8, 9, 17, 33), may_be_empty=False)] * d.pick([2, 2, 2, 3, 3, 4])

    floats = d.pick(["float32"] * 12 + ["float16", "bfloat16", "float64"])
    match d.pick(["mixed"] * 7 + ["cubes"] * 3 + ["rows"] * 4 + ["images"] * 4 + ["quantized"] * 2):
        case "mixed":
            return d.input(d.pick([*ALL_DTYPES, *["float32"] * 5]), tensor(0)), _MIXED, d.between(2, 7)
        case "cubes":
            return d.input(d.pick([floats, floats, "int32"]), cube()), _CUBES, d.between(4, 9)
        case "rows":
            return d.input(d.pick(INTEGERS) if d.chance(0.1) else floats, tensor(1)), _ROWS, d.between(2, 4)
        case "images":
            return d.input(floats, image()), _IMAGES, d.between(1, 3)
    dtype = d.pick(quantized.DTYPES)
    shape = image() if d.chance(0.7) else tensor(1)
    return d.input(dtype, shape, quantized.quantization(d, dtype)), _MIXED, d.between(1, 4)


def _grow(d, menu, count):
    """Gives the names of the layers, and the results that no later layer took."""
    used, ends = [], [d.values[0]]
    for _ in range(_TRIES):
        x = ends[-1] if d.chance(0.85) else d.pick(d.values)
        layer = d.pick([it for it, n in (_QUANTIZED if x.type.quantization else menu).items() for _ in range(n)])
        sizes, known = len(measures.current().sizes), len(d.values)
        try:
            d.admit(y := layer(d, x))
        except (Unfit, Error):  # an operator refuses what does not suit it
            measures.current().forget(sizes)
            del d.values[known:]
            continue
        ends = [*(end for end in ends if end is not x), y]
        used.append(f"{'quantized ' * bool(x.type.quantization)}{layer.__name__}")
        if len(used) == count:
            break
    return tuple(used), ends

"""`opsmith.quantize`."""

import os
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opsmith.api.compiling import DEFAULT_BACKENDS
from opsmith.api.loading import load
from opsmith.backends.interface import Backend
from opsmith.data.samples import SampleSource
from opsmith.ir.errors import Error, locate, warn
from opsmith.ir.graph import Graph, Node
from opsmith.ir.types import FLOAT64, is_float
from opsmith.ops.arithmetic import Cast
from opsmith.ops.quantized import Dequantize, Quantize
from opsmith.quantization import traits
from opsmith.quantization.budget import Search
from opsmith.quantization.building import Plan, built, stored_weights
from opsmith.quantization.loss import Loss, decibels
from opsmith.quantization.options import Options
from opsmith.quantization.planning import planned
from opsmith.quantization.preparing import refuse_quantized
from opsmith.quantization.report import RUINED, QuantizationWarning, Report, constant_bytes, print_report
from opsmith.quantization.running import LocalRunner, Runner
from opsmith.quantization.sharding import Executor, ShardedRunner
from opsmith.quantization.weights import real_values


def quantize(
    graph: Graph | str | os.PathLike[str],
    samples: SampleSource | None = None,
    scheme: str = "qasymm_s8",
    *,
    calibration: str = "least_error",
    percentile: float = 99.99,
    overrides: Mapping[str, tuple[float, float]] | None = None,
    per_channel: bool = True,
    equalize: bool = True,
    correct_bias: bool = True,
    budget: float | None = None,
    full_integer: bool = False,
    integer_io: bool = False,
    report: Callable[[Report], object] | None = print_report,
    backends: Sequence[str | Backend] = DEFAULT_BACKENDS,
    threads: int | None = None,
    executor: Executor | None = None,
) -> Graph:
    """A smaller version of a float graph, or of the model in a file. The source is not changed.

    `samples` are typical inputs: an iterable of input dicts, or the path of a folder, an .npz or Arm NN's CSV list.
    `scheme` is qasymm_s8, qasymm_u8, qsymm_s8, qsymm_s16, float16, bfloat16, weights8 or weights4.
    `calibration` is least_error, minmax or percentile; `overrides` gives tensors' ranges by name instead.
    `budget` is the signal to noise, in dB, that every output must keep. The fewest tensors stay wider to meet it.
    `full_integer` also rounds what is better left in floats. `integer_io` implies it, and makes the ends integers.
    `report` is called with the loss; by default it is printed. `backends` and `threads` are for running the samples.
    With an `executor`, such as Dask's `Client`, `samples` is a list of shards of them, and its workers run those.
    """
    source = load(graph) if isinstance(graph, str | os.PathLike) else graph
    if not isinstance(source, Graph):
        raise Error(f"expected a graph or the path of a model file, but got {type(graph).__name__}")
    if report is not None and not callable(report):
        raise Error(f"report must be a function or None, not {type(report).__name__}")
    options = Options(
        scheme, calibration, percentile, {} if overrides is None else overrides, per_channel, equalize, correct_bias,
        budget, full_integer or integer_io, integer_io,
    )  # fmt: skip
    refuse_quantized(source)
    if source.growth:
        raise Error("a graph whose state grows, such as a KV cache, cannot be quantized")
    if samples is None and budget is not None:
        raise Error("a budget needs samples to measure the loss on")
    runner: Runner | None = None
    try:
        if executor is not None:
            runner = ShardedRunner(source, samples, executor, backends, threads)
        elif samples is not None:
            runner = LocalRunner(source, samples, backends, threads)
        result, found = _quantized(source, options, runner)
    except MemoryError as error:
        raise locate(error, source.name) from None
    if report:
        report(found)
    for complaint in (*_complaints(found, options), *_float_ends(result, options)):
        warn(complaint, QuantizationWarning)
    return result


def _quantized(source: Graph, options: Options, runner: Runner | None) -> tuple[Graph, Report]:
    plan, ranges = planned(source, options, runner)
    result = built(plan, source)
    losses: dict[str, Loss] = {}
    widened: dict[str, str] = {}
    count = 0
    if runner:
        most = runner.affordable if options.budget is None else None
        losses, count = runner.losses(result, most), len(runner.chosen(most))
        if options.budget is not None and any(loss.snr < options.budget for loss in losses.values()):
            result, losses, widened = Search(plan, ranges, runner).meeting(options.budget)
    sizes = constant_bytes(source), constant_bytes(result)
    floats = _float_nodes(result) if options.grid else ()
    return result, Report(options.scheme, count, losses, _weight_snr(plan), *sizes, widened, floats)


def _float_nodes(graph: Graph) -> tuple[str, ...]:
    """Conversions and moves do not count, nor does a product of integers whose result is float."""

    def is_float_work(node: Node) -> bool:
        makers = [x.node and x.node.op for x in node.inputs[:2]]
        is_summed = traits.role(node.op) == "product" and all(isinstance(op, Dequantize) for op in makers)
        is_conversion = isinstance(node.op, Quantize | Cast) or node.op.view
        return not (is_summed or is_conversion) and any(is_float(x.dtype) for x in node.inputs)

    return tuple(dict.fromkeys(node.label for node in graph.nodes if is_float_work(node)))


def _weight_snr(plan: Plan) -> float:
    worst = 0.0
    for node in plan.graph.nodes:
        for position, axis in stored_weights(node).items():
            weight = node.inputs[position]
            exact, stored = real_values(weight), plan.storage.stored(weight, axis)
            if stored is not weight and (signal := np.square(exact).sum(dtype=FLOAT64)):
                worst = max(worst, np.square(real_values(stored) - exact).sum(dtype=FLOAT64) / signal)
    return decibels(worst)


def _float_ends(graph: Graph, options: Options) -> list[str]:
    ends = (graph.inputs | graph.outputs) if options.integer_io else {}
    names = ", ".join(repr(name) for name, value in ends.items() if is_float(value.dtype))
    return [f"{names} cannot be integer: masks, and floats other than float32, stay as they are"] if names else []


def _complaints(report: Report, options: Options) -> list[str]:
    if report.snr is None:
        guessed = "there are no samples, so the ranges are guesses: the result is only good for timing"
        return [guessed] if options.grid else []
    name = min(report.outputs, key=lambda name: report.outputs[name].snr)
    level = f"the output {name!r} has a signal to noise of {report.snr:.1f} dB"
    complaints = []
    if options.budget is not None and report.snr < options.budget:
        complaints.append(f"the budget of {options.budget:g} dB cannot be met: with all that can be widened, {level}")
    if report.snr < RUINED:
        advice = "A budget keeps the tensors at fault wider, and `opsmith compare` shows them"
        complaints.append(f"the model is ruined: {level}. {advice}")
    return complaints

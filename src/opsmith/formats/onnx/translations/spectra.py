"""DFT, STFT and MelWeightMatrix."""

from opsmith.formats.meanings import shapes
from opsmith.formats.meanings.building import cast, required, reshaped, scalar, widened
from opsmith.formats.onnx import names
from opsmith.formats.onnx.operands import with_rank
from opsmith.ir import dims
from opsmith.ir.dims import Dim
from opsmith.ir.graph import Value
from opsmith.ir.measures import measured
from opsmith.ir.registry import translates
from opsmith.ir.source import SourceNode
from opsmith.ir.types import FLOAT64, INT64
from opsmith.ops.fourier import Dft
from opsmith.ops.functions import Exp, Floor, Log
from opsmith.ops.gather import Gather
from opsmith.ops.logic import Equal, Where
from opsmith.ops.sizes import Arange, Sizes, scalar_size

_ROUNDING = 1e-9  # an edge that lies exactly on a bin must not round to the one below


@translates("onnx", "DFT")
def dft(node: SourceNode) -> Value:
    x, given = with_rank(node, 0, 2), node.optional(2)
    inverse, onesided = node.attribute("inverse", 0), node.attribute("onesided", 0)

    def transformed(x: Value, axis: int) -> Value:
        size = x.shape[x.type.axis(axis)]
        length = _size(node, 1, "dft_length", 2 * size - 2 if inverse and onesided else size)
        y: Value = Dft(length=length, axis=axis, inverse=inverse, onesided=onesided)(x)
        return y

    if given is None:
        return transformed(x, node.attribute("axis", 1 if node.version < 20 else -2))
    if given.data is not None and given.data.size == 1:
        return transformed(x, shapes.integers(given, "axis")[0])
    # The axis comes from data, so the tensor is taken as (before, length, after, parts).
    axis = cast(scalar(given, "axis"), INT64)
    axis = Where()(axis < 0, axis + x.rank, axis)
    signal = x.shape[:-1]
    before, after = (
        measured(Gather()(Sizes(values=tuple(map(dims.product, runs)))(), Where()(axis < 0, x.rank, axis)))
        for runs in ([signal[:n] for n in range(len(signal))], [signal[n + 1 :] for n in range(len(signal))])
    )
    y = transformed(reshaped(x, (before, measured(Gather()(Sizes(values=signal)(), axis)), after, x.shape[-1])), 1)
    if onesided or node.optional(1) is not None:
        count = scalar_size(y.shape[1])
        signal = tuple(measured(Where()(Equal()(axis, n), count, scalar_size(size))) for n, size in enumerate(signal))
    return reshaped(y, (*signal, y.shape[-1]))


@translates("onnx", "STFT")
def stft(node: SourceNode) -> Value:
    x, window = with_rank(node, 0, 2, 3), node.optional(2)
    signal = widened(x if x.rank == 3 else x[..., None])
    length = _size(node, 3, "frame_length", x.shape[1] if window is None else with_rank(node, 2, 1, 1).shape[0])
    step = _size(node, 1, "frame_step")
    signal = required(signal, dims.minimum(step, 1), "frame_step must be at least 1")
    fits = shapes.equal(dims.minimum(x.shape[1], length), length)
    signal = required(signal, fits, "the signal is shorter than a frame")
    starts = Arange(length=(x.shape[1] - length) // step + 1)() * scalar_size(step)
    frames = Gather(axis=1)(signal, starts[:, None] + Arange(length=length)())
    if window is not None:
        window = required(window, shapes.equal(window.shape[0], length), "the window must be as long as a frame")
        frames = frames * reshaped(widened(window), (length, 1))
    return cast(Dft(length=length, onesided=node.attribute("onesided", 1))(frames), x.dtype)


@translates("onnx", "MelWeightMatrix")
def mel_weight_matrix(node: SourceNode) -> Value:
    bands, length = _size(node, 0, "num_mel_bins"), _size(node, 1, "dft_length")
    count, points, rate, low, high = (cast(scalar(node.input(n), f"input {n}"), FLOAT64) for n in range(5))
    # Mels are a multiple of these logarithms, so even steps in one are even steps in the other.
    low, high = (Log()(hertz / 700 + 1) for hertz in (low, high))
    steps = cast(Arange(length=bands)(), FLOAT64)
    hertz = (700 * (Exp()(low + (steps + n) * ((high - low) / (count + 2))) - 1) for n in range(3))
    left, peak, right = (Floor()((points + 1) * edge / rate + _ROUNDING) for edge in hertz)
    bins = cast(Arange(length=length // 2 + 1)(), FLOAT64)[:, None]
    slopes = Where()(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = Where()(Equal()(bins, peak), 1, Where()((bins > left) & (bins < right), slopes, 0))
    return cast(weights, names.dtype(node.attribute("output_datatype", 1)))


def _size(node: SourceNode, position: int, name: str, default: Dim | None = None) -> Dim:
    if default is not None and node.optional(position) is None:
        return default
    return shapes.sizes(scalar(node.input(position), name), name)[0]

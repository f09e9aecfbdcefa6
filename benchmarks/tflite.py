"""TFLite models beside LiteRT, whose default engine is XNNPACK. Its reference kernels say what the answers are."""

from functools import partial
from statistics import geometric_mean

from benchmarks import latency
from benchmarks.cases import RECORDED_FOLDER, recording
from benchmarks.engines import LITERT, OURS, TOLERANCE, Arrays, check, check_steps, prepare_litert, prepare_opsmith

PEER = LITERT
FOLDER = RECORDED_FOLDER.with_name("tflite")
SETS = {
    "MLPerf Tiny": (
        *(f"mlperf_{task}_{kind}" for task in ("ad01", "resnet8", "vww") for kind in ("float", "int8")),
        *("mlperf_kws_hybrid", "mlperf_kws_int8"),
    ),
    "quantized MobileNets": ("mobilenet_v1_025_128_uint8", "mobilenet_v1_050_160_uint8", "mobilenet_v2_100_224_int8"),
}
# How far XNNPACK is known to be from the reference kernels. It rounds sums, and quantizes a hybrid's inputs, otherwise.
PEER_STEPS, HYBRID_TOLERANCE = 7, 1e-3


def available() -> tuple[str, ...]:
    return tuple(name for names in SETS.values() for name in names) if FOLDER.is_dir() else ()


def compare(name: str, threads: int, rounds: int) -> dict:
    path, (inputs, _) = FOLDER / f"{name}.tflite", recording(FOLDER / f"{name}.expected.npz")
    expected = prepare_litert(path, 1, reference=True)(inputs)
    calls = {
        OURS: partial(prepare_opsmith(path, threads), inputs),
        PEER: partial(prepare_litert(path, threads), inputs),
    }
    _check(f"{name} on {OURS}", calls[OURS](), expected, 0, TOLERANCE)
    _check(
        f"{name} on {PEER}", calls[PEER](), expected, PEER_STEPS, HYBRID_TOLERANCE if "hybrid" in name else TOLERANCE
    )
    return latency.timed(name, calls, threads, rounds)


def means(rows: list[dict]) -> list[dict]:
    """The geometric mean and the lowest of the ratios, for each thread count and each set that was timed in full."""
    found = []
    for threads in dict.fromkeys(row["threads"] for row in rows):
        known = {row["model"]: row["ratios"][PEER]["median"] for row in rows if row["threads"] == threads}
        for title, names in SETS.items():
            if known.keys() >= set(names):
                ratios = [known[name] for name in names]
                found.append(
                    {"models": title, "threads": threads, "mean": geometric_mean(ratios), "lowest": min(ratios)}
                )
    return found


def _check(subject: str, actual: Arrays, expected: Arrays, steps: int, tolerance: float) -> None:
    for name, wanted in expected.items():
        if wanted.dtype.kind == "f":
            check(subject, actual, {name: wanted}, tolerance)
        else:
            check_steps(subject, actual, {name: wanted}, steps)

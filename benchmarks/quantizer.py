"""The quantizer beside `onnxruntime.quantization`: both calibrate on the same samples, and are judged on others.

    python -m benchmarks.quantizer [MODEL...] [--no-speed]

Ours has its default settings. The peer tries each of its methods, and its files are kept between runs.
"""

import hashlib
import itertools
import logging
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click
import numpy as np

import opsmith
from benchmarks import latency, networks, published, store
from benchmarks.cases import RECORDED_FOLDER
from benchmarks.engines import OURS, Arrays, Run, prepare_onnxruntime

CALIBRATION_SAMPLES, TEST_SAMPLES = 32, 32
IMAGENET = (np.array((0.485, 0.456, 0.406)) * 255, np.array((0.229, 0.224, 0.225)) * 255)
# Each set has photographs of its own.
CALIBRATION_PHOTOS = ("camera", "coffee", "china", "rocket", "immunohistochemistry", "brick")
TEST_PHOTOS = ("astronaut", "chelsea", "flower", "stereo_motorcycle")


class Subject(NamedTuple):
    path: Callable[[], Path]
    samples: Callable[[bool, int], list[Arrays]]  # given whether they are for the test, and how many
    is_transformer: bool = False


@cache
def _photo(name: str) -> np.ndarray:
    import skimage.data
    from sklearn.datasets import load_sample_image

    image = load_sample_image(f"{name}.jpg") if name in ("china", "flower") else getattr(skimage.data, name)()
    image = image[0] if isinstance(image, tuple) else image
    return np.dstack([image] * 3) if image.ndim == 2 else image


def crops(name: str, size: tuple[int, int], scaling: tuple, is_test: bool, count: int) -> list[Arrays]:
    """Parts of photographs at several scales, as (pixels - mean) / deviation in NCHW."""
    from PIL import Image

    rng, (height, width), (mean, deviation), samples = np.random.default_rng(is_test), size, scaling, []
    for photo in itertools.islice(itertools.cycle(TEST_PHOTOS if is_test else CALIBRATION_PHOTOS), count):
        image = Image.fromarray(_photo(photo))
        zoom = min(image.height / height, image.width / width) * rng.uniform(0.5, 1)
        left, top = rng.uniform(0, image.width - width * zoom), rng.uniform(0, image.height - height * zoom)
        part = image.resize((width, height), box=(left, top, left + width * zoom, top + height * zoom))
        pixels = (np.asarray(part) - mean) / deviation
        samples.append({name: np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)})
    return samples


def sentences(is_test: bool, count: int) -> list[Arrays]:
    """From Python's reference manual to calibrate, and from scikit-learn's accounts of its data sets to test."""
    from pydoc_data.topics import topics

    import sklearn.datasets
    from tokenizers import Tokenizer

    accounts = sorted((Path(sklearn.datasets.__file__).parent / "descr").glob("*.rst"))
    text = " ".join([path.read_text("utf-8") for path in accounts] if is_test else topics.values())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z0-9 ,;'()-]{60,300}\.(?= [A-Z])", " ".join(text.split()))))
    tokenizer = Tokenizer.from_file(str(store.from_hub(published.MINILM, "tokenizer.json")))
    tokenizer.no_padding()
    rows = (np.array([tokenizer.encode(str(it)).ids]) for it in np.random.default_rng(0).permutation(found)[:count])
    return [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)} for x in rows]


def _shared(file: str, name: str, size: tuple[int, int], scaling: tuple) -> Subject:
    return Subject(lambda: RECORDED_FOLDER / file, partial(crops, name, size, scaling))


_imagenet_crops = partial(crops, networks.INPUT, (networks.SIZE, networks.SIZE), IMAGENET)
SUBJECTS = {
    "resnet18": Subject(partial(networks.export, "resnet18"), _imagenet_crops),
    "minilm": Subject(published.MODELS["minilm"].path, sentences, is_transformer=True),
    "yunet": _shared("yunet_n_320.onnx", "input", (320, 320), (0, 1)),
    "fastestdet": _shared("fastestdet.onnx", "input.1", (352, 352), (0, 255)),
}


def peer_methods(is_transformer: bool) -> dict[str, dict]:
    """Without VNNI its sums of int8 weights saturate, which uint8 weights and the reduced range both avoid."""
    weights = {"s8": {"weight_type": "QInt8"}, "s7": {"weight_type": "QInt8", "reduce_range": True}}
    weights["u8"] = {"weight_type": "QUInt8"}
    methods = {}
    for (name, weight), calibration in itertools.product(weights.items(), ("MinMax", "Percentile")):
        methods[f"{calibration.lower()}_{name}"] = weight | {"calibrate_method": calibration}
    methods["entropy_u8"] = weights["u8"] | {"calibrate_method": "Entropy"}  # slow, so only with the best weights
    if is_transformer:  # rounding everything ruins one, so its users round the products alone, or at run time
        products = {"op_types_to_quantize": ["MatMul", "Gather"]}
        methods = {f"{name}_products": it | products for name, it in methods.items()} | {
            "minmax_s8": methods["minmax_s8"]
        }
        methods |= {f"dynamic_{name}": weight for name, weight in weights.items()}
    return methods


def peer_file(name: str, method: str, samples: list[Arrays]) -> Path:
    import onnx
    from onnxruntime import quantization as peer

    content = b"".join(x.tobytes() for sample in samples for x in sample.values())
    folder = f"quantized/{store.recipe((), ('onnxruntime',))}/{name}_{hashlib.sha256(content).hexdigest()[:12]}"
    options = dict(peer_methods(SUBJECTS[name].is_transformer)[method], per_channel=True)
    options["weight_type"] = peer.QuantType[options["weight_type"]]

    def prepare(path: Path) -> None:
        """Scales for each channel need opset 13."""
        model = onnx.load(SUBJECTS[name].path())
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [it for it in model.graph.input if it.name not in weights]
        model.graph.ClearField("input")
        model.graph.input.extend(inputs)
        model.ir_version = max(model.ir_version, 7)
        if max(it.version for it in model.opset_import if not it.domain) < 13:
            model = onnx.version_converter.convert_version(model, 13)
        onnx.save(model, path)
        peer.quant_pre_process(path, path, skip_symbolic_shape=True)

    class Reader(peer.CalibrationDataReader):
        def __init__(self) -> None:
            self._samples = iter(_of_one_length(samples) if options["calibrate_method"].name != "MinMax" else samples)

        def get_next(self) -> Arrays | None:
            return next(self._samples, None)

    def make(path: Path) -> None:
        source = store.kept(f"{folder}/float.onnx", prepare)
        if "calibrate_method" not in options:
            peer.quantize_dynamic(source, path, **options)
            return
        options["calibrate_method"] = peer.CalibrationMethod[options["calibrate_method"]]
        peer.quantize_static(source, path, Reader(), activation_type=peer.QuantType.QUInt8, **options)

    logging.disable(logging.WARNING)
    with redirect_stdout(sys.stderr if sys.stderr.isatty() else None):
        return store.kept(f"{folder}/{method}.onnx", make)


def _of_one_length(samples: list[Arrays]) -> list[Arrays]:
    """The peer's histograms take only samples of one shape, so sentences are padded for them."""
    shapes = {name: np.max([sample[name].shape for sample in samples], 0) for name in samples[0]}
    return [{name: np.pad(x, [(0, n) for n in shapes[name] - x.shape]) for name, x in it.items()} for it in samples]


def snr(run: Run, samples: list[Arrays], expected: list[Arrays]) -> float:
    """In dB, over all the samples; the mean over the outputs."""
    actual, levels = [run(sample) for sample in samples], []
    for name in expected[0]:
        exact, rough = (np.concatenate([it[name].ravel() for it in results]) for results in (expected, actual))
        levels.append(10 * np.log10(np.square(exact, dtype=float).sum() / np.square(exact - rough, dtype=float).sum()))
    return float(np.mean(levels))


def compare(name: str, threads: int, rounds: int) -> None:
    subject = SUBJECTS[name]
    path, given, judged = (
        subject.path(),
        subject.samples(False, CALIBRATION_SAMPLES),
        subject.samples(True, TEST_SAMPLES),
    )
    expected = list(map(prepare_onnxruntime(path, threads), judged))
    runs, levels = {}, {}

    def row(method: str, run: Run, size: int) -> None:
        runs[method], levels[method] = run, snr(run, judged, expected)
        print(
            f"{name:12}{method:28}{levels[method]:6.1f} dB {path.stat().st_size / size:6.2f} times smaller", flush=True
        )

    small = opsmith.quantize(path, given, report=None, threads=threads)
    with tempfile.TemporaryDirectory() as folder:
        opsmith.save(small, file := Path(folder) / "small.onnx")
        row(OURS, opsmith.compile(small, backends=["cpu"], threads=threads).run, file.stat().st_size)
    for method in peer_methods(subject.is_transformer):
        file = peer_file(name, method, given)
        row(method, prepare_onnxruntime(file, threads), file.stat().st_size)
    peers = sorted(levels.keys() - {OURS}, key=lambda method: -levels[method])
    print(f"{name:12}ours less the peer's best, {peers[0]}: {levels[OURS] - levels[peers[0]]:+.1f} dB", flush=True)
    if rounds:
        # The calibration makes no difference to the time, so the best of each kind is timed.
        kinds = {re.sub("minmax|entropy|percentile", "", method): method for method in reversed(peers)}
        typical = sorted(judged, key=lambda sample: sum(x.size for x in sample.values()))[len(judged) // 2]
        times = latency.take_turns({it: partial(runs[it], typical) for it in (OURS, *kinds.values())}, rounds)
        for method, turns in times.items():
            ratio = median(theirs / ours for theirs, ours in zip(turns, times[OURS], strict=True))
            print(f"{name:12}{method:28}{1e3 * median(turns):6.2f} ms {ratio:6.2f} times our time", flush=True)


def digits() -> tuple[float, float]:
    """The accuracy, in percent, of a float network and of its int8 version on digits that neither has seen."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    images, labels = load_digits(return_X_y=True)
    seen, unseen, taught, wanted = train_test_split(np.float32(images / 16), labels, test_size=0.5, random_state=0)
    network = MLPClassifier((64, 32), learning_rate_init=0.01, tol=1e-3, random_state=0).fit(seen, taught)
    builder = opsmith.GraphBuilder("digits")
    x = builder.input("image", "float32", ("batch", 64))
    for number, (weight, bias) in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
        x = (opsmith.ops.relu(x) if number else x) @ weight + bias
    builder.output("scores", x)
    small = opsmith.quantize(builder.build(), [{"image": seen[:200]}], report=None, backends=["ref"])
    scores = opsmith.compile(small, backends=["cpu"], threads=1)(unseen)
    return 100 * network.score(unseen, wanted), 100 * np.mean(scores.argmax(1) == wanted)


def calibration_seconds(threads: int) -> float:
    """All that `quantize` does for ResNet-50 and 100 photographs."""
    path, samples = networks.export("resnet50"), _imagenet_crops(False, 100)
    start = time.perf_counter()
    opsmith.quantize(path, samples, threads=threads)
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.argument("names", metavar="[MODEL]...", nargs=-1, type=click.Choice(["digits", *SUBJECTS, "resnet50"]))
@click.option("--threads", type=click.IntRange(min=1), default=1, show_default=True)
@click.option("--rounds", type=click.IntRange(min=1), default=5, show_default=True)
@click.option("--speed/--no-speed", default=True, help="Also time the quantized models.")
def main(names: tuple[str, ...], threads: int, rounds: int, speed: bool) -> None:
    for name in names or ("digits", *SUBJECTS, "resnet50"):
        if name == "digits":
            print("digits      {:.2f}% right in floats, {:.2f}% in int8".format(*digits()), flush=True)
        elif name == "resnet50":
            print(f"resnet50    quantized on 100 photographs in {calibration_seconds(threads):.1f} s", flush=True)
        elif SUBJECTS[name].path().exists():
            compare(name, threads, rounds if speed else 0)
        else:
            print(f"{name:12}is left out, since there is no {SUBJECTS[name].path()}", flush=True)


if __name__ == "__main__":
    main()

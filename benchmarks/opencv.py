"""Caffe and TensorFlow models beside OpenCV's DNN module. The recorded outputs say what the answers are."""

import textwrap
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import opsmith
from benchmarks import latency
from benchmarks.cases import RECORDED_FOLDER, recording
from benchmarks.engines import OURS, Arrays, MismatchError, Run, check
from opsmith.formats.messages import Schema

PEER, PACKAGE = "opencv", "opencv-python-headless"
PATTERNS = {"Caffe": "caffe/*.prototxt", "TensorFlow": "tensorflow/*.pb"}

# Enough of a frozen graph to edit it. The rest is carried along unread.
_GRAPH = Schema(
    {
        "Graph": "1:node:[Node]",
        "Node": "1:name:str 2:op:str 3:input:[str] 5:attr:[Attribute]",
        "Attribute": "1:key:str 2:value:bytes",
    },
    {},
)


def paths() -> dict[str, Path]:
    """By a name such as `caffe/mtcnn_det1`."""
    found = (path for pattern in PATTERNS.values() for path in sorted(RECORDED_FOLDER.parent.glob(pattern)))
    return {f"{path.parent.name}/{path.stem}": path for path in found}


def available() -> tuple[str, ...]:
    return tuple(paths())


def prepare_opsmith(path: Path, threads: int, inputs: Arrays, expected: Arrays) -> Run:
    graph = opsmith.load(path, inputs={name: x.shape for name, x in inputs.items()}, outputs=list(expected))
    return opsmith.compile(graph, backends=["cpu"], threads=threads).run


def prepare_opencv(path: Path, threads: int, inputs: Arrays, expected: Arrays) -> Run:
    """OpenCV keeps TensorFlow's images channels-first. It is not charged for transposing them, in or out."""
    import cv2

    cv2.setNumThreads(threads)
    if path.suffix == ".prototxt":
        net = cv2.dnn.readNetFromCaffe(str(path), str(path.with_suffix(".caffemodel")))
        feed, layers = inputs, _writers(path, list(expected))
    else:
        net = cv2.dnn.readNetFromTensorflow(np.frombuffer(adapted(path, inputs, expected), np.uint8))
        feed = {name: x.transpose(0, 3, 1, 2).copy() if x.ndim == 4 else x[:, None] for name, x in inputs.items()}
        layers = net.getUnconnectedOutLayersNames()
    blobs = {name: cv2.Mat(x, wrap_channels=False) for name, x in feed.items()}

    def run(_: Arrays) -> Arrays:
        for name, blob in blobs.items():
            net.setInput(blob, name)
        results = zip(expected.items(), net.forward(layers), strict=True)
        return {
            name: y.transpose(0, 2, 3, 1) if y.ndim == 4 and y.shape != it.shape else y for (name, it), y in results
        }

    return run


def adapted(path: Path, inputs: Arrays, outputs: Arrays) -> bytes:
    """OpenCV runs none of these frozen graphs as it stands, so it gets the same arithmetic in words that it knows."""
    graph = _GRAPH.load("Graph", path)
    nodes, fed = {node.name: node for node in graph.node}, set(inputs)
    for node in graph.node:
        if node.name in inputs and node.op != "Placeholder":
            node.CopyFrom(_GRAPH.new("Node", name=node.name, op="Placeholder"))
        elif node.op == "Reshape" and node.input[0] in fed:  # it is fed as an image already
            node.op, node.input[:] = "Identity", node.input[:1]
            fed.add(node.name)
        elif node.op == "DepthToSpace":
            node.attr.add(key="blocksize", value=next(it.value for it in node.attr if it.key == "block_size"))
        elif node.op == "Maximum" and node.name.endswith("clip_by_value"):  # how Keras spelt it
            node.op, node.input[:] = "Relu6", nodes[nodes[node.input[0]].input[0]].input
    needed, waiting = set(), list(outputs)
    while waiting:
        if (name := waiting.pop().lstrip("^").partition(":")[0]) not in needed:
            needed.add(name)
            waiting += nodes[name].input
    return _GRAPH.new("Graph", node=[node for node in graph.node if node.name in needed]).SerializeToString()


def compare(name: str, threads: int, rounds: int) -> dict:
    """A model that OpenCV cannot run, or gets wrong, is listed under `failures`, and only ours is timed."""
    import cv2

    path = paths()[name]
    inputs, expected = recording(path.with_suffix(".expected.npz"))
    calls, failures = {OURS: partial(prepare_opsmith(path, threads, inputs, expected), inputs)}, {}
    check(f"{name} on {OURS}", calls[OURS](), expected)
    try:
        call = partial(prepare_opencv(path, threads, inputs, expected), inputs)
        check("wrong answer", call(), expected)
        calls[PEER] = call
    except MismatchError as error:
        failures[PEER] = str(error)
    except cv2.error as error:
        failures[PEER] = f"cannot run it: {textwrap.shorten(str(error).partition('error: ')[2], 200)}"
    return latency.timed(name, calls, threads, rounds) | {"failures": failures}


def means(rows: list[dict]) -> list[dict]:
    """The geometric mean and the lowest of the ratios, for each thread count and each format."""
    found = []
    for threads in dict.fromkeys(row["threads"] for row in rows):
        for title in PATTERNS:
            own = [row for row in rows if row["threads"] == threads and row["model"].startswith(title.lower())]
            if ratios := [row["ratios"][PEER]["median"] for row in own if PEER in row["ratios"]]:
                models = f"{len(ratios)} {title} models"
                found.append(
                    {"models": models, "threads": threads, "mean": geometric_mean(ratios), "lowest": min(ratios)}
                )
    return found


def _writers(path: Path, blobs: list[str]) -> list[str]:
    """OpenCV names a result after its layer."""
    return [value.node.name for value in opsmith.load(path, outputs=blobs).outputs.values()]

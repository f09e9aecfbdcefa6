"""Calibrates a classifier on a Dask cluster, and evaluates it there before and after quantizing.

    python examples/dask_cluster.py model.onnx shards/ small.osm [--scheduler tcp://HOST:8786]

Each .npz file in the folder is a shard: `images`, stacked along the first axis, and their `labels`. The workers read
those files themselves. They need no model file, and compile for their own processors.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from dask.distributed import Client, LocalCluster

import opsmith


def read_images(shard):
    with np.load(shard) as arrays:
        return arrays["images"]


def count_right(shard, model):
    """How many of the shard's images the model labels rightly, and how many there are."""
    with np.load(shard) as arrays:
        images, labels = arrays["images"], arrays["labels"]
    return sum(int(model(image[None]).argmax() == label) for image, label in zip(images, labels, strict=True)), len(
        labels
    )


def evaluate(client, graph, shards):
    """The share of right answers. Each worker gets the model once, however many shards it takes."""
    model = client.scatter(opsmith.compile(graph, threads=1), broadcast=True, hash=False)
    right, total = np.sum(client.gather(client.map(count_right, shards, model=model)), axis=0)
    return right / total


def calibrate(client, graph, shards):
    """The images stay on the workers, for each of the quantizer's passes. Only statistics come back."""
    return opsmith.quantize(graph, client.map(read_images, shards), executor=client, threads=1)


def run(client, source, folder, target):
    graph, shards = opsmith.load(source), sorted(Path(folder).absolute().glob("*.npz"))
    small = calibrate(client, graph, shards)
    opsmith.save(small, target)
    return {"float": evaluate(client, graph, shards), "quantized": evaluate(client, small, shards)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="a float model with one input and one output")
    parser.add_argument("folder", help="the shards")
    parser.add_argument("target", help="where to save the quantized model")
    parser.add_argument("--scheduler", help="its address; by default, two workers are started on this machine")
    given = parser.parse_args()
    with ExitStack() as stack:
        local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        client = stack.enter_context(Client(given.scheduler or stack.enter_context(LocalCluster(**local))))
        for name, accuracy in run(client, given.source, given.folder, given.target).items():
            print(f"{name}: {accuracy:.2%} right")


if __name__ == "__main__":
    main()

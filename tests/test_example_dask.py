"""`examples/dask_cluster.py` on a real cluster of two worker processes."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import opsmith
from opsmith import ops
from tests.formats.osm.support import content_of
from tests.support import graph_of, normal

distributed = pytest.importorskip("dask.distributed")

EXAMPLE = Path(__file__).parents[1] / "examples/dask_cluster.py"


@pytest.fixture
def client(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path / "dask")}
    # Without a dashboard, the scheduler still serves its health, on a fixed port unless it is given another.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_it_gives_what_one_process_gives(client, tmp_path, rng):
    first, second, images = normal(rng, 8, 16), normal(rng, 16, 4), normal(rng, 60, 8)
    opsmith.save(graph := graph_of(lambda x: ops.relu(x @ first) @ second, images[:1]), tmp_path / "float.osm")
    labels = (np.maximum(images @ first, 0) @ second).argmax(1)
    labels[::10] += 1
    for number, part in enumerate(np.split(np.arange(60), [7, 30, 41])):
        np.savez(tmp_path / f"{number}.npz", images=images[part], labels=labels[part])
    alone = opsmith.quantize(graph, images, threads=1, report=None)
    model = opsmith.compile(alone, threads=1)
    right = np.mean([model(image[None]).argmax() == label for image, label in zip(images, labels, strict=True)])

    found = runpy.run_path(str(EXAMPLE))["run"](client, tmp_path / "float.osm", tmp_path, tmp_path / "small.osm")

    assert found == {"float": 0.9, "quantized": right}
    assert (tmp_path / "small.osm").read_bytes() == content_of(alone)
    executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(executed) == 2 and all(executed.values()) and sum(executed.values()) >= 4 * 6
    with pytest.raises(opsmith.Error, match="shard 1: the samples"):
        opsmith.quantize(graph, [images, images[:, :3]], executor=client)

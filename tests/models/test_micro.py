"""What the int8 MLPerf Tiny models need of a microcontroller. These are counts, which are the same in every run."""

import pytest

from benchmarks import micro
from opsmith.export import export
from tests.on_board import needs_boards

pytestmark = pytest.mark.skipif(not micro.FOLDER.is_dir(), reason="the models are in ../shared")

MOST_PER_MULTIPLY_ADD = {"cortex-m4": 2.5, "cortex-m55": 0.6}


def test_multiply_adds_are_counted_from_the_layers_shapes():
    first, depthwise, pointwise = (25 * 5 * 64 * depth for depth in (10 * 4, 3 * 3, 64))
    assert micro.multiply_adds(micro.sample("kws")[0]) == first + 4 * (depthwise + pointwise) + 64 * 12


@needs_boards
@pytest.mark.parametrize("target", micro.CORES)
@pytest.mark.parametrize("model", micro.MOST_RAM)
def test_a_model_keeps_to_its_ram_code_and_instructions(model, target):
    pytest.importorskip("tflite_micro", reason="needs tflite-micro")
    report, instructions, stack_bytes, _ = micro.checked_run(model, target)
    assert report.ram_bytes <= micro.MOST_RAM[model]
    assert report.code_bytes < micro.MOST_CODE
    assert 0 < stack_bytes <= report.stack_bytes
    work = micro.multiply_adds(micro.sample(model)[0])
    assert work / 16 < instructions <= MOST_PER_MULTIPLY_ADD[target] * work  # no instruction does more than 16


def test_an_integer_lstm_has_two_small_tables(tmp_path):
    path = micro.FOLDER / "mnist_lstm_int8.tflite"
    assert export(path, "cortex-m4", tmp_path).weight_bytes < path.stat().st_size + 2 * 21 * 1024

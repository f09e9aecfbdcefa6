"""What Android's cases leave out."""

import numpy as np
import pytest

from opsmith.nnapi import DriverError, Operand, OperandType
from tests.nnapi.sketches import FLOATS, computed


@pytest.mark.parametrize("count", [1, 2, 7, 8, 9])
def test_every_key_is_found_and_nothing_between_them(count):
    keys, lookups = np.arange(count, dtype=np.int32) * 2 - 3, np.arange(-5, 2 * count, dtype=np.int32)
    table = {key: [key + 0.5, 1] for key in keys.tolist()}
    outputs = FLOATS, Operand(OperandType.TENSOR_QUANT8_ASYMM, scale=1.0)
    rows, hits = computed("HASHTABLE_LOOKUP", lookups, keys, np.float32([*table.values()]), outputs=outputs)
    assert rows.tolist() == [table.get(key, [0, 0]) for key in lookups.tolist()]
    assert hits.tolist() == [key in table for key in lookups.tolist()]


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_outside_the_table_fails_the_run(index):
    with pytest.raises(DriverError, match="out of range"):
        computed("GATHER", np.zeros(3, np.float32), 0, np.array([index], np.int32), backend="cpu")

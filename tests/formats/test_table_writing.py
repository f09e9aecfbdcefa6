import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as litert

import opsmith
from opsmith.formats.table_writing import Aligned, Member, packed
from opsmith.formats.tables import Tables
from opsmith.formats.tflite.schema import ENUMS, OPTIONS, TABLES


def model(weights=b"abcde"):
    tag, description = OPTIONS["CONV_2D"]
    options = Member(description, {"padding": "VALID", "stride_w": 2, "dilation_w": 0, "dilation_h": 1})
    tensor = {"shape": (2, 3), "type": "int8", "name": "größe", "quantization": {"scales": [0.5], "zero_points": [-3]}}
    subgraph = {"tensors": [tensor], "operators": [{"inputs": [0, -1], "options_tag": tag, "options": options}]}
    buffers = [{}, {"data": Aligned(weights, 64)}, {"data": b"x"}]
    fields = {"version": 3, "subgraphs": [subgraph], "buffers": buffers}
    return bytes(packed(Member(TABLES["Model"], fields), TABLES, ENUMS, b"TFL3"))


def test_generated_code_reads_what_is_built():
    content = model()
    assert content[4:8] == b"TFL3" and content.index(b"abcde") % 64 == 0 and content == model()
    read = litert.ModelT.InitFromPackedBuf(content, 0)
    (tensor,), (operator,) = read.subgraphs[0].tensors, read.subgraphs[0].operators
    assert (tensor.name.decode(), tensor.type, list(tensor.shape)) == ("größe", litert.TensorType.INT8, [2, 3])
    assert (list(tensor.quantization.scale), list(tensor.quantization.zeroPoint)) == ([0.5], [-3])
    options = operator.builtinOptions
    assert (options.padding, options.strideW, options.dilationWFactor, options.dilationHFactor) == (1, 2, 0, 1)
    assert [None if it.data is None else bytes(it.data) for it in read.buffers] == [None, b"abcde", b"x"]


def test_a_record_that_was_read_can_be_written():
    description = "name:str size:i64=7 type:Type sizes:[f32]"
    first = packed(Member(description, {"name": "a", "size": 0, "type": "bool", "sizes": [1.5]}), {}, ENUMS)
    record = Tables(np.frombuffer(first, np.uint8), {}, ENUMS).follow(0, description, "root")
    assert (record.name, record.size, record.type, list(record.sizes)) == ("a", 0, "bool", [1.5])
    assert packed(Member(description, record), {}, ENUMS) == first


def test_a_misspelt_field_is_not_dropped():
    with pytest.raises(KeyError, match="sise"):
        packed(Member("size:i32", {"sise": 1}), {}, {})


def test_more_than_two_gigabytes_is_refused_before_it_is_copied():
    with pytest.raises(opsmith.Error, match="2 GB"):
        model(np.broadcast_to(np.uint8(0), 1 << 31))

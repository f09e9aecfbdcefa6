import warnings

import onnx
from onnx import numpy_helper

from tests.formats.onnx import test_control
from tests.formats.onnx.test_damage import varied_model

message = onnx.ModelProto


def seeds():
    texts = test_control.BRANCHES, test_control.BY_SIZE, test_control.GROWING, test_control.FUNCTIONS
    models = [varied_model(None), varied_model(("n", 4, "h", "w")), *map(test_control.model, texts)]
    return [model.SerializeToString() for model in models]


def more_seeds():
    """ONNX's small test cases, of every operator. Their settings become constants, which mutations can reach."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):  # generating the cases overflows on purpose
        cases = [case for case in collect_testcases(None) if "_expanded" not in case.name]
    contents = []
    for case in cases:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        for declared, array in list(zip(model.graph.input, case.data_sets[0][0], strict=False))[1:]:
            if hasattr(array, "dtype") and array.size < 20:
                model.graph.initializer.append(numpy_helper.from_array(array[...], declared.name))
        contents.append(model.SerializeToString())
    return [content for content in contents if len(content) < 4_000]

"""Every operator's own examples, written and then run by LiteRT."""

import numpy as np
import pytest

import opsmith
from opsmith.formats import tflite
from opsmith.ir import registry
from opsmith.ir.graph import Graph
from opsmith.tools.checker.subject import subject_of
from tests.formats.refusing import may_be_refused
from tests.formats.tflite.writing.files import Written

registry.discover()

# Some of these operators' examples are refused, for the reason that is given.
PARTLY = {
    "bit_cast": "element type",
    "non_max_suppression": "fix the free dimensions",
    "requantize": "rounding",
    "resize": "LongResample",
    **dict.fromkeys(["bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "right_shift"], "int64"),
}


def cases(name):
    """Each example with fixed sizes, with free ones, and with constants; and the first in some other element types."""
    subject = subject_of(registry.built_in[name], 0, quick=True)
    for case, *_ in subject.main:
        yield from (case, case.but(constants=tuple(range(1, len(case.types)))))
        yield case.but(free=True, constants=(1,) if name.startswith("conv") else ())
    for dtype in "int32", "int64", "int8", "bool", "float16":
        yield from (family[0] for family in subject.others.get(dtype, [])[:1])


def graph_and_feed(case):
    node = case.node()
    inputs = {x.name: x for x in node.inputs if x.data is None}
    feed = {x.name: array for x, array in zip(node.inputs, case.arrays, strict=True) if x.data is None}
    return Graph(inputs, {f"y{number}": y for number, y in enumerate(node.outputs)}), feed


@pytest.mark.sampled(0.3)
@pytest.mark.parametrize("name", sorted(registry.built_in))
def test_examples(name):
    written = 0
    for case in cases(name):
        if name == "tan":  # beside a pole, the last bit of a cosine decides
            case.arrays[0] = np.clip(case.arrays[0], -1.5, 1.5)
        if name == "rnn":  # large weights make every rounding grow from step to step
            case.arrays[1] = case.arrays[1] / 4
        graph, feed = graph_and_feed(case)
        try:
            file = Written(graph)
        except opsmith.Error as error:
            if PARTLY.get(name, "\0") in str(error):
                continue
            if may_be_refused(name, tflite):
                assert "TFLite cannot express" in str(error)
                return
            raise
        try:
            file.check(feed, 1e-3 if case.template.dtype == "float16" else 1e-5)
        except AssertionError as error:
            raise AssertionError(f"{case}: {error}") from None
        written += 1
    assert written


@pytest.mark.parametrize("name", ["argmax_pool", "det", "dft", "overlap_add", "random_uniform", "roi_align", "sample"])
def test_operators_without_a_form_are_named(name):
    graph, _ = graph_and_feed(next(cases(name)))
    with pytest.raises(opsmith.Error, match=f"(?s)TFLite cannot express.*{registry.built_in[name].__name__}"):
        Written(graph)

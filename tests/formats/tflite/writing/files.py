"""Writes graphs as TFLite, and reads and runs the files with LiteRT."""

import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

import opsmith
from tests.formats.tflite.models import LiteRT
from tests.support import assert_close

REFERENCE, XNNPACK = OpResolverType.BUILTIN_REF, OpResolverType.AUTO
_KINDS = {number: kind for kind, number in vars(schema.BuiltinOperator).items()}


class Written:
    def __init__(self, graph, **options):
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            opsmith.save(graph, path := Path(folder) / "model.tflite", **options)
            self.content = path.read_bytes()
        self.graph, self.warnings = graph, [str(warning.message) for warning in caught]
        self.model = schema.ModelT.InitFromPackedBuf(self.content, 0)
        self.main = self.model.subgraphs[0]

    @property
    def codes(self):
        """Each node's operator and version."""
        codes = [self.model.operatorCodes[node.opcodeIndex] for it in self.model.subgraphs for node in it.operators]
        return [(_KINDS[code.builtinCode], code.version) for code in codes]

    @property
    def kinds(self):
        return [kind for kind, _ in self.codes]

    @property
    def counts(self):
        return Counter(self.kinds)

    @property
    def float_tensors(self):
        return [it.name.decode() for it in self.main.tensors if it.type == schema.TensorType.FLOAT32]

    def run(self, feed, resolver=REFERENCE):
        return LiteRT(self.content, resolver).run(feed)

    def check(self, feed, tolerance=1e-5, steps=0, fast_steps=1):
        """LiteRT gives our answers. Quantized ones are within `steps`, and with XNNPACK within `fast_steps`."""
        expected = opsmith.compile(self.graph, backends=["ref"]).run(feed)
        for resolver, most in (REFERENCE, steps), (XNNPACK, max(steps, fast_steps)):
            actual = self.run(feed, resolver)
            assert list(actual) == list(expected)
            for name, y in self.graph.outputs.items():
                if y.type.quantization:
                    assert (actual[name].dtype, actual[name].shape) == (y.dtype, expected[name].shape)
                    assert abs(actual[name].astype(np.int64) - expected[name]).max(initial=0) <= most, resolver
                else:
                    assert_close(actual[name], expected[name], tolerance)
        return self

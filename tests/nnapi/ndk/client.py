"""A client of the library through ctypes. Its numbers and layouts are the NDK's, and not taken from opsmith."""

import ctypes

import numpy as np

from opsmith.nnapi import Lifetime

UNEXPECTED_NULL, BAD_DATA, OP_FAILED, BAD_STATE, INSUFFICIENT_SIZE, MISSED_DEADLINE = 3, 4, 5, 6, 8, 10


class OperandType(ctypes.Structure):
    _fields_ = [
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_uint32),
        ("dimensions", ctypes.POINTER(ctypes.c_uint32)),
        ("scale", ctypes.c_float),
        ("zero_point", ctypes.c_int32),
    ]


class Channels(ctypes.Structure):
    _fields_ = [("axis", ctypes.c_uint32), ("count", ctypes.c_uint32), ("scales", ctypes.POINTER(ctypes.c_float))]


class RefusedError(Exception):
    """Its arguments are the code and the function."""


def operand_type(code, dimensions=(), scale=0.0, zero_point=0):
    sizes = (ctypes.c_uint32 * len(dimensions))(*dimensions) if dimensions else None
    return ctypes.pointer(OperandType(code, len(dimensions), sizes, scale, zero_point))


def _listed(indices):
    return len(indices), (ctypes.c_uint32 * len(indices))(*indices)


def _converted(argument):
    if isinstance(argument, np.ndarray):
        return ctypes.c_void_p(argument.ctypes.data)
    if isinstance(argument, float):
        return ctypes.c_float(argument)
    return ctypes.c_int64(argument) if isinstance(argument, int) else argument


class Client:
    def __init__(self, folder):
        self.library = ctypes.CDLL(str(folder / "libneuralnetworks.so"))

    def code(self, name, *arguments):
        return self.library[f"ANeuralNetworks{name}"](*map(_converted, arguments))

    def do(self, name, *arguments):
        if (code := self.code(name, *arguments)) and not name.endswith("_free"):
            raise RefusedError(code, name)

    def get(self, name, *arguments):
        """What the function writes to its last parameter."""
        self.do(name, *arguments, result := np.zeros(1, np.uint64))
        return int(result[0])

    def devices(self):
        return np.uint64([self.get("_getDevice", 0)]), 1

    def model(self, model, graph=None, finish=True):
        graph, handle = graph or model.main, self.get("Model_create")
        for index, it in enumerate(graph.operands):
            self.do("Model_addOperand", handle, operand_type(it.type, it.dimensions, it.scale, it.zero_point))
            if scales := it.channel_scales:
                channels = Channels(it.channel_dim, len(scales), (ctypes.c_float * len(scales))(*scales))
                self.do("Model_setOperandSymmPerChannelQuantParams", handle, index, ctypes.pointer(channels))
            if it.value is not None or it.lifetime == Lifetime.NO_VALUE:
                self.do("Model_setOperandValue", handle, index, it.value, len(it.value or b""))
            if it.subgraph is not None:
                inner = self.model(model, model.referenced[it.subgraph])
                self.do("Model_setOperandValueFromModel", handle, index, inner)
        for it in reversed(graph.operations):  # any order is allowed
            self.do("Model_addOperation", handle, it.type, *_listed(it.inputs), *_listed(it.outputs))
        self.do("Model_identifyInputsAndOutputs", handle, *_listed(graph.inputs), *_listed(graph.outputs))
        self.do("Model_relaxComputationFloat32toFloat16", handle, model.relaxed)
        if finish:
            self.do("Model_finish", handle)
        return handle

    def compiled(self, model):
        compilation = self.get("Compilation_createForDevices", self.model(model), *self.devices())
        self.do("Compilation_finish", compilation)
        return compilation

    def execution(self, compilation, inputs, outputs):
        execution = self.get("Execution_create", compilation)
        for name, arrays in ("Execution_setInput", inputs), ("Execution_setOutput", outputs):
            for position, x in enumerate(arrays):
                self.do(name, execution, position, None, x, 0 if x is None else x.nbytes)
        return execution

"""A backend that multiplies by constant matrices with BLAS, in memory of its own."""

import itertools
import mmap

import numpy as np

from opsmith.backends import Backend, Program, Runner


class Device:
    """Memory that is known by handles, as a driver's is."""

    def __init__(self):
        self.buffers = {}
        self.handles = itertools.count()

    def allocate(self, shape):
        count = int(np.prod(shape))
        handle = next(self.handles)
        memory = mmap.mmap(-1, 4 * count or 1, access=mmap.ACCESS_COPY)
        self.buffers[handle] = np.frombuffer(memory, np.float32, count).reshape(shape)
        return handle

    def free(self, handles):
        for handle in handles:
            del self.buffers[handle]

    def write(self, handle, array):
        self.buffers[handle][...] = array

    def read(self, handle):
        return self.buffers[handle]

    def multiply(self, a, b, result):
        np.matmul(self.buffers[a], self.buffers[b], out=self.buffers[result])


class BlasBackend(Backend):
    name = "blas"

    def __init__(self):
        self.device = Device()

    def hardware(self):
        return f"the BLAS of NumPy {np.__version__}"

    def refusal(self, node):
        if node.op.kind != "MatMul":
            return "it only multiplies matrices"
        left, right = node.inputs
        if left.dtype != np.float32:
            return f"it has no {left.dtype} product"
        if right.data is None or right.rank != 2:
            return "the right operand is not a constant matrix"
        return None

    def prepare(self, graph, threads):
        return BlasProgram(self.device, graph)


class BlasProgram(Program):
    """The weights, which go to the device once."""

    def __init__(self, device, graph):
        self.device, self.graph = device, graph
        self.weights = {value: device.allocate(value.shape) for value in graph.constants()}
        for value, handle in self.weights.items():
            device.write(handle, value.data)

    def runner(self):
        return BlasRunner(self.device, self.graph, self.weights)

    def close(self):
        self.device.free(self.weights.values())


class BlasRunner(Runner):
    """The tensors of one run at a time."""

    def __init__(self, device, graph, weights):
        self.device, self.graph, self.weights = device, graph, weights
        self.tensors = {}

    def resize(self, sizes):
        self.close()
        for value in (*self.graph.inputs.values(), *(node.outputs[0] for node in self.graph.nodes)):
            self.tensors[value] = self.device.allocate(value.type.sized(sizes))

    def run(self, inputs):
        handles = self.weights | self.tensors
        for value, array in zip(self.graph.inputs.values(), inputs, strict=True):
            self.device.write(handles[value], array)
        for node in self.graph.nodes:
            self.device.multiply(*(handles[value] for value in (*node.inputs, *node.outputs)))
        return [self.device.read(handles[value]) for value in self.graph.outputs.values()]

    def close(self):
        self.device.free(self.tensors.values())
        self.tensors = {}

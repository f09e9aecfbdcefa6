"""A third party's backend for tests: it runs chosen operators by their references, and logs its lifecycle."""

from opsmith.backends import Backend, Program, Runner
from opsmith.backends.catalogue import named


class Logged(Backend):
    def __init__(self, *kinds, name="logged", spoil=lambda results: results):
        self.name, self.kinds, self.spoil = name, kinds, spoil
        self.log = []

    def refusal(self, node):
        return None if node.op.kind in self.kinds else f"it has no {node.op.kind}"

    def prepare(self, graph, threads):
        self.log.append("prepare")
        return LoggedProgram(self, named("ref").prepare(graph, threads))


class LoggedProgram(Program):
    def __init__(self, backend, program):
        self.backend, self.program = backend, program

    def runner(self):
        self.backend.log.append("runner")
        return LoggedRunner(self.backend, self.program.runner())

    def close(self):
        self.backend.log.append("close program")


class LoggedRunner(Runner):
    def __init__(self, backend, runner):
        self.backend, self.runner = backend, runner

    def resize(self, sizes):
        self.backend.log.append("resize")
        self.runner.resize(sizes)

    def run(self, inputs):
        assert not any(array.flags.writeable for array in inputs)
        results = self.backend.spoil(self.runner.run(inputs))
        self.backend.log.append("run")
        return results

    def close(self):
        self.backend.log.append("close runner")

"""Hands mutants to child processes, and notes how each ended, also if it took the child with it."""

import importlib
import multiprocessing
import signal
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import opsmith
from tests.fuzz import trials
from tests.fuzz.mutations import mutated

FORMATS = sorted(path.stem for path in Path(__file__).with_name("seeds").glob("[a-z]*.py"))
LONG = 5_000  # reads
EACH_CHILD = 2_000  # mutants; so what one leaves behind counts against few others' limit on memory


@dataclass
class Fault:
    number: int
    content: bytes
    report: str


class Campaign:
    def __init__(self, format, reads, runs, seed):
        self.reads, self.runs, self.seed = reads, runs, seed
        self.source = importlib.import_module(f"tests.fuzz.seeds.{format}")
        self.seeds = [self.source.seeds()]
        if reads >= LONG and hasattr(self.source, "more_seeds"):
            self.seeds.append(self.source.more_seeds())
        self.counts, self.faults = Counter(), {}

    def mutant(self, number):
        rng = np.random.default_rng([self.seed, number])
        group = self.seeds[rng.integers(len(self.seeds))]
        content = mutated(group[rng.integers(len(group))], rng, getattr(self.source, "message", None))
        return self.source.mended(content) if hasattr(self.source, "mended") and rng.random() < 0.9 else content

    def run(self):
        """The count of each outcome, and one fault of each kind."""
        with tempfile.TemporaryDirectory() as folder:
            self.path = Path(folder, "model")
            for content in self.seeds[0]:  # this also imports the reader, once for all children
                self.path.write_bytes(content)
                opsmith.load(self.path)
            while self.counts["reads"] < self.reads:
                self._one_child()
        return dict(self.counts), list(self.faults.values())

    def _one_child(self):
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=self._work, args=[sender])
        child.start()
        sender.close()
        try:
            while True:
                self._note(*receiver.recv())
        except EOFError:
            child.join()
        if code := child.exitcode:
            ending = f"ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            self._note(["fault"], f"{ending}: {self.counts['reads']}")

    def _note(self, outcomes, report):
        number = self.counts["reads"]
        if report and (kind := trials.kind_of(report)) not in self.faults:
            self.faults[kind] = Fault(number, self.mutant(number), report)
        self.counts.update(["reads", *outcomes])

    def _work(self, sender):
        trials.confine(self.path.with_name("cache"))
        first, runs = self.counts["reads"], self.counts["runs"]
        for number in range(first, min(first + EACH_CHILD, self.reads)):
            self.path.write_bytes(self.mutant(number))
            # Runs keep ahead of an even pace, so that they are all done before the reads are.
            outcomes, report = trials.attempt(self.path, runs < min(self.runs, 1.5 * self.runs * number / self.reads))
            runs += "runs" in outcomes
            sender.send((outcomes, report))

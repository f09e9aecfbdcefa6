"""Pickles that bring users' operators to a process which has never seen them."""

import os
import subprocess
import sys

import pytest

from opsmith.codegen import llvm

# Each way of computing gives another factor, so an answer tells which one ran.
OPERATOR = """
from __future__ import annotations
import dataclasses, enum
from typing import Literal
import opsmith
from opsmith import lang

class Sign(enum.Enum):
    plus = 1
    minus = -1

@dataclasses.dataclass(frozen=True)
class Offset:
    amount: float = 0

class Base(opsmith.Operator, register=False):
    def infer(self, x): return x

class Scale(Base, name="scaled"):
    sign: Sign = Sign.plus
    mode: Literal["a", "b"] = "a"
    def reference(self, x): return x * 2 * self.sign.value

class Shift(Base):
    offset: Offset = Offset()
    def reference(self, x): return x + self.offset.amount
    def compose(self, x): return there_and_back(x) + self.offset.amount

class Flip(opsmith.Elementwise):
    def reference(self, x): return -x
    def formula(self, x): return -x

class Flop(Flip):
    pass

flop = opsmith.ops.flop

def there_and_back(x):  # no graph holds these two, and one is only looked up by name
    return flop(opsmith.ops.flip(x))
"""
KERNEL = """
@opsmith.tuned("cpu", Scale, applies=lambda op, x: op.mode == "b")
def tripled(op, y, x):
    for (i,) in lang.grid(x.shape[0]):
        y[i] = x[i] * 3 * op.sign.value
"""
MODEL = """
import numpy as np
def model(own):
    builder = opsmith.GraphBuilder()
    x = own.Scale(sign=own.Sign.minus, mode="b")(builder.input("x", "float32", ["n"]))
    builder.output("y", own.Shift(offset=own.Offset(10))(x))
    return opsmith.compile(builder.build(), backends=["cpu"])
"""
WORKER = """
import pickle, numpy as np, opsmith
from opsmith.backends import tuned
first, second = (pickle.load(open("model.pickle", "rb")) for _ in range(2))
x = np.float32([1, 2])
print(first(x).tolist(), second(x).tolist(), opsmith.ops.scaled.operator.__name__)
print(len(tuned.registered["cpu", opsmith.ops.scaled.operator]))
"""
ANSWER = "[7.0, 4.0] [7.0, 4.0] Scale\n1\n"


@pytest.fixture
def python(tmp_path):
    def python(source, **environment):
        (tmp_path / "script.py").write_text(source, encoding="utf-8")
        command, environment = [sys.executable, "script.py"], os.environ | environment
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return python


def sender(preamble, pickler="pickle"):
    return (
        f"{preamble}\nimport opsmith, {pickler}\n{MODEL}\nopen('model.pickle', 'wb').write({pickler}.dumps(model(own)))"
    )


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("pickler", ["pickle", "cloudpickle"])
def test_a_plugins_file_that_the_worker_lacks(python, tmp_path, pickler):
    pytest.importorskip(pickler)
    (file := tmp_path / "own.py").write_text(OPERATOR + KERNEL, encoding="utf-8")
    python(sender("from opsmith.api.plugins import load_plugin\nown = load_plugin('own.py')", pickler))
    file.unlink()
    assert python(WORKER) == ANSWER


def test_an_importable_operator_whose_kernel_is_in_another_module(python, tmp_path):
    (tmp_path / "own.py").write_text(OPERATOR, encoding="utf-8")
    (tmp_path / "kernels.py").write_text("from own import *" + KERNEL, encoding="utf-8")
    python(sender("import own, kernels"))
    assert python(WORKER) == ANSWER


@pytest.mark.sampled(0.5)
@pytest.mark.parametrize("where", ["entry point", "kernel in __main__"])
def test_an_operator_that_the_worker_has(python, tmp_path, where):
    if where == "entry point":
        (tmp_path / "own.py").write_text(OPERATOR + KERNEL, encoding="utf-8")
        (metadata := tmp_path / "own-1.dist-info").mkdir()
        (metadata / "METADATA").write_text("Name: own\nVersion: 1\n", encoding="utf-8")
        (metadata / "entry_points.txt").write_text("[opsmith.operators]\nown = own\n", encoding="utf-8")
        python(sender("import opsmith, sys\nopsmith.ops.scaled\nown = sys.modules['own']"))
    else:
        pytest.importorskip("cloudpickle")
        (tmp_path / "own.py").write_text(OPERATOR, encoding="utf-8")
        python(sender("import own\nfrom own import *" + KERNEL, "cloudpickle"))
    assert python(WORKER) == ANSWER


def test_an_operator_from_main_under_cloudpickle(python):
    pytest.importorskip("cloudpickle")
    python(sender(OPERATOR + KERNEL + "import __main__ as own", "cloudpickle"))
    assert python(WORKER) == ANSWER


def test_a_worker_follows_an_operator_that_is_defined_anew(python):
    pytest.importorskip("cloudpickle")
    first = sender(OPERATOR + KERNEL + "import __main__ as own", "cloudpickle").replace("model.pickle", "first.pickle")
    python(first + OPERATOR.replace("from __future__ import annotations", "").replace("-x", "-2 * x") + KERNEL + LATER)
    assert python(LONG_LIVED) == "[7.0] [-2.0]\n"


LATER = "open('later.pickle', 'wb').write(cloudpickle.dumps(model(own)))"
LONG_LIVED = """
import pickle, numpy as np
print(*(pickle.load(open(f"{it}.pickle", "rb"))(np.float32([1])).tolist() for it in ("first", "later")))
"""
SPAWN = """
import multiprocessing, os, sys
from concurrent.futures import ProcessPoolExecutor
from opsmith.backends.cpu.backend import CpuBackend

prepare, targets = CpuBackend.prepare, []
CpuBackend.prepare = lambda self, *rest: targets.append(self.target.name) or prepare(self, *rest)

def run(model, x):
    return model(x).tolist(), targets

if __name__ == "__main__":
    compiled = model(sys.modules[__name__])
    os.environ["OPSMITH_TARGET"] = os.environ["WORKERS_TARGET"]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(*pool.submit(run, compiled, np.float32([1, 2])).result(), targets)
        error = pool.submit(run, compiled, np.float32([[1]])).exception()
        print(type(error) is opsmith.Error, error)
"""


def test_a_spawned_worker_compiles_for_its_own_processor_and_its_errors_come_back(python):
    best, least = (llvm.host_targets()[n].name for n in (0, -1))
    answer, error = python(OPERATOR + KERNEL + MODEL + SPAWN, OPSMITH_TARGET=best, WORKERS_TARGET=least).splitlines()
    assert answer == f"[7.0, 4.0] {[least]} {[best]}"
    assert error.startswith("True ") and "input 'x'" in error

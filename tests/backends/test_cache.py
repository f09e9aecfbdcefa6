import os

import numpy as np
import pytest

import opsmith
from opsmith.backends import generating
from opsmith.backends.cache import Cache, digest
from opsmith.backends.cpu import backend, threads
from opsmith.codegen import llvm
from opsmith.ops.activations import LeakyRelu, Relu
from opsmith.ops.elementwise import Elementwise
from opsmith.ops.matmul import MatMul
from tests.support import TARGETS, assert_close, graph_of, native, normal

ROWS = opsmith.TensorType("float32", ["batch", 20])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    threads.load_step_loop(Cache())  # made once for the process, so it is kept out of the counts
    monkeypatch.setenv("OPSMITH_CACHE", str(tmp_path))
    return tmp_path / "code"


@pytest.fixture
def work(monkeypatch):
    """The names of the costly functions that have been called."""
    calls = []
    for module, name in (generating, "lower"), (llvm, "compile_object"):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, name=name, real=real: calls.append(name) or real(*args))
    return calls


def compile_and_check(seed=0, batches=(3,)):
    rng = np.random.default_rng(seed)
    weight = normal(rng, 20, 30)
    model = opsmith.compile(graph_of(lambda x: Relu()(MatMul()(x, weight)), ROWS), backends=["cpu"])
    for x in (normal(rng, batch, 20) for batch in batches):
        assert_close(model(x), np.maximum(x @ weight, 0))


def test_a_free_batch_compiles_once_and_a_warm_start_traces_nothing(folder, work):
    compile_and_check(batches=(1, 50, 0, 7, 1))
    assert work == ["lower", "compile_object"]
    compile_and_check(batches=(9, 200))
    assert work == ["lower", "compile_object"]


def test_other_weights_get_their_own_plan_and_share_the_code(folder, work):
    compile_and_check(seed=0)
    compile_and_check(seed=1)
    assert work == ["lower", "compile_object", "lower"]


def test_each_target_gets_its_own_code(folder, work):
    for target in TARGETS:
        native(graph_of(Relu(), ROWS), target)
    assert work == ["lower", "compile_object"] * len(TARGETS)


def test_checked_code_and_another_release_have_their_own_plans(folder, work, monkeypatch):
    compile_and_check()
    monkeypatch.setattr(backend, "_own_source", lambda: "another release")
    compile_and_check()
    monkeypatch.setenv("OPSMITH_CHECKED", "1")
    compile_and_check()
    assert work == ["lower", "compile_object", "lower", "lower", "compile_object"]


def test_attributes_that_only_compare_equal_do_not_share_a_kernel():
    x = np.array([-1], np.float32)
    outputs = native(graph_of(lambda x: [LeakyRelu(alpha=alpha)(x) for alpha in (0.0, -0.0)], x))(x)
    assert np.signbit(outputs).ravel().tolist() == [True, False]


def test_a_users_operator_is_never_stale(folder):
    for amount in (1, 2):

        class Shift(Elementwise, register=False):
            def reference(self, x, amount=amount):
                return x + amount

            def formula(self, x, amount=amount):
                return x + amount

        x = np.zeros(3, np.float32)
        assert opsmith.compile(graph_of(Shift(), x), backends=["cpu"])(x).tolist() == [amount] * 3


@pytest.mark.seeds(4)
def test_damage_to_any_entry_costs_only_time(folder, rng):
    compile_and_check()
    entries = sorted(folder.iterdir())
    assert len(entries) == 3  # the plan, the weights and one kernel
    for path in entries:
        whole = path.read_bytes()
        flipped = bytearray(whole)
        flipped[rng.integers(len(whole))] ^= 1 << int(rng.integers(8))
        other = next(entry for entry in entries if entry != path).read_bytes()
        for damaged in (flipped, whole[: rng.integers(len(whole))], b"", other):
            path.write_bytes(damaged)
            compile_and_check()
            assert path.read_bytes() == whole
        path.unlink()
        compile_and_check()


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("not a folder")
    monkeypatch.setenv("OPSMITH_CACHE", str(tmp_path / "file"))
    compile_and_check()
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_write_that_fails_leaves_nothing(folder, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("pathlib.Path.replace", full)
    compile_and_check()
    assert list(folder.iterdir()) == []


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_folder_that_others_can_write_is_not_trusted(folder, work):
    compile_and_check()
    folder.chmod(0o777)
    compile_and_check()
    assert work == ["lower", "compile_object"] * 2


def test_the_least_recently_used_entries_go_first(folder, monkeypatch):
    monkeypatch.setenv("OPSMITH_CACHE_MB", "1")
    cache, keys = Cache(), [digest(str(number)) for number in range(4)]
    (folder / "notes.txt").write_bytes(bytes(2 << 20))
    for age, key in enumerate(keys):
        cache.write(key, bytes(400_000))
        os.utime(folder / key, (age, age))
    cache.read(keys[0])
    cache.trim()
    assert {path.name for path in folder.iterdir()} == {keys[0], keys[3], "notes.txt"}

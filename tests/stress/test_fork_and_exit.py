"""A process forks or ends while its other threads are at work."""

from tests.stress.programs import posix_only, printed_by

FORKING = """
        def in_a_child(work):
            if (child := os.fork()) == 0:
                signal.alarm(60)  # it ends a child that hangs
                work()
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@posix_only
def test_fork_during_runs_and_compiles(tmp_path):
    program = """
        model = cubing()
        for_ever(lambda n: check(model))
        compile_anew(999)  # a child could not finish an import
        for_ever(compile_anew)
        for size in range(1000, 1006):
            in_a_child(lambda: (check(model), compile_anew(size)))
        check(model)
    """
    assert printed_by(FORKING + program, OPSMITH_CACHE=str(tmp_path)) == ["0"] * 6


@posix_only
def test_fork_while_another_thread_computes_a_cached_property():
    """Before Python 3.12, each such property has one lock for all instances."""
    program = """
        import functools
        compile_anew(3)
        inside = threading.Event()
        def stall(frame, event, argument):
            if event == "call" and frame.f_back.f_code is functools.cached_property.__get__.__code__:
                inside.set()
                threading.Event().wait()
        threading.setprofile(stall)
        threading.Thread(target=compile_anew, args=[3], daemon=True).start()
        assert inside.wait(60)
        threading.setprofile(None)
        in_a_child(lambda: compile_anew(3))
    """
    assert printed_by(FORKING + program) == ["0"]


def test_exit_during_runs():
    program = """
        model = cubing()
        for_ever(lambda n: check(model))
        for_ever(lambda n: ops.add(x, x))
        for_ever(lambda n: check(cubing(2)))
        class Lingering:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)  # the workers go on while Python takes itself apart
        lingering = Lingering()
        print("done")
    """
    assert printed_by(program) == ["done"]


def test_exit_waits_for_llvm():
    """Exit destroys LLVM's globals, which aborts a thread that is selecting instructions, most times."""
    program = """
        from opsmith.codegen import llvm
        text = "".join(f"define i64 @f{n}(i64 %x) {{ %y = udiv i64 %x, {n + 3} ret i64 %y }}" for n in range(1000))
        emit, inside = llvm.llvm.TargetMachine.emit_object, threading.Event()
        def announced(*arguments):
            inside.set()
            emit(*arguments)
            os.write(1, b"finished")
            return b""
        llvm.llvm.TargetMachine.emit_object = announced
        threading.Thread(target=llvm.compile_object, args=[text, llvm.host_targets()[-1]], daemon=True).start()
        inside.wait()
    """
    assert printed_by(program) == ["finished"]


def test_an_exit_handler_may_wait_for_a_compile(tmp_path):
    program = """
        ending = threading.Event()
        thread = threading.Thread(target=lambda: (ending.wait(), compile_anew(5), print("done")), daemon=True)
        thread.start()
    """
    first = "import atexit; atexit.register(lambda: (ending.set(), thread.join()))"
    assert printed_by(program, first, OPSMITH_CACHE=str(tmp_path)) == ["done"]


def test_a_thread_that_outlives_the_main_one_can_compile(tmp_path):
    program = """
        def serve():
            threading.main_thread().join()
            compile_anew(5)
            print("done")
        compile_anew(4)
        threading.Thread(target=serve).start()
    """
    assert printed_by(program, OPSMITH_CACHE=str(tmp_path)) == ["done"]

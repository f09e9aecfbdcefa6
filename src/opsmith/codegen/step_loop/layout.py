"""The numbers that the step loop and its callers agree on.

An instruction is four 32-bit numbers: what to do, then a, b and c, which are mostly positions among the words.

    ADD MULTIPLY DIVIDE MIN MAX   a = f(b, c); division rounds down, and gives 0 for a zero divisor
    UNLESS_ONE   a = b, or c where that is 1
    LOAD      a = the int64 at address b; an address is two words: which base, and an offset from it
    COPY      c bytes to address a from address b, unless those are the same
    CALL      run the step at a
    JUMP      go on at instruction a, unless b < c
    REQUIRE   stop if b < c; if a is 1, also if b > c
    MARK      record the event at a, in the context at b; only a traced run's instructions have any
    END

The result is 0 at the END. Otherwise it is a kernel's status or one of those below, and the frame says at which
instruction. Everything else is an array of 64-bit words:

    frame   the instructions, the words, the pool or 0, where it stopped, then the base addresses
    step    the stage's function, how far on its arguments lie, its tasks, the most pieces worth making, its cycles
    pool    a line for each of the fields below, then a line for each thread's share
    share   pieces left, the end of its pieces, the step, the frame, the step's piece count, the pool, the thread
    event   its kind, its number, arena used, arena tail
    context a trace buffer, a function `i64 clock()` that gives nanoseconds, the model's id, the thread's id
"""

FRAME_CODE, FRAME_WORDS, FRAME_POOL, FRAME_AT, FRAME_BASES = range(5)
ADD, MULTIPLY, DIVIDE, MIN, MAX, UNLESS_ONE, LOAD, COPY, CALL, JUMP, REQUIRE, MARK, END = range(13)
UNMET, OVERFLOW, PAUSED, MARKED, PAUSED_OUTSIDE_LOOPS = -1, -2, -3, -4, -5
PATIENCE = 1 << 26  # cycles after which a jump back pauses the run, so that the caller can cancel it
LONG_PATIENCE = 1 << 29  # and after which any step does: seldom, as each pause may have to wait for the GIL
CONTEXT_WORDS = 4

LINE = 16  # words: two cache lines, because processors fetch them in pairs
THREADS, UNFINISHED, STATUS, BUSY, SLEEPERS, MUTEX, CONDITION, SHARES = range(0, 8 * LINE, LINE)
SHARE_POOL, SHARE_THREAD = 5, 6
STOPPING = 2  # as the value of BUSY, it ends the workers

PIECES_PER_THREAD = 16
SPINS = 2000  # some tens of microseconds
SPINS_IN_A_RUN = 8 * SPINS  # far longer than it takes to wake a thread, and far shorter than a time slice

WALL_CLOCK, THREAD_CLOCK = 1, 3  # Linux's CLOCK_MONOTONIC and CLOCK_THREAD_CPUTIME_ID
# In nanoseconds.
PUT_ASIDE = 1_000_000  # A worker that loses this much has had its core taken. It is also the first rest.
CALM = 16_000_000  # One that runs for this long between two such losses has a core to itself.
REST_PER_THREAD = 32_000_000  # Each worker's return may stall the run for a time slice, so more workers rest longer.
LONGEST_REST = 256_000_000

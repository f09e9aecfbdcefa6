/* Two traced models in one firmware: one reads a digit, and one says how unusual the picture is. */
#include <stdio.h>

#include "board.h"
#include "console.h"
#include "digits.h"
#include "novelty.h"
#include "picture.h"

#define LARGER(a, b) ((a) > (b) ? (a) : (b))

/* The models take turns, so they share one arena. */
static _Alignas(DIGITS_ALIGNMENT) uint8_t arena[LARGER(DIGITS_ARENA_BYTES, NOVELTY_ARENA_BYTES)];

static uint64_t read_clock(void *user) {
    (void)user;
    return board_nanoseconds();
}

static void to_uart(void *user, const void *bytes, size_t count) {
    (void)user;
    board_write(bytes, count);
}

static opsmith_tracer tracer = {.clock = read_clock, .write = to_uart, .thread_id = 1};

static int likeliest(const float *probabilities) {
    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT0_COUNT; digit++)
        if (probabilities[digit] > probabilities[best]) best = digit;
    return best;
}

static int classify(int *digit, float *distance) {
    digits_context digits = {.arena = arena, .arena_bytes = sizeof arena, .tracer = &tracer};
    novelty_context novelty = {.arena = arena, .arena_bytes = sizeof arena, .tracer = &tracer};
    float probabilities[DIGITS_OUTPUT0_COUNT];
    int status = digits_run(&digits, picture, probabilities);
    if (status) return status;
    *digit = likeliest(probabilities);
    return novelty_run(&novelty, picture, distance);
}

static int serve(void) {
    int digit = 0;
    float distance = 0;
    char line[96];
    for (int frame = 0; frame < 3; frame++) {
        int status = classify(&digit, &distance);
        if (status) return status;
    }
    snprintf(line, sizeof line, "The board reads a %d, at a distance of %.9g from the samples.\n", digit, distance);
    board_log(line);
    return 0;
}

#ifdef INSTRUMENTED
__attribute__((no_instrument_function)) void __cyg_profile_func_enter(void *function, void *caller) {
    digits_trace_enter(&tracer, function, caller);
}

__attribute__((no_instrument_function)) void __cyg_profile_func_exit(void *function, void *caller) {
    digits_trace_exit(&tracer, function, caller);
}

int main(void) { return console(&tracer, serve); }
#else
int main(void) {
    board_write(OPSMITH_TRACE_START, sizeof OPSMITH_TRACE_START - 1);
    digits_trace_describe(&tracer);
    novelty_trace_describe(&tracer);
    return serve();
}
#endif

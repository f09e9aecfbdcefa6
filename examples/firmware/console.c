#include "console.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"
#include "digits.h" /* any traced model's header defines the tracer */

static struct {
    size_t used;
    uint8_t bytes[64 * 1024];
} recorded;

/* When it is full, later events are lost whole. */
static void to_ram(void *user, const void *bytes, size_t count) {
    (void)user;
    if (count > sizeof recorded.bytes - recorded.used) return;
    memcpy(recorded.bytes + recorded.used, bytes, count);
    recorded.used += count;
}

static void read_line(char *line, size_t size) {
    size_t length = 0;
    for (char next; (next = (char)board_receive()) != '\r';)
        if (length + 1 < size) line[length++] = next;
    line[length] = 0;
}

int console(opsmith_tracer *tracer, int (*application)(void)) {
    tracer->write = to_ram;
    for (char line[64];;) {
        read_line(line, sizeof line);
        if (!strncmp(line, "trigger ", 8)) {
            tracer->trigger = strtoul(line + 8, NULL, 16);
        } else if (!strncmp(line, "stopper ", 8)) {
            tracer->stopper = strtoul(line + 8, NULL, 16);
        } else if (!strcmp(line, "listsets")) {
            printf("trigger: 0x%x\nstopper: 0x%x\n", (unsigned)tracer->trigger, (unsigned)tracer->stopper);
            fflush(stdout);
        } else if (!strcmp(line, "reboot")) {
            recorded.used = 0;
            memset(&tracer->own, 0, sizeof tracer->own);
            int status = application();
            if (status) return status;
        } else if (!strcmp(line, "dump_trace")) {
            board_write("-*-#", 4);
            board_write(recorded.bytes, recorded.used);
            board_write("-*-!", 4);
            recorded.used = 0; /* the command comes again if the answer is slow, and the dumps are joined */
        }
    }
}

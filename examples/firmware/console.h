/* Obeys the commands that `opsmith trace capture` sends to an instrumented board. */
#ifndef CONSOLE_H
#define CONSOLE_H

struct opsmith_tracer;

/* Records into RAM. `reboot` runs `application`, and the first result that is not 0 ends the console. */
int console(struct opsmith_tracer *tracer, int (*application)(void));

#endif

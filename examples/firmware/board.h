/* The little that firmware needs of QEMU's MPS2 and MPS3 boards. `main`'s result is QEMU's exit status. */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>
#include <stdint.h>

/* Send bytes over the UART. `printf` goes there too. */
void board_write(const void *bytes, size_t count);

/* Print on QEMU's standard error, which leaves the UART free. */
void board_log(const char *text);

/* Wait for a byte from the UART. */
uint8_t board_receive(void);

/* Read on in the file `input.bin` of QEMU's working directory. Returns how many bytes there were. */
size_t board_read(void *bytes, size_t count);

/* Time since reset, from SysTick. Under `-icount shift=0` that is executed instructions, to within 50. */
uint64_t board_nanoseconds(void);

/* The most bytes of stack that have been in use since reset. */
size_t board_stack_used(void);

void board_exit(int status) __attribute__((noreturn));

#endif

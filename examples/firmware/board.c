/* Start-up code and drivers. The build defines BOARD_UART, the UART's address, and BOARD_HERTZ, the core's clock. */
#include "board.h"

#include <string.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(BOARD_UART)
#define UART_STATE REGISTER(BOARD_UART + 0x04)
#define UART_CONTROL REGISTER(BOARD_UART + 0x08)
#define UART_DIVIDER REGISTER(BOARD_UART + 0x10)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define INTERRUPT_STATE REGISTER(0xE000ED04)
#define FAULT_STATUS REGISTER(0xE000ED28)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)

enum { UART_SENDING = 1, UART_RECEIVED = 2, SYSTICK_PENDING = 1 << 26, SYSTICK_PERIOD = 1 << 24 };
enum { HOST_OPEN = 0x01, HOST_PRINT = 0x04, HOST_READ = 0x06, HOST_EXIT = 0x20, FAULT_EXIT_STATUS = 99 };
#define UNUSED_STACK 0xA5C3E187u

extern char __data_load[], __data_start[], __data_end[], __bss_start[], __bss_end[];
extern uint32_t __stack_bottom[], __stack_top[];
extern int main(void);

static volatile uint32_t systick_wraps;

/* Semihosting: QEMU serves the request. */
static int ask_host(int request, const void *arguments) {
    register int r0 __asm__("r0") = request;
    register const void *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

void board_exit(int status) {
    for (;;) ask_host(HOST_EXIT, (uint32_t[]){0x20026, (uint32_t)status});
}

void board_log(const char *text) { ask_host(HOST_PRINT, text); }

size_t board_read(void *bytes, size_t count) {
    static const char name[] = "input.bin";
    static int file = -1;
    if (file < 0) file = ask_host(HOST_OPEN, (uint32_t[]){(uint32_t)name, 1 /* "rb" */, sizeof name - 1});
    return file < 0 ? 0 : count - (size_t)ask_host(HOST_READ, (uint32_t[]){(uint32_t)file, (uint32_t)bytes, count});
}

void board_write(const void *bytes, size_t count) {
    for (size_t n = 0; n < count; n++) {
        while (UART_STATE & UART_SENDING) {}
        UART_DATA = ((const uint8_t *)bytes)[n];
    }
    while (UART_STATE & UART_SENDING) {}
}

uint8_t board_receive(void) {
    while (!(UART_STATE & UART_RECEIVED)) {}
    return (uint8_t)UART_DATA;
}

/* Where newlib sends its standard output. */
int _write(int file, const char *bytes, int count) {
    (void)file;
    board_write(bytes, (size_t)count);
    return count;
}

uint64_t board_nanoseconds(void) {
    uint32_t wraps, left;
    do { /* A wrap between the two reads would give a time that is a whole period out. */
        wraps = systick_wraps;
        left = SYSTICK_VALUE;
    } while ((INTERRUPT_STATE & SYSTICK_PENDING) || wraps != systick_wraps);
    uint64_t ticks = (uint64_t)wraps * SYSTICK_PERIOD + ((SYSTICK_PERIOD - left) & (SYSTICK_PERIOD - 1));
    return ticks * 1000 / (BOARD_HERTZ / 1000000);
}

size_t board_stack_used(void) {
    const uint32_t *word = __stack_bottom;
    while (*word == UNUSED_STACK) word++;
    return (size_t)(__stack_top - word) * sizeof *word;
}

static void on_systick(void) { systick_wraps++; }

static void on_fault(void) {
    char line[] = "\nfault, CFSR 0x00000000\n";
    for (int n = 0; n < 8; n++) line[22 - n] = "0123456789abcdef"[FAULT_STATUS >> 4 * n & 15];
    board_write(line, sizeof line - 1);
    board_exit(FAULT_EXIT_STATUS);
}

/* It must not touch the FPU before it has turned it on. */
__attribute__((target("general-regs-only"))) void on_reset(void) {
    COPROCESSOR_ACCESS |= 0xF << 20;
    __asm__ volatile("dsb\n isb" ::: "memory");
    memcpy(__data_start, __data_load, (size_t)(__data_end - __data_start));
    memset(__bss_start, 0, (size_t)(__bss_end - __bss_start));
    uint32_t *in_use;
    __asm__("mov %0, sp" : "=r"(in_use));
    for (volatile uint32_t *word = __stack_bottom; word < in_use; word++) *word = UNUSED_STACK;
    UART_DIVIDER = 16;
    UART_CONTROL = 3; /* send and receive */
    SYSTICK_RELOAD = SYSTICK_PERIOD - 1;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = 7; /* count the core's clock, and interrupt on each wrap */
    board_exit(main());
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
} vectors = {__stack_top, {on_reset, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, [14] = on_systick}};

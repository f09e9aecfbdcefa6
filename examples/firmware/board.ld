/* The build defines where the board's memories are. */
MEMORY {
    BOOT (r)   : ORIGIN = __boot,  LENGTH = 1K
    FLASH (rx) : ORIGIN = __flash, LENGTH = __flash_bytes
    RAM (rw)   : ORIGIN = __ram,   LENGTH = __ram_bytes
}

ENTRY(on_reset)

SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > BOOT
    .text : { *(.text .text.*) } > FLASH
    .rodata : { *(.rodata .rodata.*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH

    /* Lowest, so that an overflow cannot reach the variables. */
    .stack (NOLOAD) : { __stack_bottom = .; . += 128K; __stack_top = .; } > RAM
    .data : { __data_start = .; *(.data .data.*) __data_end = .; } > RAM AT > FLASH
    __data_load = LOADADDR(.data);
    .bss (NOLOAD) : { __bss_start = .; *(.bss .bss.* COMMON) __bss_end = .; } > RAM
    end = ALIGN(8); /* the heap, which only newlib's printf uses */
}

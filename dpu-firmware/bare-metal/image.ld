/* QEMU's virt board has RAM from 0x40000000, and puts its device tree there. */
ENTRY(_start)

SECTIONS {
    . = 0x40200000;
    /* First, so that an overflow runs away from everything else. */
    .stack (NOLOAD) : ALIGN(16) { . += 128K; __stack_top = .; }
    .text : ALIGN(2048) { KEEP(*(.text.start)) *(.text .text.*) }
    .rodata : ALIGN(16) { *(.rodata .rodata.*) }
    .data : ALIGN(16) { *(.data .data.*) }
    .bss (NOLOAD) : ALIGN(16) {
        __bss_start = .;
        *(.bss .bss.*)
        . = ALIGN(16);
        __bss_end = .;
    }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}

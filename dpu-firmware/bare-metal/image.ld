/* QEMU's virt board has RAM from 0x40000000. */
ENTRY(_start)

SECTIONS {
    . = 0x40000000;
    /* First, so that an overflow leaves RAM and faults. The tables and the agent are on it. */
    .stack (NOLOAD) : ALIGN(16) { . += 768K; __stack_top = .; }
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

//! One Armv8-A core at EL1: start-up, interrupts, the generic timer and the critical section.

use core::arch::{asm, global_asm};

use sa_core::time::Instant;

use crate::board;

const TICKS_PER_SECOND: u64 = 1000;

global_asm!(
    ".section .text.start, \"ax\"",
    // Only the sixth vector is expected: an IRQ at the current level. The eight for lower
    // exception levels are left out, since nothing runs there.
    ".balign 2048",
    "vectors:",
    ".irp handler, {fault}, {fault}, {fault}, {fault}, {fault}, 2f, {fault}, {fault}",
    "   .balign 128",
    "   b \\handler",
    ".endr",
    // Saves all that a call may overwrite. Interrupts do not nest, so ELR and SPSR need no saving.
    "2:",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,30",
    "   str x\\n, [sp, #-16]!",
    ".endr",
    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
    "   str q\\n, [sp, #-16]!",
    ".endr",
    "   bl {interrupt}",
    ".irp n, 31,30,29,28,27,26,25,24,23,22,21,20,19,18,17,16,15,14,13,12,11,10,9,8,7,6,5,4,3,2,1,0",
    "   ldr q\\n, [sp], #16",
    ".endr",
    ".irp n, 30,18,17,16,15,14,13,12,11,10,9,8,7,6,5,4,3,2,1,0",
    "   ldr x\\n, [sp], #16",
    ".endr",
    "   eret",
    ".global _start",
    "_start:",
    // Compiled code uses the SIMD registers, which trap until they are enabled.
    "   mov x0, #(3 << 20)",
    "   msr cpacr_el1, x0",
    "   ldr x0, =vectors",
    "   msr vbar_el1, x0",
    "   isb",
    "   ldr x0, =__stack_top",
    "   mov sp, x0",
    "   ldr x0, =__bss_start",
    "   ldr x1, =__bss_end",
    "1: cmp x0, x1",
    "   b.hs {start}",
    "   stp xzr, xzr, [x0], #16",
    "   b 1b",
    start = sym start,
    fault = sym fault,
    interrupt = sym interrupt,
);

macro_rules! read_register {
    ($name:literal) => {{
        let value: u64;
        // SAFETY: EL1 may read each register that this is used for, and reading changes nothing.
        unsafe { asm!("isb", concat!("mrs {}, ", $name), out(reg) value, options(nomem, nostack)) };
        value
    }};
}

extern "C" fn start() -> ! {
    crate::main()
}

extern "C" fn fault() -> ! {
    let (syndrome, address) = (read_register!("esr_el1"), read_register!("elr_el1"));
    defmt::error!("exception {=u64:#x} at {=u64:#x}", syndrome, address);
    power_off()
}

extern "C" fn interrupt() {
    board::handle_interrupt(|| {
        crate::tick();
        set_alarm();
    });
}

/// The time since the board was switched on.
pub(crate) fn now() -> Instant {
    let (count, frequency) = (read_register!("cntvct_el0"), read_register!("cntfrq_el0"));
    let micros = count / frequency * 1_000_000 + count % frequency * 1_000_000 / frequency;
    Instant::from_micros(micros)
}

defmt::timestamp!("{=u64:us}", now().as_micros());

/// Starts calling [`crate::tick`] every millisecond.
pub(crate) fn start_ticking() {
    set_alarm();
    // SAFETY: the vectors are in place, and the caller is in no critical section.
    unsafe { asm!("msr daifclr, #2", options(nostack)) };
}

fn set_alarm() {
    let counts = read_register!("cntfrq_el0") / TICKS_PER_SECOND;
    // SAFETY: nothing else uses the virtual timer.
    unsafe {
        asm!(
            "msr cntv_tval_el0, {}",
            "msr cntv_ctl_el0, {}",
            "isb",
            in(reg) counts,
            in(reg) 1u64,
            options(nomem, nostack),
        );
    }
}

pub(crate) fn wait_for_interrupt() {
    // SAFETY: it only sleeps.
    unsafe { asm!("wfi", options(nostack)) };
}

pub(crate) fn power_off() -> ! {
    const PSCI_SYSTEM_OFF: u64 = 0x8400_0008;
    // SAFETY: the call does not return, and if it did, it would be made again.
    unsafe { asm!("1: hvc #0", "b 1b", in("x0") PSCI_SYSTEM_OFF, options(noreturn, nostack)) }
}

struct MaskInterrupts;
critical_section::set_impl!(MaskInterrupts);

// SAFETY: only one core runs, so with interrupts masked nothing else does. Neither block is
// `nomem`, so the compiler moves no access across them.
unsafe impl critical_section::Impl for MaskInterrupts {
    unsafe fn acquire() -> u64 {
        let masks;
        // SAFETY: masking interrupts is always safe.
        unsafe { asm!("mrs {}, daif", "msr daifset, #3", out(reg) masks, options(nostack)) };
        masks
    }

    unsafe fn release(masks: u64) {
        // SAFETY: the caller passes what the matching `acquire` found.
        unsafe { asm!("msr daif, {}", in(reg) masks, options(nostack)) };
    }
}

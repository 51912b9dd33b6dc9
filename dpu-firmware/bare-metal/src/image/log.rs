//! The defmt logger, which writes to the board's own UART.

use core::cell::RefCell;

use critical_section::{CriticalSection, Mutex, RestoreState};

use crate::board::write_console;

/// The encoder, and how to end the critical section that lasts for as long as a message does.
static STATE: Mutex<RefCell<(defmt::Encoder, RestoreState)>> = Mutex::new(RefCell::new((
    defmt::Encoder::new(),
    RestoreState::invalid(),
)));

#[defmt::global_logger]
struct Logger;

// SAFETY: a critical section is held from `acquire` to `release`, and no `Format` in this image
// logs. A panic or fault within a message does log, but never returns to that message.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        // SAFETY: defmt pairs this call with `release`, which ends the section.
        let (restore, section) = unsafe { (critical_section::acquire(), CriticalSection::new()) };
        let (encoder, saved) = &mut *STATE.borrow_ref_mut(section);
        *saved = restore;
        encoder.start_frame(write_console);
    }

    unsafe fn write(bytes: &[u8]) {
        critical_section::with(|section| {
            STATE.borrow_ref_mut(section).0.write(bytes, write_console)
        });
    }

    unsafe fn flush() {}

    unsafe fn release() {
        let restore = critical_section::with(|section| {
            let (encoder, saved) = &mut *STATE.borrow_ref_mut(section);
            encoder.end_frame(write_console);
            *saved
        });
        // SAFETY: this is the state that the matching `acquire` saved.
        unsafe { critical_section::release(restore) };
    }
}

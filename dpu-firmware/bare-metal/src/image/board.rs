//! The devices of QEMU's `virt,highmem=off,gic-version=2` board, with a `pci-serial-2x` in slot 2.

use core::marker::PhantomData;

/// A device's register. Only this module makes them, from the board's memory map.
#[derive(Clone, Copy)]
pub(crate) struct Register<T>(usize, PhantomData<T>);

impl<T> Register<T> {
    const fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }

    pub(crate) fn read(self) -> T {
        // SAFETY: the board has a register of this width here, and with the MMU off it is mapped.
        unsafe { core::ptr::with_exposed_provenance::<T>(self.0).read_volatile() }
    }

    pub(crate) fn write(self, value: T) {
        // SAFETY: as above. None of these devices can reach memory.
        unsafe { core::ptr::with_exposed_provenance_mut::<T>(self.0).write_volatile(value) }
    }
}

const GIC_DISTRIBUTOR_CONTROL: Register<u32> = Register::at(0x0800_0000);
const GIC_ENABLE: Register<u32> = Register::at(0x0800_0100);
const GIC_CPU_CONTROL: Register<u32> = Register::at(0x0801_0000);
const GIC_PRIORITY_MASK: Register<u32> = Register::at(0x0801_0004);
const GIC_ACKNOWLEDGE: Register<u32> = Register::at(0x0801_000c);
const GIC_END: Register<u32> = Register::at(0x0801_0010);
const VIRTUAL_TIMER: u32 = 27;

const PL011_DATA: Register<u32> = Register::at(0x0900_0000);
const PL011_FLAGS: Register<u32> = Register::at(0x0900_0018);
const PL011_CONTROL: Register<u32> = Register::at(0x0900_0030);

const SERIAL_CARD: usize = 0x3f00_0000 + (2 << 15);
const CARD_COMMAND: Register<u16> = Register::at(SERIAL_CARD + 0x04);
const CARD_BASE: Register<u32> = Register::at(SERIAL_CARD + 0x10);
const PCI_IO_WINDOW: usize = 0x3eff_0000;
/// Where in that window the card is put.
const CARD_PORT: usize = 0x1000;

/// Switches the devices on, and returns the registers of the card's two UARTs.
pub(crate) fn init() -> [[Register<u8>; 8]; 2] {
    const UART_AND_TRANSMIT: u32 = 0x101;
    PL011_CONTROL.write(UART_AND_TRANSMIT);

    GIC_ENABLE.write(1 << VIRTUAL_TIMER);
    GIC_PRIORITY_MASK.write(0xff);
    GIC_DISTRIBUTOR_CONTROL.write(1);
    GIC_CPU_CONTROL.write(1);

    const DECODE_IO: u16 = 1;
    CARD_BASE.write(CARD_PORT as u32);
    CARD_COMMAND.write(DECODE_IO);
    [0, 8].map(|uart| core::array::from_fn(|n| Register::at(PCI_IO_WINDOW + CARD_PORT + uart + n)))
}

/// Calls `on_timer` if the timer raised the interrupt. Nothing else is enabled.
pub(crate) fn handle_interrupt(on_timer: impl FnOnce()) {
    if GIC_ACKNOWLEDGE.read() == VIRTUAL_TIMER {
        on_timer();
        GIC_END.write(VIRTUAL_TIMER);
    }
}

/// Writes to the board's own UART.
pub(crate) fn write_console(bytes: &[u8]) {
    const TRANSMIT_FULL: u32 = 1 << 5;
    for &byte in bytes {
        while PL011_FLAGS.read() & TRANSMIT_FULL != 0 {}
        PL011_DATA.write(byte.into());
    }
}

//! A 16550 UART, polled.

use core::convert::Infallible;

use embedded_io::{ErrorType, Read, ReadReady, Write, WriteReady};

use crate::board::Register;

pub(crate) const FIFO_LEN: usize = 16;

const RECEIVED: u8 = 1;
const FIFO_EMPTY: u8 = 1 << 5;

pub(crate) struct Uart {
    data: Register<u8>,
    status: Register<u8>,
}

/// A UART that stops being ready after some bytes, so that an interrupt ends in time.
pub(crate) struct Rationed<'a>(&'a mut Uart, usize);

impl Uart {
    pub(crate) fn new([data, _, fifo, format, _, status, ..]: [Register<u8>; 8]) -> Self {
        const EIGHT_BITS: u8 = 0x03;
        const DEEPEST_FIFO: u8 = 0xc1;
        format.write(EIGHT_BITS);
        fifo.write(DEEPEST_FIFO);
        Self { data, status }
    }

    pub(crate) fn at_most(&mut self, bytes: usize) -> Rationed<'_> {
        Rationed(self, bytes)
    }

    fn is(&self, flag: u8) -> bool {
        self.status.read() & flag != 0
    }
}

impl ErrorType for Uart {
    type Error = Infallible;
}

impl ReadReady for Uart {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.is(RECEIVED))
    }
}

impl Read for Uart {
    fn read(&mut self, buf: &mut [u8]) -> Result<usize, Infallible> {
        while !buf.is_empty() && !self.is(RECEIVED) {}
        let filled = buf.iter_mut().take_while(|_| self.is(RECEIVED));
        Ok(filled.map(|byte| *byte = self.data.read()).count())
    }
}

impl Write for Uart {
    fn write(&mut self, buf: &[u8]) -> Result<usize, Infallible> {
        self.flush()?;
        let burst = &buf[..buf.len().min(FIFO_LEN)];
        burst.iter().for_each(|&byte| self.data.write(byte));
        Ok(burst.len())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        while !self.is(FIFO_EMPTY) {}
        Ok(())
    }
}

impl ErrorType for Rationed<'_> {
    type Error = Infallible;
}

impl WriteReady for Rationed<'_> {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.1 > 0 && self.0.is(FIFO_EMPTY))
    }
}

impl Write for Rationed<'_> {
    fn write(&mut self, buf: &[u8]) -> Result<usize, Infallible> {
        let written = self.0.write(buf)?;
        self.1 = self.1.saturating_sub(written);
        Ok(written)
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        self.0.flush()
    }
}

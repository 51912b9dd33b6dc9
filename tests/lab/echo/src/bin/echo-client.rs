//! A minimal subscriber: the baseline of the benchmarks.
//!
//! It subscribes to every trap, answers each Report, and unsubscribes on SIGTERM. It prints JSON
//! lines: `subscribed`, a `report` for each unless it is given `--quiet`, and `unsubscribed`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};

use ibwatch_lab_echo::{Endpoint, GRH, SENDS};
use ibwatch_lab_wire::mad::{self, GSI_QKEY, attribute, be16, be64, method, put};
use rdma_sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_sys::{ibv_send_flags, ibv_wc_opcode, ibv_wc_status};

const RECEIVES: usize = 4096;
const SIGNAL_EVERY: u32 = SENDS / 4;
const SUBSCRIBE: u64 = 1;
const UNSUBSCRIBE: u64 = 2;
/// A signal that comes just before the wait is noticed after this long.
const WAIT_MS: i32 = 1000;

struct Echo {
    endpoint: Endpoint,
    quiet: bool,
    sent: u32,
    /// Sends whose slots in the queue no completion has freed yet.
    in_flight: u32,
}

impl Echo {
    fn send(&mut self, mad: &[u8]) -> io::Result<()> {
        self.sent += 1;
        self.in_flight += 1;
        let mut flags = ibv_send_flags::IBV_SEND_INLINE;
        if self.sent.is_multiple_of(SIGNAL_EVERY) {
            flags |= ibv_send_flags::IBV_SEND_SIGNALED;
        }
        self.endpoint.send(mad, GSI_QKEY, flags)
    }

    fn set_inform_info(&mut self, tid: u64) -> io::Result<()> {
        let mut info = [0; 36];
        put(&mut info, 16, [0xff, 0xff]);
        put(
            &mut info,
            22,
            [1, (tid == SUBSCRIBE).into(), 0xff, 0xff, 0xff, 0xff],
        );
        put(&mut info, 28, (self.endpoint.qpn() << 8 | 19).to_be_bytes());
        put(&mut info, 33, [0xff; 3]);
        self.send(&mad::sa(method::SET, tid, attribute::INFORM_INFO, &info))
    }

    /// Answers what has come, as far as the send queue allows, and returns whether to continue.
    fn drain(&mut self) -> io::Result<bool> {
        let mut waiting = VecDeque::new();
        loop {
            match self.endpoint.poll() {
                Some(wc) if wc.status != ibv_wc_status::IBV_WC_SUCCESS => {
                    return Err(io::Error::other(format!(
                        "a completion has status {}",
                        wc.status
                    )));
                }
                Some(wc) if wc.opcode == ibv_wc_opcode::IBV_WC_RECV => waiting.push_back(wc),
                Some(_) => self.in_flight -= SIGNAL_EVERY,
                None if waiting.is_empty() => return Ok(true),
                None => {}
            }
            if self.in_flight < SENDS - 1
                && let Some(wc) = waiting.pop_front()
            {
                let mad = mad::array(self.endpoint.received(&wc), GRH);
                if !self.handle(mad)? {
                    return Ok(false);
                }
                self.endpoint.post_receive(wc.wr_id as usize)?;
            }
        }
    }

    fn handle(&mut self, mut mad: [u8; mad::SIZE]) -> io::Result<bool> {
        match (
            mad[mad::METHOD],
            be16(&mad, mad::STATUS),
            be64(&mad, mad::TID),
        ) {
            (method::REPORT, ..) => {
                mad[mad::METHOD] = method::REPORT_RESP;
                self.send(&mad)?;
                if !self.quiet {
                    // Only traps 64 to 67 hold a GUID there.
                    let (trap, guid) = (be16(&mad, mad::DATA + 4), be64(&mad, mad::DATA + 24));
                    println!(r#"{{"event":"report","trap":{trap},"guid":"{guid:#018x}"}}"#);
                }
            }
            (method::GET_RESP, 0, SUBSCRIBE) => {
                println!(r#"{{"event":"subscribed","qpn":{}}}"#, self.endpoint.qpn())
            }
            (method::GET_RESP, 0, UNSUBSCRIBE) => {
                println!(r#"{{"event":"unsubscribed"}}"#);
                return Ok(false);
            }
            (method, status, tid) => {
                return Err(io::Error::other(format!(
                    "unexpected: method {method:#x}, status {status:#x}, TID {tid:#x}"
                )));
            }
        }
        Ok(true)
    }
}

fn main() -> io::Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(libc::SIGTERM, stop.clone())?;

    let mut endpoint = Endpoint::open(RECEIVES, mad::SIZE)?;
    for state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
        endpoint.move_to(state, GSI_QKEY, 0)?;
    }
    (0..RECEIVES).try_for_each(|index| endpoint.post_receive(index))?;
    endpoint.address_sm(None)?;
    endpoint.arm()?;

    let quiet = env::args().any(|argument| argument == "--quiet");
    let mut echo = Echo {
        endpoint,
        quiet,
        sent: 0,
        in_flight: 0,
    };
    echo.set_inform_info(SUBSCRIBE)?;
    while echo.drain()? {
        if stop.swap(false, Ordering::Relaxed) {
            echo.set_inform_info(UNSUBSCRIBE)?;
        }
        if echo.endpoint.completion_event(WAIT_MS)? {
            echo.endpoint.arm()?;
        }
    }
    Ok(())
}

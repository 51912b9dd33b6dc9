//! The agent with no operating system and no heap, on QEMU's `virt` board.
//!
//! It shows that the agent is portable. It is not something to flash: it has no driver for any
//! adapter. MADs come over one serial line, the stream leaves on a second, and defmt's log on a
//! third. The main loop fills the journal, and the timer's interrupt sends it.

#![no_std]
#![no_main]

#[allow(unsafe_code)]
mod board;
#[allow(unsafe_code)]
mod cpu;
#[allow(unsafe_code)]
mod log;
mod uart;

use core::cell::RefCell;
use core::marker::PhantomData;
use core::time::Duration;

use critical_section::Mutex;
use dpu_firmware::{Agent, Identity, Journal, Session};
use embedded_io::{Read, ReadReady};
use ibwatch_dpu_bare_metal::{PortFrame, SerialLink};
use sa_core::Config;
use sa_core::driver::Link;
use sa_core::event::{Event, EventKind};
use sa_core::memory::{Memory, Seen, Slot, Tables};
use sa_core::traps::Traps;
use sa_core::wire::MadBuf;

use crate::uart::Uart;

const EVENTS: usize = 1024;
const PORTS: usize = 512;
const RECENT_REPORTS: usize = 512;

static JOURNAL: Journal<EVENTS, PORTS> = Journal::new();
/// The host's line and its session, once the main loop has handed them to the interrupt.
static HOST: Mutex<RefCell<Option<(Uart, Session)>>> = Mutex::new(RefCell::new(None));

/// Tables on the stack, with no room for cables.
struct PortsOnly<'a>(PhantomData<&'a mut ()>);

impl<'a> Memory for PortsOnly<'a> {
    type Table<T: Copy + Default + 'static> = &'a mut [T];
    const HAS_CABLES: bool = false;
}

fn main() -> ! {
    let [fabric, host] = board::init().map(Uart::new);
    critical_section::with(|section| HOST.replace(section, Some((host, Session::default()))));
    cpu::start_ticking();
    defmt::info!(
        "booted: room for {=usize} events and {=usize} ports",
        EVENTS,
        PORTS
    );

    let mut link = SerialLink::new(fabric);
    let port = await_port(&mut link);
    let random = u64::from_be_bytes(port.entropy);
    JOURNAL.begin(&Identity::new(random, "serial0", 1, port.gid.guid()));

    let (mut ports, mut reports) = ([Slot::EMPTY; PORTS], [Seen::EMPTY; RECENT_REPORTS]);
    let tables = Tables::<PortsOnly>::new(&mut ports, &mut reports);
    let mut config = Config::default();
    config.seed = random;
    let mut agent = Agent::new(cpu::now(), config, tables, &Traps::standard(), &JOURNAL);
    run(&mut agent, &mut link)
}

/// Not inlined, because `main` has a large frame and each access to it takes more code.
#[inline(never)]
fn run(agent: &mut Agent<'_, PortsOnly<'_>, EVENTS, PORTS>, link: &mut SerialLink<Uart>) -> ! {
    let mut retries = 0;
    loop {
        let Ok(()) = agent.run(cpu::now(), Duration::ZERO, link, observe);
        if retries != agent.client().stats().retries {
            retries = agent.client().stats().retries;
            defmt::warn!("sent a request again ({=u64} so far)", retries);
        }
        cpu::wait_for_interrupt();
    }
}

fn await_port(link: &mut SerialLink<Uart>) -> PortFrame {
    loop {
        let Ok(_too_early) = link.receive(&mut MadBuf::new());
        match link.port() {
            Some(port) => return port,
            None => cpu::wait_for_interrupt(),
        }
    }
}

fn observe(event: &Event) {
    match &event.kind {
        EventKind::Subscribed { sm_lid, .. } => defmt::info!("subscribed at LID {=u32}", sm_lid.0),
        EventKind::Synced { ports, .. } => defmt::info!("synced: {=u32} ports are up", ports),
        EventKind::PortUp(port) => defmt::info!("port {=u64:#018x} is up", port.gid.guid().0),
        EventKind::PortDown(port) => defmt::warn!("port {=u64:#018x} is down", port.gid.guid().0),
        EventKind::Gap(cause) => defmt::warn!("gap: {}", cause),
        EventKind::Stalled(stall) => defmt::warn!("waiting: {}", stall),
        _ => {}
    }
}

/// Called by the timer's interrupt, wherever the main loop is outside a critical section.
fn tick() {
    critical_section::with(|section| {
        let Some((line, session)) = &mut *HOST.borrow_ref_mut(section) else {
            return;
        };
        let mut input = [0; uart::FIFO_LEN];
        if line.read_ready() == Ok(true) {
            let Ok(len) = line.read(&mut input);
            if session.handle_input(&input[..len]).is_err() {
                defmt::warn!("the host sent a damaged frame");
            }
        }
        let Ok(_has_everything) = session.transmit(&JOURNAL, &mut line.at_most(1024));
    });
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    let (file, line) = info.location().map_or(("", 0), |at| (at.file(), at.line()));
    defmt::error!("panicked at {=str}:{=u32}", file, line);
    cpu::power_off()
}

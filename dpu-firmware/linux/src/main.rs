//! `ibwatch-dpu`: the agent as a Linux service.
//!
//! One thread watches the fabric and fills the journal, one serves the readers, and the main
//! thread writes the log. So neither a reader nor a full pipe can delay an acknowledgement.

mod arguments;
mod connection;
mod fabric;
mod log;
mod server;
mod waker;

use std::net::TcpListener;
use std::process::ExitCode;
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::arguments::{Request, Settings};
use crate::fabric::Fabric;
use crate::log::Log;
use crate::waker::Waker;

/// How many events are kept.
const EVENTS: usize = 8192;
/// More than a subnet can hold.
const PORTS: usize = 65_536;

/// Room for all the cables that the core can keep, and for the ends that have errors.
type Cables = dpu_firmware::Cables<{ sa_core::limits::MAX_CABLE_ENDS }, 65_536>;

static JOURNAL: dpu_firmware::Journal<EVENTS, PORTS, Cables> = dpu_firmware::Journal::new();

/// Why the agent cannot run.
#[derive(Debug)]
struct Failure {
    status: u8,
    message: String,
    hint: &'static str,
}

impl Failure {
    fn usage(message: impl ToString) -> Self {
        Self {
            status: 2,
            ..Self::new(message, "see `ibwatch-dpu --help`")
        }
    }

    fn new(message: impl ToString, hint: &'static str) -> Self {
        Self {
            status: 3,
            message: message.to_string(),
            hint,
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(error, "check the limits on open files and threads")
    }
}

impl From<ibwatch_verbs::Error> for Failure {
    fn from(error: ibwatch_verbs::Error) -> Self {
        Self::new(&error, error.hint())
    }
}

fn main() -> ExitCode {
    let result = arguments::parse(std::env::args_os().skip(1)).and_then(|request| match request {
        Request::Run(settings) => run(settings),
        Request::Print(text) => {
            log::print(io::stdout(), &text);
            Ok(())
        }
    });
    let Err(failure) = result else {
        return ExitCode::SUCCESS;
    };
    let Failure { message, hint, .. } = &failure;
    log::print(io::stderr(), &format!("error: {message}\nhint: {hint}"));
    failure.status.into()
}

fn run(settings: Settings) -> Result<(), Failure> {
    let (stop, journal_changed, questions) = (Waker::new()?, Waker::new()?, Waker::new()?);
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGQUIT] {
        stop.wake_on_signal(signal)?;
    }
    let listener = TcpListener::bind(settings.listen).map_err(|error| {
        Failure::new(
            format!("cannot listen on {}: {error}", settings.listen),
            "give --listen an address of this machine, and a port that is free",
        )
    })?;
    let address = listener.local_addr()?;
    let (log, lines) = Log::new();
    let fabric = Fabric::open(settings, log.clone())?;
    log.write(format!("listening on {address}"));
    if !address.ip().is_loopback() {
        log.write(
            "the stream is neither authenticated nor encrypted: keep it on the link to the host",
        );
    }

    thread::scope(|scope| {
        // When either thread ends, even by a panic, it stops the other.
        let (stop, journal_changed, questions) = (&stop, &journal_changed, &questions);
        let server = thread::Builder::new().spawn_scoped(scope, move || {
            let _stop_on_exit = stop.wake_on_drop();
            server::serve(&listener, journal_changed, questions, &log)
        })?;
        let close_on_exit = journal_changed.close_on_drop();
        let watcher = thread::Builder::new().spawn_scoped(scope, move || {
            let _close_on_exit = close_on_exit;
            fabric.watch(stop, questions, journal_changed)
        })?;
        for line in lines {
            log::print(io::stderr(), &line);
        }
        let panicked = |_| Failure::new("the agent has crashed", "please report the message above");
        watcher.join().map_err(panicked)??;
        Ok(server.join().map_err(panicked)??)
    })
}

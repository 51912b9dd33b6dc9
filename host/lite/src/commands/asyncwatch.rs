//! `ibwatch asyncwatch`: the flags and output of Solaris's `ibv_asyncwatch`.

use std::os::fd::AsFd;
use std::time::Duration;

use ibwatch_client::event::LocalChange;
use ibwatch_client::{Error, Event, Interest, Kind, Message, Target, Topic, Traps};
use ibwatch_verbs::{AsyncEvent, AsyncEvents, Element};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::args::FabricArgs;
use crate::describe::describe;
use crate::failure::{Exit, Failure, Result, note};
use crate::files::parse_targets;
use crate::output::Output;
use crate::session::{Plan, Session};
use crate::shutdown::{Purpose, Shutdown};

/// A device may be removed with no event, so it is checked this often.
const POLL_INTERVAL: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print the subnet manager's events too, for all or for the listed GUIDs or MGIDs
    #[arg(short, long, value_name = "LIST", num_args = 0..=1)]
    sm: Option<Vec<String>>,
    /// With -s: ports
    #[arg(short = 'G', long = "GUID")]
    ports: bool,
    /// With -s: multicast groups
    #[arg(short = 'M', long = "MCG")]
    groups: bool,
    /// The port to subscribe on; the same as --port [default: 1]
    #[arg(short = 'p', value_name = "PORT", conflicts_with = "port", value_parser = clap::value_parser!(u8).range(1..))]
    short_port: Option<u8>,
    #[command(flatten)]
    fabric: FabricArgs,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    args.fabric.require_local_ports("asyncwatch")?;
    let shutdown = Shutdown::install(Purpose::Stream)?;
    let interest = args
        .sm
        .as_deref()
        .map(|lists| interest(lists, args.ports, args.groups))
        .transpose()?;
    let mut plan = Plan::new(&args.fabric)?;
    plan.options.port = args.short_port.or(plan.options.port).or(Some(1));

    // A simulated device has no verbs events, so they are made from its watcher's events.
    let mut device = None;
    if args.fabric.sim.is_none() {
        let events = AsyncEvents::open(plan.options.device.as_deref()).map_err(failure)?;
        plan.options.device = Some(events.device().to_owned());
        note(format_args!("watching {}", events.device()));
        device = Some(events);
    } else {
        plan.options.device.get_or_insert("sim0".into());
    }
    let session = (interest.is_some() || device.is_none())
        .then(|| plan.open(&shutdown))
        .transpose()?;
    let mut printer = Printer {
        out: Output::new(),
        device,
        subscribes: interest.is_some(),
    };
    let outcome = session.iter().try_for_each(|session| {
        session
            .register(
                interest
                    .clone()
                    .unwrap_or(Interest::traps(Traps::default())),
            )
            .map(drop)
    });
    match outcome {
        Ok(()) => printer.print_until_closed(session.as_ref())?,
        Err(Error::Closed) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(Exit::Success)
}

fn interest(lists: &[String], ports: bool, groups: bool) -> Result<Interest> {
    let targets = parse_targets(lists)?;
    for target in &targets {
        let problem = match target {
            Target::Group(_) if !groups => "it is an MGID, which needs -M",
            Target::Guid(_) | Target::Gid(_) if groups && !ports => "-M takes MGIDs",
            Target::Group(_) | Target::Guid(_) | Target::Gid(_) => continue,
            _ => "the list takes GUIDs, or with -M MGIDs",
        };
        return Err(Failure::bad_input(format!(
            "bad target '{target}': {problem}"
        )));
    }
    Ok(match (ports, groups) {
        _ if !targets.is_empty() => Interest::targets(&targets)?,
        (true, false) => Interest::all_ports(),
        (false, true) => Interest::all_groups(),
        _ => Interest::traps(
            Traps::from_topics((64..=67).map(Topic::Trap)).map_err(Failure::bad_input)?,
        ),
    })
}

fn failure(error: ibwatch_verbs::Error) -> Failure {
    Failure::cannot_tell(&error).hint(error.hint())
}

struct Printer {
    out: Output,
    /// `None` on a simulated fabric.
    device: Option<AsyncEvents>,
    subscribes: bool,
}

impl Printer {
    fn print_until_closed(&mut self, session: Option<&Session>) -> Result<()> {
        loop {
            let open = self.print_pending(session);
            self.out.flush()?;
            if !open? {
                return Ok(());
            }
            let sources = [
                self.device.as_ref().map(AsFd::as_fd),
                session.map(|session| session.as_fd()),
            ];
            let mut sources: Vec<_> = sources
                .iter()
                .flatten()
                .map(|fd| PollFd::new(fd, PollFlags::IN))
                .collect();
            // An interrupted poll only makes the next check earlier.
            let _ = poll(&mut sources, Some(&POLL_INTERVAL));
        }
    }

    /// Prints the pending events. Returns whether more can arrive.
    fn print_pending(&mut self, session: Option<&Session>) -> Result<bool> {
        if let Some(device) = &mut self.device {
            while let Some(event) = device.next_event().map_err(failure)? {
                self.out.line(local_line(event))?;
            }
        }
        let Some(session) = session else {
            return Ok(true);
        };
        loop {
            match session.wait(Some(Duration::ZERO)) {
                Ok(Some(Message::Event(event))) => self.print(&event)?,
                Ok(Some(Message::Diagnostic(diagnostic))) => Failure::from(&diagnostic).warn(),
                Ok(Some(_)) => {}
                Ok(None) => return Ok(true),
                Err(Error::Closed) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn print(&mut self, event: &Event) -> Result<()> {
        // These four numbers are Solaris's own: Linux has since given 19 and 20 to other events.
        let (name, number, gid) = match &event.kind {
            Kind::GroupCreated(change) => ("MCG_CREATED", 19, change.mgid),
            Kind::GroupDeleted(change) => ("MCG_DELETED", 20, change.mgid),
            Kind::PortUp(change) => ("GID_AVAIL", 21, change.peer.gid),
            Kind::PortDown(change) => ("GID_UNAVAIL", 22, change.peer.gid),
            Kind::LocalPort { change, .. } => {
                let local =
                    as_verbs_event(change, event.origin.port).filter(|_| self.device.is_none());
                return local.map_or(Ok(()), |local| self.out.line(local_line(local)));
            }
            kind => {
                if self.subscribes {
                    self.out.flush()?;
                    note(format_args!(
                        "{}: {} {}",
                        event.origin,
                        kind.name(),
                        describe(kind).1
                    ));
                }
                return Ok(());
            }
        };
        self.out.line(format_args!(
            "Event: IBV_EVENT_{name} ({number}), gid {gid:#}"
        ))
    }
}

fn as_verbs_event(change: &LocalChange, port: u8) -> Option<AsyncEvent> {
    let (number, element) = match change {
        LocalChange::Fatal => (8, Element::Other),
        LocalChange::Active => (9, Element::Port(port)),
        LocalChange::Down => (10, Element::Port(port)),
        LocalChange::Lid => (11, Element::Port(port)),
        LocalChange::Pkey => (12, Element::Port(port)),
        LocalChange::Sm => (13, Element::Port(port)),
        LocalChange::Reregister => (17, Element::Port(port)),
        LocalChange::Gid => (18, Element::Port(port)),
        _ => return None,
    };
    Some(AsyncEvent { number, element })
}

fn local_line(event: AsyncEvent) -> String {
    let element = match event.element {
        Element::Port(port) => format!(", port {port}"),
        Element::Qp { qpn } => format!(" QPN {qpn}"),
        Element::Cq { entries } => format!(" CQE {entries}"),
        _ => String::new(),
    };
    format!(
        "Event: {} ({}){element}",
        event.name().unwrap_or("unexpected"),
        event.number
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_event_ends_as_its_element_requires() {
        for (number, element, line) in [
            (
                9,
                Element::Port(1),
                "Event: IBV_EVENT_PORT_ACTIVE (9), port 1",
            ),
            (
                1,
                Element::Qp { qpn: 72 },
                "Event: IBV_EVENT_QP_FATAL (1) QPN 72",
            ),
            (
                0,
                Element::Cq { entries: 511 },
                "Event: IBV_EVENT_CQ_ERR (0) CQE 511",
            ),
            (8, Element::Other, "Event: IBV_EVENT_DEVICE_FATAL (8)"),
            (99, Element::Other, "Event: unexpected (99)"),
        ] {
            assert_eq!(local_line(AsyncEvent { number, element }), line);
        }
    }
}

//! Registrations of whole hosts, whose events follow from [`Health`].

mod tracker;

use std::time::{Instant, SystemTime};

use ibwatch_client::event::{HostChange, ProblemKind};
use ibwatch_client::plumbing::{Derived, Deriver};
use ibwatch_client::{
    Diagnostic, DiagnosticKind, Error, Guid, Interest, Message, Registration, Roster, State,
    Target, Text, Topic, Traps, Watcher,
};

use self::tracker::{Judged, Tracker};
use crate::{Health, HostHealth, Port};

/// Ports that come and go, and a host that boots taking its name.
const TRAPS: [u16; 3] = [64, 65, 144];
/// The most targets that a warning names, and the most causes that a summary gives.
const MAX_NAMED: usize = 3;

/// Hosts to watch as wholes, so that a program need not count their rails.
///
/// | Event | Comes |
/// |---|---|
/// | [`host_down`](ibwatch_client::Kind::HostDown) | At once, when a host surely has no rail left |
/// | [`host_degraded`](ibwatch_client::Kind::HostDegraded) | When some rails are down, and their number has not changed for a second |
/// | [`host_up`](ibwatch_client::Kind::HostUp) | When all have been up again for a second |
///
/// A port that is unknown or suspected counts as neither up nor down. A host that is known to be
/// down already is reported, and targets that name no host give one [`Diagnostic`].
///
/// ```
/// use std::time::Duration;
/// use ibwatch_client::sim::{Action, Config, Fabric};
/// use ibwatch_client::{Event, Kind, Message, Options, Target, Watcher};
/// use ibwatch_insight::HostInterest;
///
/// let fabric = Fabric::new(&Config::default())?;
/// let watcher = Watcher::open_simulated(&fabric, Options::default())?;
/// HostInterest::new(&Target::parse_list("gpu[001-004]")?)?.register(&watcher)?;
/// watcher.wait_synced(Duration::from_secs(60))?;
///
/// fabric.apply(Action::Kill(fabric.port_named("gpu003").unwrap().guid))?;
/// while let Some(message) = watcher.wait(None)? {
///     if let Message::Event(Event { kind: Kind::HostDown(dead), .. }) = message {
///         assert_eq!(dead.host, "gpu003");
///         break;
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct HostInterest {
    /// Empty for every host.
    targets: Vec<Target>,
    context: Option<u64>,
}

impl HostInterest {
    /// These hosts. A GUID, a GID or a LID stands for the host of that port.
    pub fn new(targets: &[Target]) -> Result<Self, Error> {
        let (targets, context) = (targets.to_vec(), None);
        match targets.is_empty() {
            true => Err(Error::EmptyList),
            false => Ok(Self { targets, context }),
        }
    }

    /// Every host. The whole fabric is then judged again after each change of any port.
    pub fn all() -> Self {
        let (targets, context) = (Vec::new(), None);
        Self { targets, context }
    }

    /// Makes `context` come back in the [`contexts`](ibwatch_client::Event::contexts) of its events.
    pub fn with_context(mut self, context: u64) -> Self {
        self.context = Some(context);
        self
    }

    /// Like [`Watcher::register`]. It starts a thread, and needs the SA's whole table of ports.
    ///
    /// The events of the hosts' ports do not come: register [`Interest::targets`] for those.
    pub fn register(self, watcher: &Watcher) -> Result<Registration, Error> {
        let traps = Traps::from_topics(TRAPS.map(Topic::Trap)).expect("three traps fit");
        let mut interest = Interest::traps(traps);
        if let Some(context) = self.context {
            interest = interest.with_context(context);
        }
        let deriver = HostDeriver {
            targets: self.targets.clone(),
            ..HostDeriver::default()
        };
        watcher.register_derived(interest, &self.targets, Box::new(deriver))
    }
}

#[derive(Debug, Default)]
struct HostDeriver {
    targets: Vec<Target>,
    tracker: Tracker,
    /// From the last judgement: the hosts, and the ports that are or may be theirs.
    hosts: Vec<Judged>,
    ports: Vec<Guid>,
    has_checked_targets: bool,
    warning: Option<Diagnostic>,
}

impl Deriver for HostDeriver {
    fn judge(&mut self, roster: &Roster) {
        let health = Health::of(roster, SystemTime::now());
        let (survey, mut unmatched) = (health.survey(), Vec::new());
        (self.hosts, self.ports) = (Vec::new(), Vec::new());
        for (at, (host, ports)) in health.hosts_with_ports(&self.targets).enumerate() {
            let target = self.targets.get(at);
            let Some(host) = host else {
                unmatched.extend(target);
                continue;
            };
            self.ports.extend(ports.iter().map(|port| port.guid));
            if let Some(own) = ports.first().and_then(|port| survey.host(port)) {
                let possible = own.possible_ports.iter();
                self.ports.extend(possible.map(|&at| survey.ports[at].guid));
            }
            self.hosts.extend(judged(roster, &host, &ports, target));
        }
        // The sort is stable, so a host keeps the first name by which it was registered.
        self.hosts.sort_by(|a, b| a.key.cmp(&b.key));
        self.hosts.dedup_by(|a, b| a.key == b.key);
        if !roster.has_gap() && !std::mem::replace(&mut self.has_checked_targets, true) {
            self.warning = (!unmatched.is_empty()).then(|| warning(&unmatched));
        }
    }

    fn conclude(&mut self, now: Instant) -> Derived {
        let events = self.tracker.update(now, std::mem::take(&mut self.hosts));
        let warning = self.warning.take().map(Message::Diagnostic);
        let events = events.into_iter().map(Message::Event);
        Derived {
            messages: warning.into_iter().chain(events).collect(),
            ports: std::mem::take(&mut self.ports),
            due_at: self.tracker.due_at(),
        }
    }
}

/// `None` only for an empty roster, which has no watching port to report it.
fn judged(
    roster: &Roster,
    host: &HostHealth,
    ports: &[&Port],
    target: Option<&Target>,
) -> Option<Judged> {
    let first = ports.first();
    // An adapter that belongs to no known host stands alone.
    let own_name = first.map(|port| match &port.host {
        Some((_, name)) => name.clone(),
        None => port.guid.to_string().as_str().into(),
    });
    let own_name = own_name.or_else(|| host.names.first().cloned())?;
    let is_its_name = |name: &Text| host.names.iter().any(|it| it.eq_ignore_ascii_case(name));

    let mut rails = HostChange::default();
    rails.host = match target {
        Some(Target::Name(name)) if is_its_name(name) => name.clone(),
        _ => own_name.clone(),
    };
    (rails.rails, rails.up, rails.down) = (ports.len() as u32, host.up, host.down);
    let down = ports.iter().filter(|port| port.state == State::Down);
    rails.guids = down.map(|port| port.guid).collect();
    rails.summary = summary(&rails, host).as_str().into();

    let view = first.and_then(|port| roster.best_view(port.guid));
    let (origin, _) = view.or_else(|| roster.views().next())?;
    Some(Judged {
        key: own_name.to_ascii_lowercase().as_str().into(),
        rails,
        is_dead: host.is_dead,
        is_muted: host.is_muted,
        origin: origin.clone(),
    })
}

fn summary(rails: &HostChange, host: &HostHealth) -> String {
    use ProblemKind::{HostDown, RailDown, SwitchDown};

    let (name, down, all) = (&rails.host, rails.down, rails.rails);
    let state = match (host.is_dead, down) {
        (true, _) => format!("host {name} has no rail left"),
        (false, 0) => return format!("host {name} is up again"),
        (false, _) => format!("host {name} has {down} of its {all} known rails down"),
    };
    let mut causes: Vec<_> = host.problems.iter().chain(&host.muted).collect();
    causes.retain(|cause| matches!(cause.kind, SwitchDown | HostDown | RailDown));
    match causes[..] {
        [] => state,
        // It names the host already.
        [only] if only.kind != SwitchDown => only.summary.to_string(),
        _ => {
            let texts = causes.iter().take(MAX_NAMED).map(|it| it.summary.as_str());
            format!("{state}: {}", Vec::from_iter(texts).join("; "))
        }
    }
}

fn warning(unmatched: &[&Target]) -> Diagnostic {
    let named = unmatched.iter().take(MAX_NAMED).map(ToString::to_string);
    let mut names = Vec::from_iter(named).join(", ");
    if unmatched.len() > MAX_NAMED {
        names += &format!(" or {} more", unmatched.len() - MAX_NAMED);
    }
    Diagnostic::new(
        DiagnosticKind::Unmatched,
        format!("no host is known as {names}"),
        "the name is mistyped, or the host was dead before the fabric was first read; \
         it is still watched, and `ibwatch nodes --hosts` lists what there is",
    )
}

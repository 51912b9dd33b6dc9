//! The wording of the causes that events name.

use ibwatch_client::event::{
    Basis, CableErrors, ClearedCause, ErrorCounts, Evidence, GapCause, LocalChange, RateChange,
    UnknownCause,
};

use jiff::SignedDuration;

use crate::describe::joined;
use crate::output::Tone;

pub(crate) fn unknown_cause(cause: &UnknownCause) -> &str {
    match cause {
        UnknownCause::Partition => "it is down, or hidden from our partitions",
        UnknownCause::Refused => "the SA refused to say",
        UnknownCause::OtherSubnet => "it may be on a subnet that we cannot see",
        UnknownCause::Unconfirmed => "the source has no state for it, and the SA has not answered",
        other => other.as_str(),
    }
}

pub(crate) fn cleared_cause(cause: &ClearedCause) -> (Tone, &str) {
    match cause {
        ClearedCause::Answered => (Tone::Good, "it has answered"),
        ClearedCause::Expired => (Tone::Doubtful, "still silent, but up for the SA"),
        ClearedCause::Gap => (Tone::Doubtful, "a gap has opened"),
        other => (Tone::Plain, other.as_str()),
    }
}

/// What follows the name of a suspect. A watcher that gives no evidence has only silence.
pub(crate) fn evidence(evidence: Option<&Evidence>) -> String {
    match evidence {
        None | Some(Evidence::Silence) => " is silent".into(),
        Some(Evidence::Counter) => ": its switch has counted a loss of link".into(),
        Some(other) => format!(": {other}"),
    }
}

/// `runs at 1xHDR, but has run at 4xHDR`.
pub(crate) fn shortfall(change: &RateChange) -> String {
    let basis = match change.basis {
        Basis::Enabled => "both ends enable",
        Basis::Past => "has run at",
        Basis::Similar => "similar cables run at",
        Basis::Plan => "the plan has",
        _ => "should run at",
    };
    format!(
        "runs at {}, but {basis} {}",
        change.rate(),
        change.expected()
    )
}

/// `SymbolErrorCounter +500 in 1m, counted by the switch`.
pub(crate) fn error_rise(errors: &CableErrors) -> String {
    let window = SignedDuration::try_from(errors.window).unwrap_or_default();
    let counts = error_counts(&errors.counters, " +");
    format!("{counts} in {window:#}, counted by the {}", errors.end)
}

/// Each counter that is not zero: its name, `sign`, and its number.
pub fn error_counts(counts: &ErrorCounts, sign: &str) -> String {
    let each = counts.nonzero();
    joined(
        each.map(|(counter, count)| format!("{}{sign}{count}", counter.name())),
        ", ",
    )
}

pub(crate) fn local_change(change: &LocalChange) -> (Tone, String) {
    let (tone, meaning) = match change {
        LocalChange::Active => (Tone::Good, "our port is up"),
        LocalChange::Down => (Tone::Bad, "our port is down"),
        LocalChange::Lid => (Tone::Doubtful, "our port has another LID"),
        LocalChange::Sm => (Tone::Doubtful, "our port has another subnet manager"),
        LocalChange::Pkey => (Tone::Doubtful, "our port's partitions changed"),
        LocalChange::Gid => (Tone::Doubtful, "our port's GIDs changed"),
        LocalChange::Reregister => (
            Tone::Doubtful,
            "the subnet manager asks us to subscribe again",
        ),
        LocalChange::Fatal => (Tone::Bad, "our device has failed"),
        LocalChange::Removed => (Tone::Bad, "our device is gone"),
        _ => (Tone::Doubtful, "our port changed"),
    };
    (tone, format!("{meaning} ({change})"))
}

pub(crate) fn gap_cause(cause: &GapCause) -> &'static str {
    match cause {
        GapCause::LocalPortDown => "our port is down",
        GapCause::LocalPortChanged => "our port changed",
        GapCause::DeviceLost => "our device failed or is gone",
        GapCause::Reregister => "subscriptions must be made again",
        GapCause::QpError => "our queue pair failed",
        GapCause::Overflow => "a queue was full",
        GapCause::SaSilent => "the SA does not answer",
        GapCause::SmRestarted => "the subnet manager restarted",
        GapCause::SmChanged => "another subnet manager took over",
        GapCause::SubscriptionLost => "the SA lost our subscription",
        GapCause::AgentLost => "the DPU agent cannot be reached",
        GapCause::AgentRestarted => "the DPU agent restarted",
        GapCause::Handover => "another local port takes over",
        GapCause::WatchersLost => "no watcher is both alive and synced",
        GapCause::NatsLost => "the connection to NATS is lost",
        GapCause::DaemonStopped => "the daemon was stopped",
        GapCause::DaemonCrashed => "the daemon crashed",
        GapCause::DaemonLost => "the connection to the daemon is lost",
        _ => "events may be missing",
    }
}

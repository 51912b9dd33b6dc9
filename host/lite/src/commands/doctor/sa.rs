//! The checks of what the SA answers, and of what it lets this port do.

use std::ops::RangeInclusive;
use std::time::Duration;

use ibwatch_client::{Diagnostic, Kind, LocalPort, Role};
use sa_core::event::Stall;
use sa_core::wire::Status;

use super::check::{Checks, Verdict};
use super::observe::{Observations, origin_of, stall_of};
use crate::describe::{counted, describe};

/// Only a client with the SA key may subscribe to these.
const SECURITY_TRAPS: RangeInclusive<u16> = 256..=259;
/// By then a watcher whose key is ignored has also asked without it.
const KEY_TEST_TIME: Duration = Duration::from_secs(4);

struct SaChecks<'a> {
    checks: &'a mut Checks,
    observations: &'a Observations,
    port: &'a LocalPort,
}

pub(super) fn check(checks: &mut Checks, observations: &Observations, port: &LocalPort) {
    let mut sa = SaChecks {
        checks,
        observations,
        port,
    };
    if !sa.answers() {
        return;
    }
    sa.trust();
    if port.role != Role::Watching {
        let detail = "this port stands by; --all-ports checks it too";
        return sa.checks.skip("subscription", detail);
    }
    sa.subscription();
    sa.quota();
    if port.subscribed && !port.restricted {
        sa.roster();
        sa.stranded();
    }
}

impl<'a> SaChecks<'a> {
    /// Tells a dead SA from a wrong key. Returns whether the SA answers us.
    fn answers(&mut self) -> bool {
        let Observations {
            has_key, timeout, ..
        } = *self.observations;
        if stall_of(self.port) == Some(Stall::WrongKey) {
            self.checks.ok("sa", "it answers requests that have no key");
            self.checks
                .diagnose("key", Verdict::Fail, &Stall::WrongKey.into());
            return false;
        }
        let has_answered = self.port.manager.is_some()
            || self.port.restricted
            || self.find_event(&|_| true).is_some();
        if has_answered {
            self.checks.ok("sa", "it answers");
            self.checks.ok(
                "key",
                match has_key {
                    true => "the SA answers requests that have our key",
                    false => "none is given",
                },
            );
        } else if has_key && timeout >= KEY_TEST_TIME {
            self.checks.fail(
                "sa",
                "the SA answers neither with our key nor without it",
                "the key is not the cause; check the subnet manager with `sminfo`",
            );
        } else {
            self.unanswered("sa", Verdict::Fail, "the SA did not answer");
        }
        has_answered
    }

    fn trust(&mut self) {
        if self.port.restricted {
            let restricted = Diagnostic::restricted(&origin_of(self.port));
            self.checks.diagnose("trust", Verdict::Fail, &restricted);
        } else if self.port.manager.is_some() {
            self.checks.ok(
                "trust",
                "the SA gives records that the enhanced trust model would withhold",
            );
        }
    }

    fn subscription(&mut self) {
        let refusal = self.find_event(&|kind| {
            matches!(kind, Kind::SubscriptionRefused { .. }) && !is_over_quota(kind)
        });
        if let Some(refusal) = refusal {
            self.checks.fail(
                "subscription",
                &format!("the SA refused {}", describe(refusal).1),
                "the subnet manager's log gives its reason; traps 256 to 259 need the SA key",
            );
        } else if let Some(accepted) =
            self.find_event(&|kind| matches!(kind, Kind::Subscribed { .. }))
        {
            let detail = format!("subscribed {}", describe(accepted).1);
            self.checks.ok("subscription", &detail);
        } else if self.find_event(&is_over_quota).is_none() {
            let detail = "the SA did not confirm every subscription";
            self.unanswered("subscription", Verdict::Fail, detail);
        }
    }

    fn quota(&mut self) {
        let events = self.observations.events(self.port);
        match events.filter(|kind| is_over_quota(kind)).count() as u64 {
            0 if self.port.subscribed => self.checks.ok("quota", "no subscription is over a quota"),
            0 => {}
            refused => self.checks.fail(
                "quota",
                &format!(
                    "the SA ignores or has no room for {}, as it does over a port's quota",
                    counted(refused, "subscription")
                ),
                "raise sa_etm_max_num_event_subs in the subnet manager, take fewer with --trap, or \
                 share one daemon; those of other watchers on this port count, even killed ones",
            ),
        }
    }

    fn roster(&mut self) {
        match self.find_event(&|kind| matches!(kind, Kind::Synced { .. })) {
            Some(synced) => self.checks.ok("roster", &describe(synced).1),
            None => self.unanswered("roster", Verdict::Fail, "the table of ports did not arrive"),
        }
    }

    fn stranded(&mut self) {
        let Some(census) = self.port.census else {
            let detail = "the SA did not list this port's subscriptions";
            return self.unanswered("stranded", Verdict::Warn, detail);
        };
        match (census.other_ibwatch, census.foreign) {
            (0, 0) => self.checks.ok(
                "stranded",
                "the SA holds no other subscription for this port",
            ),
            (ibwatch, foreign) => self.checks.warn(
                "stranded",
                &format!(
                    "the SA holds {} for this port: {ibwatch} of ibwatch, {foreign} of other programs",
                    counted(ibwatch + foreign, "other subscription"),
                ),
                "unless those programs still run, they were killed and left these behind. Each \
                 costs a Report for every notice, and counts against any quota. A restart of the \
                 subnet manager clears them, unless it restores them from its sa_db_file",
            ),
        }
    }

    /// The port's last event that is `wanted`.
    fn find_event(&self, wanted: &dyn Fn(&Kind) -> bool) -> Option<&'a Kind> {
        let events = self.observations.events(self.port);
        events.filter(|kind| wanted(kind)).last()
    }

    fn unanswered(&mut self, check: &'static str, result: Verdict, what: &str) {
        match &self.port.stall {
            Some(stall) => self.checks.diagnose(check, result, stall),
            None => self.checks.add(
                check,
                result,
                &format!("{what} within {} ms", self.observations.timeout.as_millis()),
                "check the subnet manager with `sminfo`, and any SA key; or allow longer with --timeout",
            ),
        }
    }
}

/// The trust model ignores a subscription to a security trap, whatever the quota.
fn is_over_quota(kind: &Kind) -> bool {
    match *kind {
        Kind::SubscriptionRefused { status, trap, .. } => {
            status == Status::NO_RESOURCES
                || (status == Status::UNANSWERED && !SECURITY_TRAPS.contains(&trap))
        }
        _ => false,
    }
}

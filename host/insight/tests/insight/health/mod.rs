//! The judgement of health, with the insight's rows applied to the roster as a daemon applies them.

mod down;
mod errors;
mod mutes;
mod plan;
mod rails;
mod rates;

use std::time::Duration;

use ibwatch_client::event::{Cable, Rate, Rates};
use ibwatch_client::{Kind, State, Target};
use ibwatch_insight::{
    Expectations, Health, HostHealth, Insight, Report, Survey, Threshold, Verdict,
};

use crate::Rig;

const MINUTE: u64 = 60_000;

impl Rig {
    /// A fabric at 4x HDR, which has not been judged yet.
    fn unjudged(hosts: usize, rails: usize) -> Self {
        let mut rig = Self::new(hosts, rails);
        rig.read_rates();
        rig
    }

    /// The same, after an insight has found nothing wrong with it.
    fn sound(hosts: usize, rails: usize) -> Self {
        let mut rig = Self::unjudged(hosts, rails);
        assert_eq!(rig.start(Expectations::default()), [""; 0]);
        rig
    }

    /// Starts an insight on the roster as it is, and returns its first events.
    fn start(&mut self, expectations: Expectations) -> Vec<String> {
        let open = self.roster.incidents().cloned().collect();
        let (flaps, last_id) = (std::mem::take(&mut self.flaps), self.insight.last_id());
        let problems = self.roster.problems().cloned().collect();
        self.insight = Insight::resume(Threshold::default(), open, last_id, flaps);
        self.insight.expect(expectations);
        self.insight.resume_problems(problems);
        self.gap();
        self.synced();
        self.run(0)
    }

    /// Gives 4x HDR to each cable that is up and has no rate.
    fn read_rates(&mut self) {
        let (_, view) = self.roster.views().next().unwrap();
        let unread = view.cable_rows();
        let unread =
            unread.filter(|(_, state, rates)| *state == State::Up && rates.active.is_none());
        for (cable, ..) in unread.collect::<Vec<_>>() {
            self.set_rate(&cable, "4xHDR");
        }
    }

    /// As in ibsim, the ends enable exactly the active rate.
    fn set_rate(&mut self, cable: &Cable, text: &str) {
        let rates = Rates::new(rate(text), Some(rate(text)));
        self.apply(Kind::cable_row(cable.clone(), State::Up, rates));
    }

    /// Adds an adapter whose cable runs at this rate.
    fn plug(&mut self, name: &str, switch: &str, port: u8, rate: &str) {
        let switch = self.guid(switch);
        self.attach(name, switch, port);
        self.set_rate(&self.cables.last().unwrap().clone(), rate);
    }

    /// Takes nodes out of the roster, as if they had never been seen.
    fn remove(&mut self, guids: &[ibwatch_client::Guid]) {
        for guid in guids {
            let peer = self.peers[guid.0 as usize - 1].clone();
            self.apply(Kind::PortForgotten(peer));
        }
    }

    /// Lets time pass, and returns the events about health.
    fn run(&mut self, millis: u64) -> Vec<String> {
        let (end, mut lines) = (self.elapsed + Duration::from_millis(millis), Vec::new());
        while let Some(due) = self.insight.due_at().filter(|due| *due <= self.start + end) {
            self.elapsed = self.elapsed.max(due - self.start);
            let (now, survey) = (self.start + self.elapsed, Survey::of(&self.roster));
            for (_, kind) in self.insight.conclude(now, &survey) {
                lines.extend(line(&kind));
                // Readers get it as JSON.
                self.apply_json(serde_json::to_value(kind).unwrap());
            }
        }
        self.elapsed = end;
        lines
    }

    fn health(&self) -> Health {
        Health::of(&self.roster, self.time())
    }

    /// The report of a reader that has its own expectations.
    fn refined(&self, expectations: &Expectations) -> Report {
        Health::refine(&self.roster, expectations, self.time()).report(&[])
    }

    fn report(&self, text: &str) -> Report {
        self.health().report(&targets(text))
    }

    fn verdict(&self, text: &str) -> Verdict {
        self.report(text).state
    }

    fn problems(&self) -> Vec<String> {
        summaries(&self.report(""))
    }

    fn host(&self, name: &str) -> HostHealth {
        self.health().hosts_of(&targets(name)).remove(0).unwrap()
    }
}

fn expecting_rails(hosts: &str, count: u32) -> Expectations {
    Expectations {
        rails: vec![(targets(hosts), count)],
        ..Expectations::default()
    }
}

fn expecting_rate(hosts: &str, text: &str) -> Expectations {
    Expectations {
        rate: vec![(targets(hosts), rate(text))],
        ..Expectations::default()
    }
}

fn line(kind: &Kind) -> Option<String> {
    let peer = kind.cable()?.peer_name.as_ref()?;
    Some(match kind {
        Kind::CableDegraded(it) | Kind::CableRestored(it) => {
            let (rate, expected) = (it.rate(), it.expected());
            format!("{} {peer}: {rate} of {expected}, {}", kind.name(), it.basis)
        }
        _ => format!("{} {peer}", kind.name()),
    })
}

fn summaries(report: &Report) -> Vec<String> {
    let problems = report.problems.iter();
    problems
        .map(|it| format!("{}: {}", it.kind, it.summary))
        .collect()
}

fn targets(text: &str) -> Vec<Target> {
    text.split_terminator(',')
        .map(|it| it.parse().unwrap())
        .collect()
}

fn rate(text: &str) -> Rate {
    text.parse().unwrap()
}

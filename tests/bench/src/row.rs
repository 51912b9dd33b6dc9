//! A row of the table: our figure, what it is compared with, the target and the verdict.

use std::fmt;
use std::time::Duration;

/// A measured quantity.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Figure {
    Time(Duration),
    Bytes(u64),
    /// A count with its unit, such as `MADs`.
    Count(u64, &'static str),
    /// A part of the whole, from 0 to 1.
    Share(f64),
}

impl Figure {
    pub(crate) fn share(part: usize, whole: usize) -> Self {
        Self::Share(part as f64 / whole as f64)
    }

    fn value(self) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::Bytes(count) | Self::Count(count, _) => count as f64,
            Self::Share(share) => share,
        }
    }
}

impl From<Duration> for Figure {
    fn from(time: Duration) -> Self {
        Self::Time(time)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.value();
        let (value, unit) = match *self {
            Self::Time(_) if value < 1e-6 => (value * 1e9, " ns"),
            Self::Time(_) if value < 1e-3 => (value * 1e6, " µs"),
            Self::Time(_) if value < 1.0 => (value * 1e3, " ms"),
            Self::Time(_) => (value, " s"),
            Self::Bytes(..1000) => (value, " B"),
            Self::Bytes(..1_000_000) => (value / 1e3, " kB"),
            Self::Bytes(_) => (value / 1e6, " MB"),
            Self::Count(count, unit) => return write!(f, "{} {unit}", grouped(count)),
            // A share just under 100% must not be rounded up to it.
            Self::Share(0.999..1.0) => (99.9, "%"),
            Self::Share(_) => (value * 100.0, "%"),
        };
        write!(f, "{}{unit}", rounded(value))
    }
}

/// Three significant digits, without trailing zeros.
fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

/// With a comma between thousands.
pub(crate) fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Met,
    Missed,
    NoTarget,
}

/// `Row::new("Start", ours).against("srp_daemon", theirs).times_faster(50.0)`
#[derive(Debug)]
pub(crate) struct Row {
    measure: String,
    ours: Figure,
    others: Vec<(String, Figure)>,
    target: String,
    verdict: Verdict,
}

impl Row {
    pub(crate) const HEAD: &str =
        "| Measure | ibwatch | In the same run | Target | Result |\n|---|---|---|---|---|";

    /// A row with no target so far.
    pub(crate) fn new(measure: impl Into<String>, ours: impl Into<Figure>) -> Self {
        Self {
            measure: measure.into(),
            ours: ours.into(),
            others: Vec::new(),
            target: String::new(),
            verdict: Verdict::NoTarget,
        }
    }

    /// Adds a figure from the same run. A ratio is to the one that was added last.
    pub(crate) fn against(mut self, name: impl Into<String>, theirs: impl Into<Figure>) -> Self {
        self.others.push((name.into(), theirs.into()));
        self
    }

    pub(crate) fn at_most(self, limit: impl Into<Figure>) -> Self {
        let limit = limit.into();
        let is_met = self.ours.value() <= limit.value();
        self.judge(format!("at most {limit}"), is_met)
    }

    pub(crate) fn at_least(self, limit: impl Into<Figure>) -> Self {
        let limit = limit.into();
        let is_met = self.ours.value() >= limit.value();
        self.judge(format!("at least {limit}"), is_met)
    }

    /// The target is that ours is at most this multiple of theirs.
    pub(crate) fn at_most_times(self, factor: f64) -> Self {
        let ratio = self.ratio();
        let target = format!("at most {factor} times that (is {})", rounded(ratio));
        self.judge(target, ratio <= factor)
    }

    /// The target is that theirs is at least this multiple of ours.
    pub(crate) fn times_faster(self, factor: f64) -> Self {
        let ratio = self.ratio().recip();
        let target = format!("at least {factor} times faster (is {})", rounded(ratio));
        self.judge(target, ratio >= factor)
    }

    /// Shows ours as a multiple of theirs, with no target.
    pub(crate) fn with_ratio(mut self) -> Self {
        self.target = format!("none ({} times that)", rounded(self.ratio()));
        self
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.verdict
    }

    fn ratio(&self) -> f64 {
        let (_, theirs) = self.others.last().expect("a ratio needs `against`");
        self.ours.value() / theirs.value()
    }

    fn judge(self, target: String, is_met: bool) -> Self {
        assert_eq!(self.verdict, Verdict::NoTarget, "a row has one target");
        Self {
            target,
            verdict: if is_met {
                Verdict::Met
            } else {
                Verdict::Missed
            },
            ..self
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let others: Vec<_> = self
            .others
            .iter()
            .map(|(name, figure)| format!("{name}: {figure}"))
            .collect();
        let verdict = match self.verdict {
            Verdict::Met => "met",
            Verdict::Missed => "MISSED",
            Verdict::NoTarget => "",
        };
        let Self {
            measure,
            ours,
            target,
            ..
        } = self;
        let others = others.join("; ");
        write!(
            f,
            "| {measure} | {ours} | {others} | {target} | {verdict} |"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(ours: u64, theirs: u64) -> Row {
        Row::new("Start", Duration::from_micros(ours))
            .against("them", Duration::from_micros(theirs))
    }

    #[test]
    fn every_kind_of_target_can_be_met_and_missed() {
        let limit = Duration::from_micros(10);
        let verdicts = |ours| {
            [
                row(ours, 20).times_faster(2.0),
                row(ours, 20).at_most_times(0.5),
                row(ours, 20).at_most(limit),
                row(20 - ours, 20).at_least(limit),
            ]
            .map(|row| row.verdict())
        };
        assert_eq!(verdicts(9), [Verdict::Met; 4]);
        assert_eq!(verdicts(11), [Verdict::Missed; 4]);
    }

    #[test]
    fn a_row_shows_both_figures_and_their_ratio() {
        assert_eq!(
            row(25_432, 1_010_000).times_faster(50.0).to_string(),
            "| Start | 25.4 ms | them: 1.01 s | at least 50 times faster (is 39.7) | MISSED |"
        );
    }

    #[test]
    fn one_missing_report_does_not_round_to_all() {
        assert_eq!(Figure::share(24_999, 25_000).to_string(), "99.9%");
    }
}

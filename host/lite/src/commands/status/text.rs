//! The answer of `status`, as text.

use std::time::{Duration, SystemTime};

use ibwatch_client::event::{Problem, ProblemKind};
use ibwatch_insight::{PortCounts, Report, Verdict, host_list};
use sa_core::id::Escaped;

use super::Answer;
use crate::describe::{counted, joined, local_time, local_zone};
use crate::failure::Result;
use crate::output::{Output, Tone};

/// Hosts that went down within this time of the first share its line.
const TOGETHER: Duration = Duration::from_secs(30);
/// The longest line of `--brief`, in bytes. node-problem-detector cuts a longer one.
const MAX_BRIEF: usize = 80;

/// One problem, or several hosts that went down together.
#[derive(Debug, PartialEq, Eq)]
struct Line<'a> {
    kind: &'a ProblemKind,
    since: SystemTime,
    text: String,
}

fn lines(problems: &[Problem], is_folded: bool) -> Vec<Line<'_>> {
    let is_host = |problem: &Problem| {
        is_folded && problem.kind == ProblemKind::HostDown && !problem.hosts.is_empty()
    };
    let mut hosts: Vec<_> = problems.iter().filter(|it| is_host(it)).collect();
    let mut lines = Vec::new();
    for problem in problems {
        if !is_host(problem) {
            lines.push(line_of(problem));
            continue;
        }
        while let Some(first) = hosts.iter().copied().min_by_key(|host| host.since) {
            let (count, mut names) = (hosts.len(), Vec::new());
            hosts.retain(|host| {
                let is_later = host.since > first.since + TOGETHER;
                names.extend(host.hosts.first().filter(|_| !is_later));
                is_later
            });
            let mut line = line_of(first);
            if count - hosts.len() > 1 {
                line.text = format!("{} hosts down: {}", names.len(), host_list(names));
            }
            lines.push(line);
        }
    }
    lines
}

fn line_of(problem: &Problem) -> Line<'_> {
    Line {
        kind: &problem.kind,
        since: problem.since,
        text: problem.summary.to_string(),
    }
}

pub(super) fn print(out: &mut Output, answer: &Answer, is_verbose: bool) -> Result<()> {
    let report = &answer.report;
    let (tone, sight) = sight(answer);
    out.line(out.paint(tone, Escaped(sight.as_bytes())))?;

    let problems = counted(report.problems.len() as u64, "problem");
    let (tone, verdict) = match report.state {
        Verdict::Healthy => (Tone::Good, "healthy: no problems".into()),
        Verdict::Problem => (Tone::Bad, format!("{problems}:")),
        Verdict::Unknown if !report.problems.is_empty() => {
            (Tone::Doubtful, format!("unknown; last known, {problems}:"))
        }
        Verdict::Unknown if report.synced => {
            (Tone::Doubtful, format!("unknown: {}", doubt(report)))
        }
        Verdict::Unknown => (Tone::Doubtful, "unknown: no problem is known".into()),
    };
    out.line(out.paint(tone, verdict))?;

    let since = if answer.has_history {
        "since"
    } else {
        "since at least"
    };
    print_lines(out, &lines(&report.problems, !is_verbose), Tone::Bad, since)?;
    if !report.muted.is_empty() {
        out.line(format_args!("{} muted:", report.muted.len()))?;
        print_lines(out, &lines(&report.muted, !is_verbose), Tone::Quiet, since)?;
    }
    for note in notes(report) {
        out.line(out.paint(Tone::Doubtful, note))?;
    }
    Ok(())
}

/// What is not known of cables that are up.
fn notes(report: &Report) -> impl Iterator<Item = String> {
    let notes = [
        (report.unread_cables, "no rate has been read"),
        (
            report.stuck_cables,
            "a counter is stuck at its maximum, so errors are unknown,",
        ),
    ];
    let notes = notes.into_iter().filter(|(count, _)| *count > 0);
    notes.map(|(count, text)| format!("note: {text} on {}", counted(count, "cable")))
}

fn print_lines(out: &mut Output, lines: &[Line<'_>], tone: Tone, since: &str) -> Result<()> {
    let Some(width) = lines.iter().map(|line| line.kind.as_str().len()).max() else {
        return Ok(());
    };
    let zone = local_zone();
    for line in lines {
        let time = format!("({since} {})", local_time(&zone, line.since));
        let (kind, time) = (
            out.paint(tone, line.kind.as_str()),
            out.paint(Tone::Quiet, time),
        );
        out.line(format_args!("  {kind:width$}  {} {time}", line.text))?;
    }
    Ok(())
}

/// Whether the fabric can be seen.
fn sight(Answer { report, blind, .. }: &Answer) -> (Tone, String) {
    let ports = ports(report.ports);
    match blind {
        Some(blind) if report.synced => (
            Tone::Doubtful,
            format!("synced, but {}: {ports}", blind.message),
        ),
        Some(blind) => (
            Tone::Doubtful,
            format!("cannot see the fabric: {}", blind.message),
        ),
        None if report.synced => (Tone::Plain, format!("synced: {ports}")),
        None => (Tone::Doubtful, "cannot see the fabric".into()),
    }
}

/// `270 ports up, 37 down`.
fn ports(counts: PortCounts) -> String {
    let mut text = format!("{} up", counted(counts.up, "port"));
    for (count, state) in [(counts.down, "down"), (counts.unknown, "unknown")] {
        if count > 0 {
            text += &format!(", {count} {state}");
        }
    }
    text
}

/// Why a synced report with no problem is still not healthy.
fn doubt(report: &Report) -> String {
    match &report.unmatched[..] {
        [] if report.unread_cables > 0 => "not every cable's rate has been read".into(),
        [] => "not every port can be judged now".into(),
        targets => format!("no port matches {}", joined(targets, ", ")),
    }
}

pub(super) fn brief(Answer { report, blind, .. }: &Answer) -> String {
    let lines = lines(&report.problems, true);
    let state = report.state.as_str();
    match (report.state, blind, &lines[..]) {
        (Verdict::Problem, _, [only]) => one_line(state, &only.text, ""),
        (Verdict::Problem, _, [first, rest @ ..]) => {
            one_line(state, &first.text, &format!(" (+{} more)", rest.len()))
        }
        (Verdict::Healthy, ..) => match report.muted.len() {
            0 => one_line(state, &ports(report.ports), ""),
            muted => one_line(state, &ports(report.ports), &format!(" ({muted} muted)")),
        },
        (_, Some(blind), _) => one_line(state, &blind.message, ""),
        _ => one_line(state, &doubt(report), ""),
    }
}

/// `state: text` and `end`, with as much of `text` as fits.
pub(super) fn one_line(state: &str, text: &str, end: &str) -> String {
    const CUT: &str = "...";
    let mut line = format!("{state}: {}", Escaped(text.as_bytes()));
    if line.len() + end.len() > MAX_BRIEF {
        while line.len() + CUT.len() + end.len() > MAX_BRIEF {
            line.pop();
        }
        line += CUT;
    }
    line + end
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(kind: ProblemKind, host: &str, second: u64) -> Problem {
        let since = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
        let summary = format!("{kind} {host}");
        let mut problem = Problem::new(kind, host.into(), summary.as_str().into(), since);
        problem.hosts.push(host.into());
        problem
    }

    #[test]
    fn only_hosts_that_went_down_together_share_a_line() {
        let problems = [
            problem(ProblemKind::SwitchDown, "gpu001", 100),
            problem(ProblemKind::HostDown, "gpu002", 110),
            problem(ProblemKind::HostDown, "gpu003", 100),
            problem(ProblemKind::HostDown, "gpu004", 900),
            problem(ProblemKind::HostDown, "gpu007", 130),
            problem(ProblemKind::RailDown, "gpu008", 100),
        ];
        let folded = lines(&problems, true);
        assert_eq!(
            Vec::from_iter(folded.iter().map(|line| &line.text)),
            [
                "switch_down gpu001",
                "3 hosts down: gpu[002-003,007]",
                "host_down gpu004",
                "rail_down gpu008"
            ]
        );
        assert_eq!(folded[1].since, problems[2].since);
        assert_eq!(lines(&problems, false).len(), problems.len());
    }

    #[test]
    fn stuck_counters_are_a_note() {
        let mut report = Report::default();
        assert_eq!(notes(&report).count(), 0);
        report.stuck_cables = 2;
        let note = "note: a counter is stuck at its maximum, so errors are unknown, on 2 cables";
        assert_eq!(Vec::from_iter(notes(&report)), [note]);
    }

    #[test]
    fn a_brief_line_fits_whatever_its_text() {
        for text in ["é".repeat(200), "a\nb\x1b".repeat(50), "x".repeat(62)] {
            let line = one_line("problem", &text, " (+1 more)");
            assert!(
                line.len() <= MAX_BRIEF && line.ends_with("... (+1 more)"),
                "{line}"
            );
            assert!(!line.contains(char::is_control), "{line}");
        }
        assert_eq!(one_line("healthy", &"x".repeat(71), "").len(), MAX_BRIEF);
    }
}

//! The result of one check, and the text of them all.

use std::fmt::Write;

use ibwatch_client::{Diagnostic, Text};
use serde::Serialize;

use crate::describe::counted;
use crate::output::{Output, Tone};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Ok,
    Warn,
    Fail,
    Skip,
}

#[derive(Debug, Serialize)]
pub(super) struct Check {
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u8>,
    check: &'static str,
    result: Verdict,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

/// The checks so far, in the order in which they are printed.
#[derive(Debug, Default)]
pub(super) struct Checks(pub(super) Vec<Check>);

impl Checks {
    /// An empty `remedy` is left out.
    pub(super) fn add(&mut self, check: &'static str, result: Verdict, detail: &str, remedy: &str) {
        self.0.push(Check {
            device: None,
            port: None,
            check,
            result,
            detail: detail.into(),
            remedy: (!remedy.is_empty()).then(|| remedy.into()),
        });
    }

    pub(super) fn ok(&mut self, check: &'static str, detail: &str) {
        self.add(check, Verdict::Ok, detail, "");
    }

    pub(super) fn skip(&mut self, check: &'static str, detail: &str) {
        self.add(check, Verdict::Skip, detail, "");
    }

    pub(super) fn warn(&mut self, check: &'static str, detail: &str, remedy: &str) {
        self.add(check, Verdict::Warn, detail, remedy);
    }

    pub(super) fn fail(&mut self, check: &'static str, detail: &str, remedy: &str) {
        self.add(check, Verdict::Fail, detail, remedy);
    }

    pub(super) fn diagnose(&mut self, check: &'static str, result: Verdict, why: &Diagnostic) {
        self.add(check, result, &why.message, &why.remedy);
    }

    /// Says which port the checks from the index `first` on are about.
    pub(super) fn locate(&mut self, first: usize, device: Option<&Text>, port: Option<u8>) {
        for check in self.0.iter_mut().skip(first) {
            (check.device, check.port) = (device.cloned(), port);
        }
    }
}

pub(super) fn count_failed(checks: &[Check]) -> u64 {
    let failed = checks.iter().filter(|check| check.result == Verdict::Fail);
    failed.count() as u64
}

/// The devices that were checked, each once.
pub(super) fn devices(checks: &[Check]) -> Vec<Text> {
    let mut devices = Vec::new();
    for device in checks.iter().filter_map(|check| check.device.as_ref()) {
        if !devices.contains(device) {
            devices.push(device.clone());
        }
    }
    devices
}

/// The checks under their ports, and a summary. It has the colours of `out`, or none.
pub(super) fn text(checks: &[Check], out: Option<&Output>) -> String {
    let mut text = String::new();
    let mut place = (None, None);
    for check in checks {
        if place != (check.device.as_ref(), check.port) {
            place = (check.device.as_ref(), check.port);
            _ = match place {
                (Some(device), Some(port)) => writeln!(text, "{device} port {port}"),
                (Some(device), None) => writeln!(text, "{device}"),
                (None, _) => Ok(()),
            };
        }
        let (tone, word) = match check.result {
            Verdict::Ok => (Tone::Good, "ok"),
            Verdict::Warn => (Tone::Doubtful, "warn"),
            Verdict::Fail => (Tone::Bad, "FAIL"),
            Verdict::Skip => (Tone::Quiet, "skip"),
        };
        _ = match out {
            Some(out) => write!(text, "  {:4}", out.paint(tone, word)),
            None => write!(text, "  {word:4}"),
        };
        _ = writeln!(text, "  {:12}  {}", check.check, check.detail);
        if let Some(remedy) = &check.remedy {
            _ = writeln!(text, "{:22}hint: {remedy}", "");
        }
    }
    _ = match count_failed(checks) {
        0 => write!(text, "No check failed."),
        failed => write!(text, "{} failed.", counted(failed, "check")),
    };
    text
}

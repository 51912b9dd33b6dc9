//! Prometheus's text format.

use std::fmt::{Display, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use ibwatch_client::Origin;

/// A page under construction.
#[derive(Default)]
pub(super) struct Page {
    pub(super) text: String,
    family: &'static str,
}

impl Page {
    /// Begins a family. One whose name ends in `_total` is a counter.
    pub(super) fn family(&mut self, name: &'static str, help: &str) -> &mut Self {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            self.text,
            "# HELP ibwatch_{name} {help}\n# TYPE ibwatch_{name} {kind}"
        );
        self.family = name;
        self
    }

    pub(super) fn sample(&mut self, labels: &[(&str, &dyn Display)], value: impl Display) {
        let _ = write!(self.text, "ibwatch_{}", self.family);
        for (index, (name, text)) in labels.iter().enumerate() {
            let text = text
                .to_string()
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n");
            let _ = write!(
                self.text,
                "{}{name}=\"{text}\"",
                if index == 0 { '{' } else { ',' }
            );
        }
        let _ = writeln!(
            self.text,
            "{} {value}",
            if labels.is_empty() { "" } else { "}" }
        );
    }

    pub(super) fn of_port(&mut self, Origin { device, port }: &Origin, value: impl Display) {
        self.sample(&[("device", device), ("port", port)], value);
    }
}

/// A time as the value of a series.
pub(super) fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

//! Slurm's nodes, as `scontrol show nodes` gives them.

use super::reason;

/// The fields that follow `Reason`, in any version. Those of free text may hold another `Reason=`.
const AFTER_REASON: [&str; 6] = [
    " Comment=",
    " Extra=",
    " InstanceId=",
    " InstanceType=",
    " ReservationName=",
    " TLSCertLastRenewal=",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub(super) name: String,
    pub(super) host_name: Option<String>,
    pub(super) address: Option<String>,
    /// Such as `IDLE+DRAIN`.
    state: String,
    pub(super) reason: Option<String>,
}

impl Node {
    /// Reads one line of `scontrol --oneliner show nodes`.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let line = before_any(line, &AFTER_REASON[..2]);
        let (fields, reason) = match line.split_once(" Reason=") {
            Some((fields, rest)) => (
                fields,
                Some(without_author(before_any(rest, &AFTER_REASON))),
            ),
            None => (line, None),
        };
        let field = |key: &str| {
            let value = fields.split(' ').find_map(|word| word.strip_prefix(key));
            value.filter(|value| *value != "(null)").map(String::from)
        };
        Some(Self {
            name: field("NodeName=").filter(|_| line.starts_with("NodeName="))?,
            host_name: field("NodeHostName="),
            address: field("NodeAddr="),
            state: field("State=")?,
            reason: reason.filter(|reason| !reason.is_empty() && reason != "(null)"),
        })
    }

    /// Our reason as we wrote it, if the node has it.
    pub(super) fn our_reason(&self) -> Option<&str> {
        reason::ours(self.reason.as_deref()?)
    }

    pub(super) fn is_drained(&self) -> bool {
        self.has(&["DRAIN"])
    }

    /// Whether Slurm starts no job on it.
    pub(super) fn is_out_of_service(&self) -> bool {
        self.has(&["DRAIN", "DOWN", "FAIL"])
    }

    /// Whether Slurm itself has turned it off or is booting it, so that its ports should be down.
    pub(super) fn is_off(&self) -> bool {
        self.has(&["POWERED_", "POWERING_", "REBOOT_ISSUED", "FUTURE"])
    }

    /// Whether resuming it now would cancel a reboot or a power-down, undo another's `FAIL`, or
    /// only have Slurm set it down with a reason that is not ours.
    pub(super) fn must_stay_drained(&self) -> bool {
        self.has(&["REBOOT", "POWER", "FUTURE", "FAIL", "INVAL", "NOT_RESPONDING"])
            // Before Slurm 21.08 this marked a node that does not respond.
            || self.state.contains('*')
    }

    fn has(&self, prefixes: &[&str]) -> bool {
        let mut flags = self.state.split('+');
        flags.any(|flag| prefixes.iter().any(|prefix| flag.starts_with(prefix)))
    }
}

fn before_any<'a>(text: &'a str, keys: &[&str]) -> &'a str {
    let end = keys.iter().filter_map(|key| text.find(key)).min();
    &text[..end.unwrap_or(text.len())]
}

/// Takes out the `[user@time]` that follows the first line of a reason.
fn without_author(reason: &str) -> String {
    let parts = reason.match_indices(" [").find_map(|(at, _)| {
        let (author, rest) = reason[at + 2..].split_once(']')?;
        (author.contains('@') && !author.contains(' ')).then_some([&reason[..at], rest])
    });
    parts.unwrap_or([reason, ""]).concat().trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_and_the_state_are_found_among_the_other_fields() {
        let line = "NodeName=n1 Arch=x86_64 CoresPerSocket=1  NodeAddr=10.0.0.1 NodeHostName=h1 \
                    OS=Linux 6.1 #1 SMP  State=DOWN+DRAIN+REBOOT_ISSUED NextState=RESUME AllocTRES=";
        let node = Node::parse(line).unwrap();
        assert_eq!(node.name, "n1");
        assert_eq!(node.host_name.as_deref(), Some("h1"));
        assert_eq!(node.address.as_deref(), Some("10.0.0.1"));
        assert!(node.is_drained() && node.is_off() && node.must_stay_drained());
        for other in [
            "",
            "No nodes in the system",
            "NodeName=n1",
            "x NodeName=n1 State=IDLE",
        ] {
            assert_eq!(Node::parse(other), None, "{other}");
        }
    }

    #[test]
    fn a_reason_is_told_from_its_author_and_from_other_free_text() {
        for (tail, reason) in [
            ("", None),
            (" Reason=(null)", None),
            (" Comment=see Reason=old", None),
            (" Extra=a Reason=b Comment=c", None),
            (" Reason=bad GPU", Some("bad GPU")),
            (
                " Reason=gpu [1-2] x [root@2026-01-01T00:00:00]",
                Some("gpu [1-2] x"),
            ),
            (" Reason=a [root@today] Comment=b [c@d]", Some("a")),
            (" Reason=a [root@today]  ReservationName=r", Some("a")),
            (" Reason=a [root@today] second line", Some("a second line")),
        ] {
            let node = Node::parse(&format!("NodeName=n1 State=IDLE{tail}")).unwrap();
            assert_eq!(node.reason.as_deref(), reason, "{tail}");
        }
    }
}

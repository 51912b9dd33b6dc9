//! The reason of a drain, by which we later know that drain as ours.

/// The reason of `slurm-hook`, whose drains are ours too.
const HOOK: &str = "ibwatch: InfiniBand port down";
const PREFIX: &str = "ibwatch: ";
/// A reason to which a person has added something no longer ends with it.
const SUFFIX: &str = " (auto-resume)";
/// What Slurm puts between a reason and whatever it appends.
const SEPARATOR: &str = " : ";
/// What Slurm appends that is no fault of its own.
const HARMLESS: [&str; 2] = ["reboot issued", "Not responding"];
/// The most characters of a cause.
const MAX_CAUSE: usize = 240;

/// Text from the fabric, without what Slurm's commands, or the readers of their output, would
/// take for quoting, another field, a line's end or an appended reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cause(String);

impl Cause {
    pub(super) fn new(text: &str) -> Self {
        let is_safe = |c: char| c.is_ascii_alphanumeric() || " .,:;/()[]_-+#%".contains(c);
        let mut safe = String::new();
        for c in text.chars() {
            if safe.len() >= MAX_CAUSE {
                safe += "...";
                break;
            }
            if c == ':' {
                safe.truncate(safe.trim_end().len());
            }
            safe.push(if is_safe(c) { c } else { '?' });
        }
        Self(safe.trim_matches([' ', ':']).into())
    }

    pub(super) fn text(&self) -> &str {
        &self.0
    }

    pub(super) fn reason(&self) -> String {
        format!("{PREFIX}{}{SUFFIX}", self.0)
    }
}

/// The reason as we wrote it, if it is ours and Slurm has appended no fault to it.
pub(super) fn ours(reason: &str) -> Option<&str> {
    let mut parts = reason.split(SEPARATOR);
    let first = parts.next()?;
    let is_ours = first == HOOK || (first.starts_with(PREFIX) && first.ends_with(SUFFIX));
    (is_ours && parts.all(|part| HARMLESS.contains(&part))).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_stays_ours_until_a_fault_or_a_persons_words_are_added() {
        for written in [HOOK.to_owned(), Cause::new("leaf1 port 3 down").reason()] {
            for (added, is_ours) in [
                ("", true),
                (" : reboot issued", true),
                (" : Not responding", true),
                (" : Not responding : reboot issued", true),
                (" : Low RealMemory", false),
                (" : reboot issued : reboot timed out", false),
                (" : Kill task failed : Not responding", false),
                (" : reboot complete", false),
                (", and a bad GPU", false),
            ] {
                let expected = is_ours.then_some(written.as_str());
                assert_eq!(ours(&format!("{written}{added}")), expected, "{added}");
            }
        }
        for theirs in ["", "Not responding", "ibwatch: keep it drained", "bad GPU"] {
            assert_eq!(ours(theirs), None, "{theirs}");
        }
    }

    #[test]
    fn text_from_the_fabric_cannot_be_taken_for_anything_else() {
        for (text, safe) in [
            ("gpu[1-2]: leaf/L1 port 3", "gpu[1-2]: leaf/L1 port 3"),
            ("a\" State=RESUME", "a? State?RESUME"),
            ("a\nb\0'$`\\|é", "a?b???????"),
            ("a [root@now]", "a [root?now]"),
            ("a  : b : : c", "a: b:: c"),
            (": a :", "a"),
            ("", ""),
        ] {
            let cause = Cause::new(text);
            assert_eq!(cause.text(), safe);
            assert_eq!(ours(&cause.reason()), Some(&*cause.reason()));
        }
        assert_eq!(Cause::new(&"x".repeat(9999)).text().len(), MAX_CAUSE + 3);
    }
}

//! Writes names as a Slurm host list.

use std::fmt::{Display, Write};

use crate::hosts::Groups;

/// The names as Slurm writes them, sorted and each once. Names that differ only in their last
/// number share a pair of brackets.
///
/// ```
/// use ibwatch_insight::host_list;
///
/// assert_eq!(host_list(["gpu003", "gpu001", "gpu002", "gpu007"]), "gpu[001-003,007]");
/// assert_eq!(host_list(["n9", "n10", "login", "n9"]), "login,n[9-10]");
/// assert_eq!(host_list(["n1.lab", "n2.lab", "db1"]), "db1,n[1-2].lab");
/// assert_eq!(host_list(["n1", "n02", "n3"]), "n[1,3,02]");
/// assert_eq!(host_list(["n099", "n100"]), "n[099-100]");
/// ```
pub fn host_list(names: impl IntoIterator<Item: Display>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    write_list(&names)
}

fn write_list(names: &[String]) -> String {
    // These keys sort by the text around the number, then by its length, and then by its value.
    let mut sorted = Groups::new();
    for (at, name) in names.iter().enumerate() {
        let [before, digits, after] = split(name);
        let length = digits.len();
        let key = format!("{before}\0{after}\0{length:02}{digits}");
        sorted.insert(key, vec![at]);
    }
    let parts: Vec<_> = sorted.values().map(|at| split(&names[at[0]])).collect();
    let shares_brackets =
        |a: &[&str; 3], b: &[&str; 3]| (a[0], a[2]) == (b[0], b[2]) && !a[1].is_empty();
    let mut list = String::new();
    for group in parts.chunk_by(shares_brackets) {
        if !list.is_empty() {
            list.push(',');
        }
        if let [only] = group {
            list.push_str(&only.concat());
            continue;
        }
        let [before, _, after] = group[0];
        list.push_str(before);
        let mut separator = '[';
        for run in group.chunk_by(|a, b| is_next(a[1], b[1])) {
            // Writing to a `String` cannot fail.
            let _ = write!(list, "{separator}{}", run[0][1]);
            if let [_, .., last] = run {
                let _ = write!(list, "-{}", last[1]);
            }
            separator = ',';
        }
        let _ = write!(list, "]{after}");
    }
    list
}

/// The text before a name's last number, that number, and the rest. A domain is never split.
fn split(name: &str) -> [&str; 3] {
    /// Any number of this many digits fits in 64 bits.
    const MAX_DIGITS: usize = 18;

    let host = ibwatch_client::Name::without_domain(name);
    let end = host.trim_end_matches(|c: char| !c.is_ascii_digit()).len();
    let start = host[..end].trim_end_matches(|c: char| c.is_ascii_digit());
    match end - start.len() {
        1..=MAX_DIGITS => [start, &name[start.len()..end], &name[end..]],
        _ => [name, "", ""],
    }
}

fn is_next(digits: &str, next: &str) -> bool {
    let width = digits.len();
    let number = digits.parse::<u64>();
    number.is_ok_and(|number| format!("{:0width$}", number + 1) == next)
}

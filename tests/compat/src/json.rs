//! Lines of JSON, and whether today's still hold all that a release's did.

use serde_json::Value;

/// Fields whose values differ between runs, or are prose. They must keep only their types.
const VOLATILE: &[&str] = &[
    "after",
    "blind_seconds",
    "detail",
    "journal",
    "journal_seq",
    "message",
    "reason",
    "remedy",
    "seq",
    "state_at",
    "summary",
    "time",
    "trouble",
    "version",
    "watcher",
];

/// Parses one value from each line.
#[track_caller]
pub fn lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    text.lines().map(parse).collect()
}

/// Writes one value to each line.
pub fn to_lines(values: &[Value]) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

/// The items of an array. Any other value has none.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The text of a string.
#[track_caller]
pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("no string: {value}"))
}

/// Whether `today` has every field of `released`, with the same value.
fn extends(today: &Value, released: &Value) -> bool {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => released.iter().all(|(name, old)| {
            today.get(name).is_some_and(|new| {
                if VOLATILE.contains(&name.as_str()) {
                    std::mem::discriminant(new) == std::mem::discriminant(old)
                } else {
                    extends(new, old)
                }
            })
        }),
        (Value::Array(today), Value::Array(released)) => {
            today.len() == released.len()
                && today
                    .iter()
                    .zip(released)
                    .all(|(new, old)| extends(new, old))
        }
        _ => today == released,
    }
}

/// How today's lines break a program that was written against the released ones.
///
/// Each released line needs a line of its own that extends it. Today's may have more lines, but
/// no more changes of a port, and those must come in the same order for each port.
pub fn breaks(released: &[Value], today: &[Value]) -> Vec<String> {
    let mut unmatched: Vec<_> = today.iter().collect();
    let mut breaks = Vec::new();
    for old in released {
        match unmatched.iter().position(|new| extends(new, old)) {
            Some(index) => drop(unmatched.remove(index)),
            None => breaks.push(format!("missing or changed: {old}")),
        }
    }
    let [old, new] = [released, today].map(port_changes);
    if old != new {
        breaks.push(format!("the ports' changes were {old:?}, and are {new:?}"));
    }
    breaks
}

fn port_changes(lines: &[Value]) -> Vec<(&str, &str)> {
    let mut changes: Vec<_> = lines
        .iter()
        .filter_map(|line| Some((line["guid"].as_str()?, line["event"].as_str()?)))
        .filter(|(_, event)| ["port_down", "port_up", "port_unknown"].contains(event))
        .collect();
    changes.sort_by_key(|(guid, _)| *guid);
    changes
}

/// Panics if there are any [`breaks`].
#[track_caller]
pub fn assert_compatible(what: &str, released: &[Value], today: &[Value]) {
    let breaks = breaks(released, today).join("\n");
    assert!(
        breaks.is_empty(),
        "{what}:\n{breaks}\n--- today\n{}",
        to_lines(today)
    );
}

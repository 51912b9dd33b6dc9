//! Reads fields of JSON lines.

use ibwatch_lab::Value;

/// The text of a JSON string.
#[track_caller]
pub fn text(value: &Value) -> &str {
    match value.as_str() {
        Some(text) => text,
        None => panic!("{value} is not a string"),
    }
}

/// The text of one field, from each line that has it.
pub fn column(lines: &[Value], field: &str) -> Vec<String> {
    let values = lines.iter().filter_map(|line| line.get(field));
    values.map(|value| text(value).into()).collect()
}

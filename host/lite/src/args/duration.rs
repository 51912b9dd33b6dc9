//! Lengths of time, as people write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// Longer than anyone waits, and short enough to add to any clock.
const MAX_DURATION: Duration = Duration::from_secs(3650 * 24 * 3600);

/// Seconds, or numbers with units: `90`, `1.5s`, `250ms`, `1h30m`, `2d`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    if text
        .strip_suffix('M')
        .is_some_and(|number| number.trim().parse::<f64>().is_ok())
    {
        return Err("M could mean months; write minutes as m, and longer times in d");
    }
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text
            .to_ascii_lowercase()
            .parse()
            .ok()
            .and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
            .and_then(|span| span.try_into().ok()),
    };
    parsed
        .filter(|span| *span <= MAX_DURATION)
        .ok_or("a duration is written like 30s, 250ms, 5m or 1h30m, and is at most 3650d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_with_or_without_units() {
        for (text, millis) in [
            ("90", 90_000),
            ("0.25", 250),
            ("1.5s", 1500),
            ("250ms", 250),
            ("1H30m", 5_400_000),
            ("2d", 172_800_000),
            ("5 min", 300_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "-1s", "soon", "nan", "inf", "1e18", "3651d", "3M"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}

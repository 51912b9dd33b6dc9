//! The ways in which people write a point in time.

use ibwatch_lite::args::duration;
use jiff::civil::{Date, DateTime, Time};
use jiff::{Timestamp, ZonedDateTime};

/// A time without an offset is in the zone of `now`. A time of day is the last such time, or the
/// next if the last was earlier than `not_before`.
pub(crate) fn parse_time(
    text: &str,
    now: &ZonedDateTime,
    not_before: Option<Timestamp>,
) -> Option<Timestamp> {
    let text = text.trim();
    let local = |time: DateTime| now.time_zone().to_timestamp(time).ok();
    let lower = text.to_ascii_lowercase();
    let (word, rest) = lower.split_once(' ').unwrap_or((&lower, ""));
    let on = |day: Date| match rest.trim() {
        "" => local(day.into()),
        clock => local(day.to_datetime(time_of_day(clock)?)),
    };
    match word {
        "now" if rest.is_empty() => return Some(now.timestamp()),
        "today" => return on(now.date()),
        "yesterday" => return on(now.date().yesterday().ok()?),
        // A bare number is ambiguous: seconds, a year, or a time of day.
        _ if lower.parse::<f64>().is_ok() => return None,
        _ => {}
    }
    if let Some(seconds) = text.strip_prefix('@') {
        return Timestamp::from_second(seconds.parse().ok()?).ok();
    }
    if let Some(clock) = time_of_day(text) {
        let today = local(now.date().to_datetime(clock))?;
        let yesterday = local(now.date().yesterday().ok()?.to_datetime(clock))?;
        let tomorrow = local(now.date().tomorrow().ok()?.to_datetime(clock))?;
        let (last, next) = if today <= now.timestamp() {
            (today, tomorrow)
        } else {
            (yesterday, today)
        };
        return Some(if not_before > Some(last) { next } else { last });
    }
    if let Ok(span) = duration(lower.trim_start_matches('-').trim_end_matches("ago").trim()) {
        return Some(
            now.timestamp()
                .checked_sub(span)
                .unwrap_or(Timestamp::UNIX_EPOCH),
        );
    }
    let on_date = || on(word.parse().ok()?);
    text.parse()
        .ok()
        .or_else(|| local(text.parse().ok()?))
        .or_else(on_date)
}

/// `22:00`, `6:30` or `22:00:15`.
fn time_of_day(text: &str) -> Option<Time> {
    let (hour, rest) = text.split_once(':')?;
    let is_plain = |c: char| c.is_ascii_digit() || matches!(c, ':' | '.');
    text.chars()
        .all(is_plain)
        .then(|| format!("{hour:0>2}:{rest}").parse().ok())?
}

//! Reads one line of a client as a request.

use ibwatch_client::Target;
use ibwatch_client::socket::{MAX_TARGETS, Refusal, Request, VERSION};

use super::output::Refused;
use crate::history::protocol;

pub(super) enum AnyRequest {
    History(protocol::Request),
    Other(Request),
}

pub(super) fn parse(line: &[u8]) -> Result<AnyRequest, Refused> {
    let value: serde_json::Value = serde_json::from_slice(line).map_err(|error| {
        (
            Refusal::Malformed,
            format!("a request is one line of JSON: {error}"),
        )
    })?;
    if value["v"] != VERSION {
        let message = format!("this daemon takes requests with \"v\":{VERSION}");
        return Err((Refusal::Version, message));
    }
    match value["request"] == protocol::NAME {
        true => serde_json::from_value(value).map(AnyRequest::History),
        false => serde_json::from_value(value).map(AnyRequest::Other),
    }
    .map_err(bad_request)
}

pub(super) fn check_count(targets: usize) -> Result<(), Refused> {
    if targets > MAX_TARGETS {
        let message = format!("a request has at most {MAX_TARGETS} targets");
        return Err((Refusal::TooLarge, message));
    }
    Ok(())
}

pub(super) fn parse_targets(texts: &[String]) -> Result<Vec<Target>, Refused> {
    check_count(texts.len())?;
    texts
        .iter()
        .map(|text| text.parse().map_err(bad_request))
        .collect()
}

pub(super) fn bad_request(error: impl ToString) -> Refused {
    (Refusal::BadRequest, error.to_string())
}

/// For the fuzzer: reads `line` as a connection does, and gives its targets unless it is refused.
pub fn targets_of_request(line: &[u8]) -> Option<Vec<Target>> {
    match parse(line).ok()? {
        AnyRequest::Other(
            Request::Reachable { targets, .. }
            | Request::Forget { targets }
            | Request::Status { targets, .. }
            | Request::Mute { targets, .. }
            | Request::Unmute { targets, .. },
        ) => parse_targets(&targets).ok(),
        _ => Some(Vec::new()),
    }
}

//! Creates a subnet's stream, and finds fault with one that exists.

use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::CreateStreamErrorKind;
use async_nats::jetstream::stream::{Config, Stream};
use ibwatch_client::{Diagnostic, DiagnosticKind};

use crate::connection::Connection;
use crate::{Error, Subnet};

/// The limits of a stream that we create. One that exists is left as its operator wants it.
const MAX_AGE: Duration = Duration::from_secs(24 * 3600);
const MAX_BYTES: i64 = 256 << 20;
/// Two for each port of the largest subnet.
const MAX_CONSUMERS: i32 = 100_000;
/// Two for each of 2,000 readers that start at once.
const ENOUGH_CONSUMERS: i32 = 4_000;
/// From version 2.15, the server's limit for a stream that states none.
const DEFAULT_CONSUMERS: i32 = 1_000;

/// The subnet's stream, which is created unless it exists.
pub(super) async fn get_or_create(
    connection: &Connection,
    subnet: &Subnet,
) -> Result<Stream, Error> {
    let create = |max_consumers| {
        connection.jetstream.get_or_create_stream(Config {
            name: subnet.stream(),
            subjects: vec![subnet.everything()],
            max_age: MAX_AGE,
            max_bytes: MAX_BYTES,
            max_consumers,
            ..Config::default()
        })
    };
    let is_over_limit = |kind| {
        matches!(kind, CreateStreamErrorKind::JetStream(cause)
            if cause.error_code() == ErrorCode::MAXIMUM_CONSUMERS_LIMIT)
    };
    let stream = async {
        match create(MAX_CONSUMERS).await {
            // The account has a lower limit, which then applies.
            Err(error) if is_over_limit(error.kind()) => create(-1).await,
            outcome => outcome,
        }
    };
    connection
        .request("create the subnet's stream", stream)
        .await
}

/// What in the stream's configuration would fail a cluster's readers.
pub(super) fn warnings(
    config: &Config,
    servers: usize,
    has_default_limit: bool,
) -> Vec<Diagnostic> {
    let name = &config.name;
    let too_few_consumers = match config.max_consumers {
        limit @ 1..ENOUGH_CONSUMERS => Some(format!("allows only {limit} consumers")),
        ..=0 if has_default_limit => Some(format!(
            "sets no max_consumers, so by default this server allows only {DEFAULT_CONSUMERS} consumers"
        )),
        _ => None,
    };
    let consumers = too_few_consumers.map(|fault| {
        Diagnostic::new(
            DiagnosticKind::Nats,
            format!("the stream {name} {fault}, and each reader needs one"),
            format!(
                "set its max_consumers to {MAX_CONSUMERS}; if the server cannot change that, \
                 create the stream anew"
            ),
        )
    });
    let replicas = (servers >= 3 && config.num_replicas < 3).then(|| {
        Diagnostic::new(
            DiagnosticKind::Nats,
            format!("the stream {name} has fewer than 3 replicas, so it fails with one server"),
            "set its num_replicas to 3",
        )
    });
    consumers.into_iter().chain(replicas).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_low_limit_or_too_few_replicas_get_a_warning() {
        for (max_consumers, num_replicas, servers, has_default_limit, expected) in [
            (MAX_CONSUMERS, 1, 1, true, None),
            (ENOUGH_CONSUMERS, 3, 3, true, None),
            (-1, 1, 1, false, None),
            (-1, 1, 1, true, Some("only 1000 consumers")),
            (3_999, 1, 1, false, Some("only 3999 consumers")),
            (MAX_CONSUMERS, 2, 3, false, Some("fewer than 3 replicas")),
        ] {
            let config = Config {
                max_consumers,
                num_replicas,
                ..Config::default()
            };
            match (&warnings(&config, servers, has_default_limit)[..], expected) {
                ([], None) => {}
                ([warning], Some(words)) if warning.message.as_str().contains(words) => {}
                other => panic!("{other:?}"),
            }
        }
    }
}

//! Overlapping attempts, for when some of a NATS cluster's servers may never answer.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use crate::Error;

/// How long the first attempt runs alone. Each later one gets that much more than the one before.
const HEAD_START: Duration = Duration::from_millis(250);

/// The result of the first attempt to succeed, of which there must be at least one.
///
/// The next one starts when another fails, or is slow. A slow one goes on, since its server may
/// only be busy.
pub(crate) async fn first_success<T>(
    attempts: impl Iterator<Item = impl Future<Output = Result<T, Error>>>,
) -> Result<T, Error> {
    let (mut waiting, mut running) = (attempts.peekable(), FuturesUnordered::new());
    let (mut errors, mut head_start) = (Vec::new(), Duration::ZERO);
    while waiting.peek().is_some() || !running.is_empty() {
        running.extend(waiting.next());
        head_start += HEAD_START;
        tokio::select! {
            biased;
            Some(outcome) = running.next() => match outcome {
                Ok(value) => return Ok(value),
                Err(error) => errors.push(error),
            },
            () = sleep(head_start) => {}
        }
    }
    // A refusal says more than another server's silence. The choice must not depend on the order
    // of the attempts, or the same trouble would be logged again and again.
    let rank = |error: &Error| (error.waiting_can_help(), error.to_string());
    Err(errors.into_iter().min_by_key(rank).expect("one has failed"))
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;
    use crate::connection::Executor;

    /// `None` stands for a server that never answers.
    fn run(outcomes: Vec<Option<Result<u8, Error>>>) -> Result<u8, Error> {
        let attempts = outcomes.into_iter().map(|outcome| async {
            match outcome {
                Some(outcome) => outcome,
                None => pending().await,
            }
        });
        Executor::new()?.block_on(first_success(attempts))
    }

    fn unreachable(server: &str) -> Option<Result<u8, Error>> {
        let (server, cause) = (server.into(), "no route".into());
        Some(Err(Error::Unreachable { server, cause }))
    }

    #[test]
    fn neither_silence_nor_failure_holds_up_a_later_attempt() {
        assert_eq!(run(vec![None, unreachable("a"), Some(Ok(3))]).unwrap(), 3);
    }

    #[test]
    fn the_error_is_a_refusal_if_there_is_one_and_the_same_in_any_order() {
        let message = |outcomes| run(outcomes).unwrap_err().to_string();
        assert_eq!(
            message(vec![unreachable("a"), unreachable("b")]),
            message(vec![unreachable("b"), unreachable("a")])
        );
        let (server, cause) = ("b".into(), "no such user".into());
        let refusal = Some(Err(Error::Refused { server, cause }));
        assert!(message(vec![unreachable("a"), refusal]).contains("no such user"));
    }
}

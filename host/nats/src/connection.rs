//! One connection to NATS. When it breaks, its user makes another and finds its place again.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use async_nats::{
    ConnectError, ConnectErrorKind, Event, ServerAddr, ServerError, jetstream, rustls,
};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::access::shown;
use crate::error::escaped;
use crate::{Access, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long JetStream may take over one request.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Connection {
    pub(crate) client: async_nats::Client,
    pub(crate) jetstream: jetstream::Context,
    server: String,
    /// The first thing to go wrong.
    fault: watch::Receiver<Option<Event>>,
}

impl Connection {
    /// Connects to the first server that answers.
    pub(crate) async fn open(access: &Access) -> Result<Self, Error> {
        let mut errors = Vec::new();
        for server in access.servers.iter() {
            match Self::open_at(access, server).await {
                Ok(connection) => return Ok(connection),
                Err(error) => errors.push(error),
            }
        }
        // Report a refusal rather than another server's silence.
        let reason = errors.into_iter().min_by_key(Error::waiting_can_help);
        Err(reason.expect("there is at least one server"))
    }

    async fn open_at(access: &Access, address: &ServerAddr) -> Result<Self, Error> {
        let (report, fault) = watch::channel(None);
        let options = (access.options(address)?)
            .name("ibwatch")
            .connection_timeout(CONNECT_TIMEOUT)
            // The library cannot be told not to reconnect at all.
            .max_reconnects(1)
            .ignore_discovered_servers()
            .event_callback(move |event| {
                if !matches!(event, Event::Connected | Event::LameDuckMode) {
                    report.send_modify(|fault| _ = fault.get_or_insert(event));
                }
                async {}
            });
        let server = shown(address);
        match options.connect(address.clone()).await {
            Err(error) => Err(explain(server, &error)),
            Ok(client) => Ok(Self {
                jetstream: jetstream::ContextBuilder::new()
                    .timeout(REQUEST_TIMEOUT)
                    .build(client.clone()),
                client,
                server,
                fault,
            }),
        }
    }

    /// Runs `work`, unless the connection breaks or the server objects first.
    pub(crate) async fn run<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let (mut fault, server) = (self.fault.clone(), self.server.clone());
        tokio::select! {
            biased;
            fault = fault.wait_for(Option::is_some) => Err(match fault.as_deref() {
                Ok(Some(Event::ServerError(error))) if is_refusal(error) => {
                    Error::Refused { server, cause: escaped(error) }
                }
                _ => Error::Unreachable { server, cause: "the connection has ended".into() },
            }),
            outcome = work => outcome,
        }
    }
}

fn is_refusal(error: &ServerError) -> bool {
    let message = error.to_string().to_lowercase();
    message.contains("violation") || message.contains("authentication")
}

fn explain(server: String, error: &ConnectError) -> Error {
    let source = error.source();
    let inner = source.and_then(|source| source.downcast_ref::<io::Error>()?.get_ref());
    let is_tls = inner.is_some_and(|inner| inner.is::<rustls::Error>());
    let cause = source.map_or_else(|| escaped(error), escaped);
    match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            let cause = escaped(error.kind());
            Error::Refused { server, cause }
        }
        kind if is_tls || kind == ConnectErrorKind::Tls => Error::Tls { server, cause },
        _ => Error::Unreachable { server, cause },
    }
}

/// A runtime on the calling thread. Unlike tokio's own, it does not wait for a hung name
/// lookup when it is dropped.
pub(crate) struct Executor(Option<Runtime>);

impl Executor {
    pub(crate) fn new() -> Result<Self, Error> {
        let runtime = Builder::new_current_thread().enable_all().build();
        Ok(Self(Some(runtime.map_err(Error::system)?)))
    }

    pub(crate) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let runtime = self.0.as_ref().expect("only `drop` takes it");
        runtime.block_on(work)
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// The pause before the next connection: a quarter to three quarters of a second, at random, so
/// that a restarted server is not met by every reader at once.
pub(crate) fn pause() -> Duration {
    use std::hash::{BuildHasher, RandomState};
    Duration::from_millis(250 + RandomState::new().hash_one(()) % 500)
}

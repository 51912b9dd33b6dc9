//! One connection to NATS. When it breaks, its user makes another and finds its place again.

use std::error::Error as _;
use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::time::Duration;

use async_nats::{
    ConnectError, ConnectErrorKind, Event, ServerAddr, ServerError, jetstream, rustls,
};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::access::shown;
use crate::attempts::first_success;
use crate::error::escaped;
use crate::{Access, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long JetStream may take over one request.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The same in a NATS cluster, where a request to a lost server gets no answer and another server
/// may do better. A watcher must be back before its readers take it for dead.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(2);
/// How often to ping an idle server if there are others. The third ping without an answer ends the
/// connection.
const CLUSTER_PING_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Connection {
    pub(crate) client: async_nats::Client,
    pub(crate) jetstream: jetstream::Context,
    /// Whether the server is one of a NATS cluster.
    pub(crate) is_clustered: bool,
    server: String,
    /// The first thing to go wrong.
    fault: watch::Receiver<Option<Event>>,
}

impl Connection {
    /// Connects to any server that answers. The choice is random, so clients spread over them.
    pub(crate) async fn open(access: &Access) -> Result<Self, Error> {
        let (mut servers, random) = (Vec::from_iter(access.servers.iter()), RandomState::new());
        servers.sort_by_cached_key(|server| random.hash_one(shown(server)));
        first_success(servers.iter().map(|server| Self::open_at(access, server))).await
    }

    async fn open_at(access: &Access, address: &ServerAddr) -> Result<Self, Error> {
        let (report, fault) = watch::channel(None);
        let mut options = access.options(address)?;
        if access.servers.count() > 1 {
            options = options.ping_interval(CLUSTER_PING_EVERY);
        }
        let options = options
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
                is_clustered: client.server_info().cluster.is_some(),
                client,
                server,
                fault,
            }),
        }
    }

    /// Waits for JetStream's answer to one request. `doing` is for the error.
    pub(crate) async fn request<T>(
        &self,
        doing: &'static str,
        answer: impl Future<Output = Result<T, impl Display>>,
    ) -> Result<T, Error> {
        match tokio::time::timeout(self.timeout(), answer).await {
            Ok(answer) => answer.map_err(Error::jetstream(doing)),
            Err(_) => Err(Error::jetstream(doing)("timed out")),
        }
    }

    /// How long to wait for an answer.
    pub(crate) fn timeout(&self) -> Duration {
        match self.is_clustered {
            true => CLUSTER_TIMEOUT,
            false => REQUEST_TIMEOUT,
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

/// The least time from one of a watcher's connections to its next: a quarter to three quarters of
/// a second, at random.
pub(crate) fn pause() -> Duration {
    Duration::from_millis(250 + RandomState::new().hash_one(()) % 500)
}

//! Three servers as one NATS cluster, with a replicated stream.

use std::net::TcpListener;

use ibwatch_lab::{Value, eventually};
use serde_json::json;

use super::{Client, Server};

const STREAM: &str = "ibwatch-lab";

/// Three servers that each hold a replica of the stream of the subnet `lab`.
#[derive(Debug)]
pub struct Cluster {
    /// The servers. Each is named after its index.
    pub servers: [Server; 3],
}

impl Cluster {
    /// Starts the servers, and creates the stream as the manual says.
    pub fn start() -> Self {
        // Each server must know the others' ports beforehand.
        let host = crate::own_loopback();
        let listeners = [(); 3].map(|()| TcpListener::bind((host, 0)).expect("no port is free"));
        let addresses = listeners.map(|listener| listener.local_addr().expect("it is bound"));
        let routes = addresses.map(|address| format!("nats://{address}"));
        let servers = std::array::from_fn(|index| {
            let listen = addresses[index];
            let configuration = format!(
                "server_name: \"{index}\"\n\
                 cluster {{ name: lab, listen: \"{listen}\", routes: {routes:?} }}"
            );
            Server::start_at(host, &configuration)
        });
        let cluster = Self { servers };
        let stream = json!({"name": STREAM, "subjects": ["ibwatch.v1.lab.>"], "num_replicas": 3,
            "max_consumers": 100_000, "max_bytes": 256 << 20});
        eventually("the stream is created", || {
            let answer = cluster.ask("CREATE", &stream.to_string());
            answer.is_some_and(|answer| answer["error"].is_null())
        });
        cluster.leader();
        cluster
    }

    /// The URLs of all three.
    pub fn url(&self) -> String {
        self.servers.each_ref().map(Server::url).join(",")
    }

    /// Waits until every replica is up to date, and gives the index of the stream's leader.
    #[track_caller]
    pub fn leader(&self) -> usize {
        let mut leader = None;
        eventually("every replica of the stream is up to date", || {
            leader = self.leader_if_whole();
            leader.is_some()
        });
        leader.expect("it was found")
    }

    /// The index of the stream's leader, if every replica is up to date.
    pub fn leader_if_whole(&self) -> Option<usize> {
        let cluster = &self.ask("INFO", "")?["cluster"];
        let is_current = |replica: &&Value| {
            let silent_ns = replica["active"].as_u64().unwrap_or(0);
            replica["current"] == true && (1..1_500_000_000).contains(&silent_ns)
        };
        let current = cluster["replicas"].as_array()?.iter().filter(is_current);
        (current.count() == 2).then(|| cluster["leader"].as_str()?.parse().ok())?
    }

    /// A cluster that has no leader may give no answer.
    fn ask(&self, verb: &str, body: &str) -> Option<Value> {
        let subject = format!("$JS.API.STREAM.{verb}.{STREAM}");
        Client::connect(&self.servers[0]).try_request(&subject, body.as_bytes())
    }
}

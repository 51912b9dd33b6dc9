//! The metrics, in Prometheus's text format.

mod fabric;
mod http;
mod listener;
mod mutes;
mod page;
mod problems;
mod series;
mod silence;

pub(crate) use http::Endpoint;

//! The metrics, in Prometheus's text format.

mod fabric;
mod http;
mod listener;
mod page;
mod series;

pub(crate) use http::Endpoint;

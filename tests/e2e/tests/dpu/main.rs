//! The DPU agent on real OpenSM, and the host's reader on agents that tests script.

mod daemon;
mod managers;
mod missing;
mod opensm;
mod prefix;
mod proxy;
mod questions;
mod reader;
mod scripted;
mod serving;

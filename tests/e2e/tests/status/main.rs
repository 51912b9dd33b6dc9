//! `status`, `links` and the findings behind them, against the real OpenSM and Debian's tools.
//!
//! The fabric is a generated one with eight rails. `agreement` takes the `ibnetdiscover` dump that
//! `IBWATCH_TOPOLOGY` names instead.

mod agreement;
mod faults;
mod local;
mod site;
mod sources;

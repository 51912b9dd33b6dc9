//! Incidents, flaps and the Slurm hook, against the real OpenSM.
//!
//! The fabric is a generated one with eight rails, or the `ibnetdiscover` dump that
//! `IBWATCH_TOPOLOGY` names.

mod alerts;
mod causes;
mod flaps;
mod metrics;
mod replacement;
mod site;
mod slurm;

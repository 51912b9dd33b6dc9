//! `ibwatch slurm` and `slurm-hook`, between the real OpenSM and a real Slurm.

mod controller;
mod health;
mod hook;
mod jobs;
mod nodes;
mod site;

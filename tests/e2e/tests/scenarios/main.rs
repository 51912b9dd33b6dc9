//! The unmodified `ibwatch` executable, on the real OpenSM or the verbs stand-in.

mod devices;
mod doctor;
mod doctor_report;
mod early_warning;
mod events;
mod false_alarms;
mod forking;
mod gaps;
mod leaving;
mod local_ports;
mod lost_reports;
mod managers;
mod omni_path;
mod partitions;
mod questions;
mod slow_reader;
mod support;
mod system_files;
mod targets;
mod trouble;
mod trust_model;

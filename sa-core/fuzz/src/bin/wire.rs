//! The libFuzzer program for [`wire`].

#![no_main]

use sa_core_fuzz::{wire, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(wire::seeds), |input: &[u8]| wire::run(input));

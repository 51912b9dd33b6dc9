//! The libFuzzer program for [`wire`].

#![no_main]

use sa_core_fuzz::{sow, wire};

libfuzzer_sys::fuzz_target!(init: sow(wire::seeds), |input: &[u8]| wire::run(input));

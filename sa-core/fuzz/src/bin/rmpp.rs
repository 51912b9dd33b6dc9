//! The libFuzzer program for [`rmpp`].

#![no_main]

use sa_core_fuzz::{rmpp, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(rmpp::seeds), |input: &[u8]| rmpp::run(input));

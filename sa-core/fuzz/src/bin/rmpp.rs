//! The libFuzzer program for [`rmpp`].

#![no_main]

use sa_core_fuzz::{rmpp, sow};

libfuzzer_sys::fuzz_target!(init: sow(rmpp::seeds), |input: &[u8]| rmpp::run(input));

//! The libFuzzer program for [`frames`].

#![no_main]

use sa_core_fuzz::{frames, sow};

libfuzzer_sys::fuzz_target!(init: sow(frames::seeds), |input: &[u8]| frames::run(input));

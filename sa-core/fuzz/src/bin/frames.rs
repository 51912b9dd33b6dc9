//! The libFuzzer program for [`frames`].

#![no_main]

use sa_core_fuzz::{frames, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(frames::seeds), |input: &[u8]| frames::run(input));

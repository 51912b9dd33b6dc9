//! The libFuzzer program for [`client`].

#![no_main]

use sa_core_fuzz::{client, sow};

libfuzzer_sys::fuzz_target!(init: sow(client::seeds), |input: &[u8]| client::run(input));

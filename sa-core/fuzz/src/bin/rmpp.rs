//! The libFuzzer program for [`sa_core_fuzz::rmpp`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sa_core_fuzz::rmpp::run(input));

//! The libFuzzer program for [`sa_core_fuzz::wire`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sa_core_fuzz::wire::run(input));

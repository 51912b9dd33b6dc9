//! The libFuzzer program for what users type and write. `FUZZER` names the parser.

#![no_main]

mod fuzzers;

// The commands' parsers are compiled from their own files. Depending on their packages would also
// build bindgen and clap, and one of them has no library.
extern crate self as ibwatch_lite;
#[path = "../../../host/lite/src/args/duration.rs"]
mod args;
#[allow(dead_code, reason = "the commands use the rest")]
#[path = "../../../host/lite/src/failure.rs"]
mod failure;
#[allow(dead_code, unused_imports, reason = "the commands use the rest")]
#[path = "../../../host/lite/src/files/mod.rs"]
mod files;
#[path = "../../../host/cli/src/time.rs"]
mod time;

use std::env;
use std::sync::LazyLock;

use fuzzers::Fuzzer;

static CHOSEN: LazyLock<&Fuzzer> = LazyLock::new(|| {
    let name = env::var("FUZZER").unwrap_or_default();
    let chosen = fuzzers::ALL.iter().find(|fuzzer| fuzzer.name == name);
    chosen.expect("set FUZZER to the name of a fuzzer")
});

fn seeds() -> Vec<Vec<u8>> {
    CHOSEN
        .seeds
        .iter()
        .map(|seed| seed.as_bytes().into())
        .collect()
}

libfuzzer_sys::fuzz_target!(init: sa_core_fuzz::write_seeds(seeds), |input: &[u8]| (CHOSEN.run)(input));

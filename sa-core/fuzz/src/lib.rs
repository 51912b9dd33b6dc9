//! The fuzzers of sa-core and of the DPU stream. Each module has a `run`, which panics if its
//! input shows a bug, and the `seeds` to start from.

pub mod client;
pub mod frames;
pub mod rmpp;
pub mod wire;

use std::path::Path;
use std::{env, fs};

use sa_core::wire::Dialect;

const DIALECTS: [Dialect; 2] = [Dialect::InfiniBand, Dialect::OmniPath];

/// Writes a fuzzer's first inputs into the folder that `FUZZ_CORPUS` names, if it names one.
pub fn write_seeds(seeds: fn() -> Vec<Vec<u8>>) {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else {
        return;
    };
    for (nth, seed) in seeds().iter().enumerate() {
        let file = Path::new(&corpus).join(format!("seed-{nth}"));
        fs::write(&file, seed)
            .unwrap_or_else(|why| panic!("cannot write {}: {why}", file.display()));
    }
}

/// A fuzzer's input, read as a series of choices. Past its end every choice is zero.
struct Choices<'a>(&'a [u8]);

impl Choices<'_> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn flag(&mut self) -> bool {
        self.byte() & 1 != 0
    }

    fn one_of<T: Clone>(&mut self, options: &[T]) -> T {
        options[usize::from(self.byte()) % options.len()].clone()
    }

    /// Cuts a datagram short, or changes up to four of its first 256 bytes.
    fn damage(&mut self, mad: &mut Vec<u8>) {
        match self.byte() % 5 {
            0 => mad.truncate(self.byte().into()),
            count => (0..count).for_each(|_| {
                let (at, value) = (usize::from(self.byte()), self.byte());
                if let Some(byte) = mad.get_mut(at) {
                    *byte = value;
                }
            }),
        }
    }
}

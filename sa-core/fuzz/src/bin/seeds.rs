//! Writes each fuzzer's first inputs into its folder under the one given.

use std::path::PathBuf;
use std::{env, fs, io};

use sa_core_fuzz::{client, rmpp, wire};

fn main() -> io::Result<()> {
    let corpus = env::args_os().nth(1).map(PathBuf::from);
    let corpus = corpus.ok_or_else(|| io::Error::other("usage: seeds FOLDER"))?;
    for (fuzzer, seeds) in [
        ("wire", wire::seeds()),
        ("rmpp", rmpp::seeds()),
        ("client", client::seeds()),
    ] {
        let folder = corpus.join(fuzzer);
        fs::create_dir_all(&folder)?;
        for (nth, seed) in seeds.iter().enumerate() {
            fs::write(folder.join(format!("seed-{nth}")), seed)?;
        }
    }
    Ok(())
}

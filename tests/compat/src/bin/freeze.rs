//! Records a new release's API, commands and transcripts: `cargo xtask compat freeze VERSION`.

use std::{env, fs};

use ibwatch_compat::commands::{self, Shell};
use ibwatch_compat::release::{self, RELEASES};
use ibwatch_compat::{api, json, session};

fn main() {
    let version = env::args().nth(1).expect("usage: freeze VERSION");
    let release = RELEASES.iter().find(|release| release.version == version);
    let release = release.expect("add the release to the table in tests/compat/src/release.rs");
    assert!(
        release.digest.is_empty(),
        "release {version} is frozen already"
    );

    let folder = release.frozen();
    fs::create_dir_all(&folder).unwrap();
    let write = |name: &str, text: String| fs::write(folder.join(name), text).unwrap();

    let docs = release.rustdoc_json();
    let read = |name| fs::read(docs.join(format!("{name}.json"))).unwrap();
    let crates = api::CRATES.map(|name| serde_json::from_slice(&read(name)).unwrap());
    write("api.rs", api::program(&crates));

    let (shell, executables) = (Shell::new(release), release.executables());
    let records = commands::LINES
        .lines()
        .map(|line| shell.record(executables, line));
    write(
        "commands.jsonl",
        json::to_lines(&records.collect::<Vec<_>>()),
    );

    for (protocol, session) in session::PROTOCOLS {
        let transcript = session(executables, executables);
        write(
            &format!("{protocol}-wire.jsonl"),
            json::to_lines(&transcript.wire),
        );
        write(
            &format!("{protocol}-reader.jsonl"),
            json::to_lines(&transcript.reader),
        );
    }
    println!("Put this digest in the table: {}", release::digest(&folder));
}

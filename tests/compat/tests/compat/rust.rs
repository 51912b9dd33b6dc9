//! Released Rust programs, compiled against today's crates.

use std::path::PathBuf;
use std::process::Command;

use ibwatch_compat::build::TODAY;
use ibwatch_compat::release::{RELEASES, Release};
use ibwatch_compat::run;

#[test]
fn every_public_item_is_still_there_with_its_type() {
    for release in &RELEASES {
        run(TODAY
            .rustc(&release.frozen().join("api.rs"))
            .args(["--crate-type=lib", "--emit=metadata", "--out-dir"])
            .arg(release.scratch()));
    }
}

/// Compiles a file of a released package.
fn compile(release: &Release, package: &str, file: &str, flags: &[&str]) -> PathBuf {
    let folder = release.source().join(package);
    let program = release
        .scratch()
        .join(format!("{package}/{file}").replace(['/', '.'], "-"));
    run(TODAY
        .rustc(&folder.join(file))
        .env("CARGO_MANIFEST_DIR", folder)
        .args(flags)
        .arg("-o")
        .arg(&program));
    program
}

/// Released tests that expect a wrong result. Today's tests of the same names expect the right one.
const CORRECTED: [&str; 1] = [
    // It counts a switch's aggregation node as "1 port of no known host".
    "incidents::a_burst_gives_the_same_incidents_in_any_order_and_recovery_closes_them",
];

/// Released tests that require a list which may grow to be the released one. Today's tests of the
/// same names have the released entries, and the new ones.
const EXTENDED: [&str; 1] = ["every_kind_is_written_exactly_as_it_was_read"];

fn assert_released_tests_pass(package: &str, file: &str) {
    for release in &RELEASES {
        let program = compile(release, package, file, &["--test"]);
        let report = run(Command::new(program)
            .args(
                CORRECTED
                    .iter()
                    .chain(&EXTENDED)
                    .flat_map(|test| ["--skip", test]),
            )
            .current_dir(release.source().join(package))
            .env("IBWATCH_SOCKET", ""));
        assert!(!report.contains("ok. 0 passed"), "{report}");
    }
}

#[test]
fn the_clients_released_tests_pass() {
    assert_released_tests_pass("host/client", "tests/watcher/main.rs");
}

#[test]
fn the_released_tests_of_the_events_json_pass() {
    assert_released_tests_pass("host/client", "tests/json.rs");
}

#[test]
fn the_released_tests_of_insight_pass() {
    assert_released_tests_pass("host/insight", "tests/insight/main.rs");
}

#[test]
fn the_released_tests_of_the_wire_layouts_pass() {
    assert_released_tests_pass("sa-core", "tests/wire/main.rs");
}

#[test]
fn the_released_tests_of_the_dpu_stream_pass() {
    assert_released_tests_pass("dpu-firmware", "tests/stream/main.rs");
}

#[test]
fn the_released_example_drops_its_dead_peer() {
    for release in &RELEASES {
        let example = compile(release, "host/client", "examples/drop_dead_peers.rs", &[]);
        crate::assert_drops_its_dead_peer(&example);
    }
}

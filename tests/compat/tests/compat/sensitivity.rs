//! The API check and the comparison of JSON can fail, and allow what is compatible.

use std::fs;
use std::process::Command;

use ibwatch_compat::{api, json, run, try_run};
use serde_json::json;

const RELEASED: &str = "
    #[derive(Clone)] pub struct Port { pub lid: u16 }
    impl Port { pub const fn new(lid: u16) -> Self { Self { lid } } }
    pub struct Handle(u8);
    pub enum State { Up, Down(u16) }
    #[non_exhaustive] pub enum Kind { Gap }
    pub trait Source { fn ask(&self) -> bool; }
    pub const MAX: usize = 1;";

#[test]
fn the_api_check_finds_breaks_and_allows_moves_aliases_and_growth() {
    let folder = tempfile::tempdir().unwrap();
    let tool = |name: &str, file: &str, text: &str| {
        fs::write(folder.path().join(file), text).unwrap();
        let mut command = Command::new(name);
        command
            .current_dir(&folder)
            .args([file, "--edition=2024", "--crate-type=lib"]);
        command
    };
    run(tool("rustdoc", "sample.rs", RELEASED)
        .env("RUSTC_BOOTSTRAP", "1")
        .args(["-Zunstable-options", "--output-format=json", "-o."]));
    let docs = fs::read_to_string(folder.path().join("sample.json")).unwrap();
    let program = api::program(&json::lines(&docs));
    let check = |from: &str, to: &str| {
        assert!(RELEASED.contains(from), "{from}");
        run(tool("rustc", "sample.rs", &RELEASED.replace(from, to)).arg("--emit=metadata"));
        try_run(
            tool("rustc", "api.rs", &program)
                .args(["--emit=metadata", "--extern=sample=libsample.rmeta"]),
        )
    };

    for (from, to) in [
        ("pub const MAX", "const MAX"),
        ("MAX: usize", "MAX: u32"),
        (
            "new(lid: u16) -> Self {",
            "new(lid: u8) -> Self { let lid = lid as u16;",
        ),
        ("pub const fn", "pub fn"),
        ("pub lid", "lid"),
        ("#[derive(Clone)]", ""),
        ("#[derive(Clone)]", "#[derive(Clone)] #[non_exhaustive]"),
        ("Handle(u8)", "Handle(*const u8)"),
        ("Down(u16)", "Down(u32)"),
        ("Up,", "Up, Unknown,"),
        ("-> bool;", "-> u8;"),
        ("-> bool;", "-> bool; fn more(&self);"),
        ("trait Source", "trait Source: Clone"),
    ] {
        assert!(check(from, to).is_err(), "`{from}` became `{to}` unnoticed");
    }
    for (from, to) in [
        (
            "pub struct Handle(u8);",
            "mod inner { pub struct Handle(u16); } pub use inner::Handle;",
        ),
        (
            "pub enum State",
            "#[deprecated] pub type State = PortState; pub enum PortState",
        ),
        ("{ Gap }", "{ Gap, Lost }"),
        ("-> bool;", "-> bool; fn more(&self) {}"),
        ("pub const MAX", "#[doc(hidden)] pub const MAX"),
    ] {
        check(from, to).unwrap_or_else(|error| panic!("`{to}` is compatible: {error}"));
    }
}

#[test]
fn json_may_gain_fields_and_lines_but_not_lose_or_change_them() {
    let death = json!({"event": "port_down", "guid": "0x1", "lid": 9, "seq": 1});
    let breaks =
        |today: &str| json::breaks(std::slice::from_ref(&death), &json::lines(today)).len();
    let same = death.to_string();

    assert_eq!(
        breaks(&same.replace("\"seq\":1", "\"seq\":2,\"alias\":true")),
        0
    );
    assert_eq!(breaks(&format!("{{\"event\":\"cable_state\"}}\n{same}")), 0);
    assert_eq!(breaks(&same.replace("lid", "base_lid")), 1);
    assert_eq!(breaks(&same.replace('9', "10")), 1);
    assert_eq!(breaks(&same.replace("\"seq\":1", "\"seq\":\"1\"")), 1);
    assert_eq!(breaks(&format!("{same}\n{same}")), 1);
}

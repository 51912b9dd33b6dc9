//! Released C programs with their header, linked against today's `libibwatch`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ibwatch_compat::build::TODAY;
use ibwatch_compat::release::{RELEASES, Release};
use ibwatch_compat::{run, try_run};
use ibwatch_lab::artifacts;

const INCLUDE: &str = "host/capi/include";

/// Compiles a program against a header's folder, and links it with today's library.
fn compile(source: &Path, include: &Path, folder: &Path) -> Result<PathBuf, String> {
    // The loader looks for the released soname, so a library with another is not found.
    let library = folder.join("libibwatch.so.1");
    fs::copy(TODAY.folder.join("libibwatch.so"), &library).unwrap();
    let program = folder.join("program");
    try_run(
        Command::new("cc")
            .args(["-Werror", "-pthread", "-I"])
            .args([include, source, &library, "-o".as_ref(), &program])
            .arg(format!(
                "-Wl,--disable-new-dtags,-rpath,{}",
                folder.display()
            )),
    )?;
    Ok(program)
}

/// Compiles the first of these files that the release has, against the release's header.
fn released_program(release: &Release, files: &[&str], folder: &Path) -> PathBuf {
    let mut paths = files.iter().map(|file| release.source().join(file));
    let source = paths
        .find(|path| path.exists())
        .expect("the release has the program");
    compile(&source, &release.source().join(INCLUDE), folder)
        .unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn the_released_tests_pass() {
    for release in &RELEASES {
        let folder = tempfile::tempdir().unwrap();
        let files = ["tests/library/c/api.c", "tests/e2e/tests/library/api.c"];
        let program = released_program(release, &files, folder.path());
        for fabric in ["ib", "opa"] {
            let report = run(Command::new(&program).arg(fabric).env("IBWATCH_SOCKET", ""));
            assert!(report.ends_with("all passed\n"), "{report}");
        }
    }
}

#[test]
fn the_released_example_drops_its_dead_peer() {
    for release in &RELEASES {
        let folder = tempfile::tempdir().unwrap();
        let files = ["host/capi/examples/drop_dead_peers.c"];
        crate::assert_drops_its_dead_peer(&released_program(release, &files, folder.path()));
    }
}

/// A program that prints a header's constants and layouts, and declares and links its functions.
fn abi_probe(header: &str) -> String {
    let (mut declarations, mut main) = (String::new(), String::new());
    let mut print = |value: String| {
        main += &format!("printf(\"{value} = %lld\\n\", (long long)({value}));\n");
    };
    let mut structure = "";
    let mut lines = header.lines().map(str::trim);
    while let Some(line) = lines.next() {
        let mut words = line
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty());
        if line.starts_with(['/', '*']) || line.is_empty() {
            continue;
        } else if line.starts_with("#define") && line != "#define IBWATCH_H" {
            print(words.nth(1).unwrap().into());
        } else if line.starts_with("typedef struct") && line.ends_with('{') {
            structure = words.nth(2).unwrap();
            print(format!("_Alignof({structure})"));
            // A structure that begins with its size may grow.
            if !header
                .split(line)
                .nth(1)
                .unwrap()
                .split('}')
                .next()
                .unwrap()
                .contains("size_t size;")
            {
                print(format!("sizeof({structure})"));
            }
        } else if line.starts_with('}') {
            structure = "";
        } else if !structure.is_empty() {
            let field = words.rfind(|word| word.parse::<u32>().is_err()).unwrap();
            print(format!("offsetof({structure}, {field})"));
            let (before, after) = line.trim_end_matches(';').rsplit_once(field).unwrap();
            let member = format!("(({structure} *)0)->{field}");
            print(format!(
                "__builtin_types_compatible_p(typeof({member}), {before}{after})"
            ));
        } else if let Some((head, _)) = line.split_once('(') {
            let mut prototype = line.to_owned();
            while !prototype.ends_with(';') {
                prototype += lines.next().unwrap();
            }
            let name = head.rsplit([' ', '*']).next().unwrap();
            declarations += &format!("{prototype}\nvoid *linked_{name} = {name};\n");
        }
    }
    format!("#include <stdio.h>\n#include <ibwatch.h>\n{declarations}int main(void) {{\n{main}}}\n")
}

/// Whether today's header and library still have the constants, layouts and functions of a release.
fn compare_abi(released: &str, today: &str) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("probe.c");
    fs::write(&source, abi_probe(released)).unwrap();
    let [old, new] = [released, today].map(|header| {
        fs::write(folder.path().join("ibwatch.h"), header).unwrap();
        try_run(&mut Command::new(compile(
            &source,
            folder.path(),
            folder.path(),
        )?))
    });
    let (old, new) = (old?, new?);
    match old.lines().zip(new.lines()).find(|(old, new)| old != new) {
        Some((old, new)) => Err(format!("`{old}` has become `{new}`")),
        None => Ok(()),
    }
}

fn header(root: &Path) -> String {
    fs::read_to_string(root.join(INCLUDE).join("ibwatch.h")).unwrap()
}

#[test]
fn the_constants_layouts_and_functions_are_the_released_ones() {
    for release in &RELEASES {
        compare_abi(&header(release.source()), &header(artifacts::workspace()))
            .unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn the_abi_check_finds_each_kind_of_break() {
    let released = header(RELEASES[0].source());
    for (from, to, complaint) in [
        ("STATE_DOWN 2", "STATE_DOWN 3", "IBWATCH_STATE_DOWN = 3"),
        ("define IBWATCH_SIM_KILL", "define KILL", "IBWATCH_SIM_KILL"),
        (
            "uint64_t seq;",
            "uint64_t new, seq;",
            "offsetof(ibwatch_event, seq)",
        ),
        ("int32_t trap;", "uint32_t trap;", "->trap"),
        ("raw[16];", "raw[16], more;", "sizeof(ibwatch_gid)"),
        ("uint16_t pkey", "uint32_t pkey", "ibwatch_reachable"),
    ] {
        let error = compare_abi(&released, &released.replace(from, to)).expect_err(to);
        assert!(error.contains(complaint), "{error}");
    }
    let with_lost_symbol = released.replace("int ibwatch_fd(", "int ibwatch_lost(");
    let error = compare_abi(&with_lost_symbol, &with_lost_symbol).unwrap_err();
    assert!(error.contains("ibwatch_lost"), "{error}");

    let grown = released.replace("uint64_t after;", "uint64_t after, more;");
    assert_eq!(compare_abi(&released, &grown), Ok(()));
}

//! The files that options name.

use serde_json::json;

use crate::{ABSENT, Scratch, adapters, ask, column, from_windows, run, start, text};

const OPTIONS: [&str; 4] = [
    "--targets-file",
    "--node-name-map",
    "--ibdiag-conf",
    "--smkey-file",
];

#[test]
fn a_targets_file_from_windows_adds_to_the_arguments() {
    let scratch = Scratch::new();
    let file = scratch.write(
        "targets",
        from_windows("# rack 1\nGPU002 mlx5_1 # top\n\n\tlid:0x1,0XDEADBEEF\n"),
    );
    let rows = ask(
        &format!("reachable leaf01 --targets-file {file} --json --sim quiet"),
        1,
    )
    .events();
    assert_eq!(
        column(&rows, "target"),
        ["leaf01", "GPU002 mlx5_1", "lid:1", ABSENT]
    );
    assert_eq!(
        column(&rows, "state"),
        ["reachable", "reachable", "reachable", "unreachable"]
    );
}

#[test]
fn a_name_map_renames_nodes_and_its_names_are_targets() {
    let leaf = &ask("nodes leaf01 --json --sim quiet", 0).events()[0];
    let guid = text(&leaf["guid"]);
    let scratch = Scratch::new();
    let map = scratch.write(
        "map",
        from_windows(&format!(
            "{}\t\"töp \x1b of rack\"\n{guid} second\n",
            guid.to_uppercase()
        )),
    );
    let rows = ask(
        &format!("nodes TÖP --node-name-map {map} --json --sim quiet"),
        0,
    )
    .events();
    assert_eq!(column(&rows, "name"), [r"töp \x1b of rack"]);
    assert_eq!(column(&rows, "guid"), [guid]);
}

#[test]
fn a_renamed_port_still_belongs_to_its_host() {
    let survivor = &adapters("ib", "gpu006")[0];
    let scratch = Scratch::new();
    let map = scratch.write("map", format!("{} other", text(&survivor["guid"])));
    let options = format!("--node-name-map {map} --sim standby");
    let rows = ask(&format!("nodes gpu006 --json {options}"), 0).events();
    assert_eq!(column(&rows, "name"), ["other", "gpu006 mlx5_1"]);
    assert_eq!(rows[0]["description"], survivor["name"]);
    assert!(rows[1].get("description").is_none());

    // Only its other port dies.
    let mut watch = start(&format!("watch --json {options}"));
    let waited = run(&format!("wait gpu006 --down --for 8s {options}"), 1);
    assert_eq!(waited.stdout(), "gpu006: up\n");
    let incident = watch.expect(|event| event["hosts"] == json!(["gpu006"]));
    assert!(text(&incident["summary"]).contains("1 of 2 rails"));
}

#[test]
fn ibdiag_conf_gives_defaults_that_options_override() {
    let scratch = Scratch::new();
    let conf = scratch.write(
        "ibdiag.conf",
        from_windows("# ours\nCA=sim1\nPort=1\ntimeout=50000\nsa_key=0x1\nMLX_EPI=false\n"),
    );
    let subscribed = |options| {
        start(&format!(
            "--ibdiag-conf {conf} --json --sim standby --trap 65,256 {options}"
        ))
        .expect_event("subscribed")
    };
    let by_default = subscribed("");
    assert_eq!(
        (text(&by_default["device"]), &by_default["traps"]),
        ("sim1", &json!([65, 256]))
    );
    let overridden = subscribed("-C sim0 --smkey 0");
    assert_eq!(
        (text(&overridden["device"]), &overridden["traps"]),
        ("sim0", &json!([65]))
    );

    let hasty = scratch.write("hasty.conf", "timeout=77");
    assert!(
        run(
            &format!("reachable 0x1 --sim silent --ibdiag-conf {hasty}"),
            3
        )
        .stderr()
        .contains("within 2000 ms")
    );
}

#[test]
fn a_key_file_unlocks_the_security_traps() {
    let scratch = Scratch::new();
    let key = scratch.write("key", from_windows("# the SA key\n0x0000000000000001\n"));
    let mut watch = start(&format!("--json --sim quiet --trap 256 --smkey-file {key}"));
    assert_eq!(watch.expect_event("subscribed")["traps"], json!([256]));
}

#[test]
fn a_mistyped_key_is_not_repeated() {
    let scratch = Scratch::new();
    for option in [
        "--smkey 0x5ec2e7g".into(),
        "--smkey=0x5ec2e7g".into(),
        format!("--smkey-file {}", scratch.write("a", "0x5ec2e7g")),
        format!("--smkey-file {}", scratch.write("b", "0x1\n0x5ec2e7")),
    ] {
        assert!(
            !run(&format!("watch --sim quiet {option}"), 2)
                .stderr()
                .contains("5ec2e7")
        );
    }
    let conf = scratch.write(
        "c",
        "sa_key=0x5ec2e7g\nsa_key 0x5ec2e7\n0x5ec2e7=\nsa_key=0",
    );
    let stderr = ask(&format!("nodes --sim quiet --ibdiag-conf {conf}"), 0).stderr();
    assert!(
        stderr.contains("line 3: ") && !stderr.contains("5ec2e7"),
        "{stderr}"
    );
}

#[test]
fn a_bad_line_is_named_by_file_and_number() {
    let scratch = Scratch::new();
    let file = scratch.write("list.txt", from_windows("# first\n\n0xnonsense\n"));
    // infiniband-diags carries on after a bad line in its two files.
    for (option, status) in OPTIONS.into_iter().zip([2, 0, 0, 2]) {
        let stderr = ask(&format!("nodes --sim quiet {option} {file}"), status).stderr();
        assert!(stderr.contains("list.txt, line 3: "), "{stderr}");
    }
}

#[test]
fn the_lines_after_many_bad_ones_are_used_and_the_warnings_are_few() {
    let guid = text(&adapters("ib", "gpu006")[0]["guid"]).to_owned();
    let scratch = Scratch::new();
    let map = scratch.write("map", format!("{}{guid} \"last", "0x1\n".repeat(99)));
    let nodes = ask(
        &format!("nodes last --json --sim quiet --node-name-map {map}"),
        0,
    );
    assert_eq!(column(&nodes.events(), "guid"), [guid]);
    assert_eq!(nodes.stderr().matches("map, line ").count(), 20);
    assert!(nodes.stderr().contains("80 more lines"));
}

#[test]
fn an_endless_or_missing_file_is_refused() {
    for option in OPTIONS {
        for (path, cause) in [
            ("/dev/zero", "limit of 16 MiB"),
            ("/nonexistent", "cannot read /nonexistent"),
        ] {
            assert!(
                run(&format!("watch --sim quiet {option} {path}"), 2)
                    .stderr()
                    .contains(cause)
            );
        }
    }
}

#[test]
fn an_empty_targets_file_does_not_select_everything() {
    assert!(
        run("watch --sim quiet --targets-file /dev/null", 2)
            .stderr()
            .contains("holds no target")
    );
}

#[test]
fn a_name_pattern_finds_hosts_in_a_sites_own_names() {
    let ports = adapters("ib", "gpu006");
    let [a, b] = [0, 1].map(|n| text(&ports[n]["guid"]));
    let scratch = Scratch::new();
    let map = scratch.write("map", format!("{a} a@box7\n{b} b@box7\n"));
    let options = format!("--node-name-map {map} --sim quiet --name-pattern");
    let line = format!("nodes box7 --hosts --json {options} (?<rail>.)@(?<host>.+)");
    let rows = ask(&line, 0).events();
    assert_eq!(column(&rows, "host"), ["box7", "box7"]);
    assert_eq!(column(&rows, "rail"), ["a", "b"]);
    assert_eq!(rows[0]["host_names"], json!(["box7", "gpu006"]));

    let refused = run(&format!("nodes {options} (?<rail>.)"), 2).stderr();
    assert!(refused.contains("(?<host>...)"), "{refused}");
}

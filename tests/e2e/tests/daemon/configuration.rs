//! The configuration file.

use std::fs;

use ibwatch_e2e::daemon::Home;
use ibwatch_lab::artifacts;

const CHECK: &str = "daemon --check --config ibwatch.toml --ibdiag-conf /dev/null";

#[test]
fn a_mistake_is_named_with_its_line() {
    let hook = "[[hook]]\nname = 'a'\ncommand = 'true'";
    for (toml, line, words) in [
        ("\n[socket]\npth = 'x'".into(), 3, "unknown key `pth`"),
        ("[sockets]".into(), 1, "unknown key `sockets`"),
        (
            "# a comment\n[journal]\nmax_age = 'long'".into(),
            3,
            "bad value 'long'",
        ),
        ("[journal]\nmax_size = 500".into(), 2, "like 500MB"),
        ("[journal]\nmax_age = 90".into(), 2, "needs its unit"),
        ("[journal]\nmax_age = '3M'".into(), 2, "could mean months"),
        ("[fabric]\nheartbeat = '1ms'".into(), 2, "at least 100ms"),
        ("[fabric]\nprobe_floor = '3s'".into(), 2, "from 2ms to 2s"),
        ("[fabric]\ntraps = [64, 'x']".into(), 2, "a trap is"),
        ("[fabric]\ntraps = 'all,x'".into(), 2, "a trap is"),
        ("[fabric]\ncounters = '10ms'".into(), 2, "at least 1s"),
        ("[fabric]\nexpect_rails = 0".into(), 2, "from 1 to 255"),
        ("[fabric]\nexpect_rate = 'fast'".into(), 2, "4xNDR"),
        ("\n[[expect]]\nhosts = ['a']".into(), 2, "needs `rails`"),
        ("[[expect]]\nhosts = []\nrails = 1".into(), 1, "is empty"),
        ("[errors]\nSymbols = 1".into(), 2, "SymbolErrorCounter"),
        ("[errors]\nPortRcvErrors = -1".into(), 2, "a whole number"),
        ("[socket]\nmode = 660".into(), 2, "in quotes"),
        (
            "[socket]\ngroup = 'no such group'".into(),
            2,
            "no such group",
        ),
        ("[metrics]\nlisten = 9765".into(), 2, "127.0.0.1:9765"),
        ("state_dir = /var".into(), 1, "quoted"),
        (
            "[[hook]]\nname = 'a'\ncommand = 'true now'".into(),
            3,
            "no shell",
        ),
        (
            "[[hook]]\nname = 'a'\ncommand = ['./absent']".into(),
            3,
            "no executable file './absent'",
        ),
        ("\n[[hook]]\nname = 'a'".into(), 2, "missing key `command`"),
        (
            format!("{hook}\nevents = ['port_unknown']"),
            4,
            "not a death",
        ),
        (
            format!("{hook}\nevents = ['cable_state']"),
            4,
            "not a change",
        ),
        (format!("{hook}\nevents = ['portdown']"), 4, "port_down"),
        (format!("{hook}\ntargets = ['0xZZ']"), 4, "bad target"),
        (format!("{hook}\nconcurrency = 0"), 4, "from 1 to 64"),
        (format!("{hook}\nretries = -1"), 4, "from 0 to 1000000"),
        (format!("{hook}\nretry_delay = 0"), 4, "at least 1s"),
        (format!("{hook}\n{hook}"), 5, "two hooks are named 'a'"),
    ] {
        let toml: String = toml;
        let message = Home::configured(&toml).run(CHECK, 2).stderr();
        assert!(
            message.contains(&format!("ibwatch.toml, line {line}: ")) && message.contains(words),
            "{toml}\n{message}"
        );
    }
}

#[test]
fn the_sample_shows_the_defaults_however_it_is_saved() {
    let sample =
        fs::read_to_string(artifacts::workspace().join("host/cli/packaging/ibwatch.toml")).unwrap();
    let defaults = Home::default().run(CHECK, 0).stdout();
    assert_eq!(Home::configured(&sample).run(CHECK, 0).stdout(), defaults);

    // Every key is switched on, except those that name what this host lacks.
    let is_foreign = |line: &str| {
        ["node_name_map", "smkey_file", "group"]
            .iter()
            .any(|key| line.starts_with(key))
    };
    let lines = sample.lines().map(|line| match line.strip_prefix('#') {
        Some(key) if !key.starts_with(' ') && !is_foreign(key) && !key.starts_with("from") => key,
        _ => line,
    });
    let text = format!(
        "\u{feff}{}",
        lines
            .collect::<Vec<_>>()
            .join("\r\n")
            .replace("logger", "true")
            .replace(r#""ib""#, r#""IB""#)
    );
    let home = Home::configured(&text);
    let shown = home.run(CHECK, 0).stdout();
    assert!(
        shown.lines().take(3).eq(defaults.lines().take(3)),
        "{shown}"
    );
    assert!(
        shown.contains("metrics: on 127.0.0.1:9765")
            && shown.contains("on port_down, held for 10s")
    );
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(home.path("ibwatch.toml"), utf16).unwrap();
    assert_eq!(home.run(CHECK, 0).stdout(), shown);
    assert!(
        home.run(&format!("{CHECK} --socket elsewhere"), 0)
            .stdout()
            .contains("socket: elsewhere,")
    );
}

#[test]
fn check_shows_what_it_understood() {
    let home = Home::configured(
        "[fabric]\nca = 'mlx5_1'\ntraps = '64, 65'\nheartbeat = '2s'\nprobe_targets = ['gpu[1-3]']\n\
         [[hook]]\nname = 'a'\ncommand = 'true'\nevents = ['gap']\nbreaker_percent = 0\nretries = 3",
    );
    let shown = home.run(CHECK, 0).stdout();
    for words in [
        "up to 90d",
        "of mlx5_1\n",
        "trap 64, trap 65\n",
        "a heartbeat every 2s, for 3 targets\n",
        "on gap\n",
        "tried again 3 times, first after 1s\n",
        "more than 100 ports die within 1m\n",
    ] {
        assert!(shown.contains(words), "{words:?} is not in {shown}");
    }
    let overridden = home.run(&format!("{CHECK} --probe-targets gpu[1-4,6]"), 0);
    assert!(overridden.stdout().contains("for 5 targets\n"));
}

#[test]
fn check_shows_the_expectations_and_the_options_override_them() {
    let home = Home::configured(
        "[fabric]\nprobe = true\nexpect_rails = 8\n[socket]\npublic = true\n\
         [errors]\nsymbolerrorcounter = 5\n[[expect]]\nhosts = ['login[1-4]']\nrate = '4xHDR'",
    );
    for (options, words) in [
        ("", "counters: read every 1m\n"),
        ("", "mode 0666"),
        ("", "within 1h: SymbolErrorCounter by 5,"),
        (
            "",
            "8 rails, for every host\nexpected: 4xHDR, for 4 targets",
        ),
        ("--counters 5m", "counters: read every 5m\n"),
        ("--expect-rails 2", "2 rails, for every host\n"),
        (
            "--error-threshold SymbolErrorCounter=7,window=2h",
            "within 2h: SymbolErrorCounter by 7,",
        ),
    ] {
        let shown = home.run(&format!("{CHECK} {options}"), 0).stdout();
        assert!(shown.contains(words), "{words:?} is not in {shown}");
    }
    let missing = Home::configured("[fabric]\nplan = 'absent.txt'").run(CHECK, 2);
    assert!(missing.stderr().contains("absent.txt"));
    let chained = home.run(&format!("{CHECK} --from unix:other"), 0);
    assert!(chained.stderr().contains("ignores its expectations"));
}

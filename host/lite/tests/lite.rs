//! What sets `ibwatch-lite` apart. The tests of the package `ibwatch` cover the shared commands.

use std::fs;
use std::process::Command;

use ibwatch_lab::Process;

/// Runs a command to its end, which must come with this status.
#[track_caller]
fn finish(command: &mut Command, status: i32) -> Process {
    let mut process = Process::spawn(command);
    assert_eq!(process.wait().code(), Some(status), "{command:?}");
    process
}

fn lite(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ibwatch-lite"));
    command.args(args.split_whitespace());
    command
        .env("IBWATCH_SOCKET", "")
        .env("IBWATCH_SYSCONFDIR", "")
        .env_remove("CLICOLOR_FORCE");
    command
}

#[track_caller]
fn run(args: &str, status: i32) -> Process {
    finish(&mut lite(args), status)
}

/// The commands that `--help` lists.
fn commands() -> Vec<String> {
    let help = run("--help", 0).stdout();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    names
        .filter(|name| *name != "help")
        .map(String::from)
        .collect()
}

#[test]
fn it_depends_on_no_sqlite_tokio_or_tls() {
    let output = Command::new(env!("CARGO"))
        .args([
            "tree",
            "--locked",
            "--package=ibwatch-lite",
            "--all-features",
        ])
        .args(["--edges=normal,build", "--prefix=none"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let tree = String::from_utf8(output.stdout).unwrap();
    let crates: Vec<_> = tree
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert!(crates.contains(&"sa-core"), "{tree}");
    for name in crates {
        let is_heavy = ["sqlite", "tokio", "tls", "ssl", "nats"]
            .iter()
            .any(|part| name.contains(part));
        assert!(!is_heavy && name != "ring", "{name} is a dependency");
    }
}

#[test]
fn it_reads_a_fabric() {
    let nodes = run("nodes gpu002 --json --sim quiet --timeout 50000", 0).events();
    let names: Vec<_> = nodes.iter().map(|node| &node["name"]).collect();
    assert_eq!(names, ["gpu002 mlx5_0", "gpu002 mlx5_1"]);
    let status = run("status gpu002 --brief --sim quiet --timeout 50000", 0);
    assert_eq!(status.stdout(), "healthy: 2 ports up\n");
    let links = run("links gpu002 --json --sim quiet --timeout 50000", 0);
    assert_eq!(links.events().len(), 2);
}

#[test]
fn what_it_lacks_is_refused_with_the_ibwatch_command_that_has_it() {
    for (line, advice) in [
        ("daemon", "`ibwatch daemon`"),
        ("daemon --help", "`ibwatch daemon`"),
        ("--json log --since 2h", "`ibwatch log`"),
        ("--since 2h log", "`ibwatch log`"),
        ("help incidents", "`ibwatch incidents`"),
        ("flaps", "`ibwatch flaps`"),
        ("doctor --sim quiet --report r", "`ibwatch doctor --report"),
        ("slurm --apply", "`ibwatch slurm`"),
        ("forget gpu001", "`ibwatch forget`"),
        ("mute gpu001 --for 1h", "`ibwatch mute`"),
        ("unmute gpu001", "`ibwatch unmute`"),
        (
            "--from nats://me:secret@127.0.0.1:1",
            "`ibwatch --from nats:",
        ),
        ("nodes --from tls://127.0.0.1:1", "`ibwatch --from nats:"),
        ("nodes --sim quiet --subnet a", "`ibwatch --from nats:"),
    ] {
        let stderr = run(line, 2).stderr();
        assert!(
            stderr.starts_with("error: ibwatch-lite does not have "),
            "{stderr}"
        );
        assert!(
            stderr.contains(advice) && !stderr.contains("secret"),
            "{stderr}"
        );
    }
}

#[test]
fn help_has_its_own_name_and_offers_nothing_that_it_lacks() {
    let version = concat!("ibwatch-lite ", env!("CARGO_PKG_VERSION"), "\n");
    assert_eq!(run("--version", 0).stdout(), version);
    let commands = commands();
    assert!(commands.contains(&"wait".into()) && !commands.contains(&"daemon".into()));
    for command in commands.iter().map(String::as_str).chain([""]) {
        let help = run(&format!("{command} --help"), 0).stdout();
        assert!(
            help.contains(&format!("Usage: ibwatch-lite {command}")),
            "{help}"
        );
        assert!(
            !help.contains("ibwatch ") && !help.to_lowercase().contains("nats"),
            "{help}"
        );
    }
}

#[test]
fn hints_have_its_own_name() {
    for (line, status, hint) in [
        ("wach", 2, "`ibwatch-lite watch`"),
        ("frobnicate", 2, "`ibwatch-lite --help`"),
        (
            "reachable gpu999 --sim quiet -t 50000",
            3,
            "`ibwatch-lite nodes`",
        ),
    ] {
        let stderr = run(line, status).stderr();
        assert!(stderr.contains(hint), "{stderr}");
    }
}

#[test]
fn its_manual_pages_do_not_collide_with_those_of_ibwatch() {
    let folder = tempfile::tempdir().unwrap();
    finish(lite("manpages").arg(folder.path()), 0);
    let commands = commands();
    for command in &commands {
        let page = folder.path().join(format!("ibwatch-lite-{command}.1"));
        assert!(
            fs::read_to_string(page)
                .unwrap()
                .contains(&format!("lite {command}"))
        );
    }
    assert!(folder.path().join("ibwatch-lite.1").exists());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), commands.len() + 1);
}

#[test]
fn bash_completes_its_commands_and_their_options() {
    let script = run("completions bash", 0).stdout();
    for (line, completed) in [
        ("ibwatch-lite d", "demo doctor decode"),
        ("ibwatch-lite wait --dow", "--down"),
    ] {
        let press_tab = r#"eval "$0"; COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            function=$(complete -p ibwatch-lite | sed 's/.*-F \([^ ]*\).*/\1/')
            $function ibwatch-lite "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        let bash = finish(
            Command::new("bash").args(["-c", press_tab, &script, line]),
            0,
        );
        assert_eq!(bash.stdout().trim(), completed);
    }
}

#[test]
fn no_shell_is_offered_the_options_for_nats() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = run(&format!("completions {shell}"), 0).stdout();
        assert!(script.contains("smkey-file"), "{shell}");
        assert!(
            !script.to_lowercase().contains("nats") && !script.contains("--subnet"),
            "{shell}"
        );
    }
}

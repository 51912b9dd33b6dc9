//! Completion scripts and manual pages.

use std::fs;
use std::process::Command;

use crate::{Scratch, finish, run};

#[test]
fn bash_completes_commands_options_and_values() {
    let scratch = Scratch::new();
    scratch.write("script", run("completions bash", 0).stdout());
    for (line, completed) in [
        ("ibwatch reach", "reachable"),
        ("ibwatch wait --dow", "--down"),
        ("ibwatch nodes --fabric o", "opa"),
    ] {
        let press_tab = r#"source "$0"; COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _ibwatch ibwatch "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        let mut bash = Command::new("bash");
        bash.args(["-c", press_tab]).arg(scratch.file("script"));
        assert_eq!(finish(bash.arg(line), 0).stdout().trim(), completed);
    }
}

#[test]
fn an_unknown_shell_is_refused_with_the_known_ones() {
    assert!(run("completions csh", 2).stderr().contains("zsh"));
}

#[test]
fn every_command_has_a_manual_page() {
    let scratch = Scratch::new();
    run(&format!("manpages {}", scratch.path("man1")), 0);
    let page = |name: &str| fs::read_to_string(scratch.file("man1").join(name)).unwrap();

    let help = run("--help", 0).stdout();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = listed
        .map_while(|line| line.split_whitespace().next())
        .filter(|command| *command != "help")
        .collect();
    assert!(commands.contains(&"wait"));
    for command in commands {
        assert!(page("ibwatch.1").contains(&format!(r"ibwatch\-{command}(1)")));
        assert!(page(&format!("ibwatch-{command}.1")).contains(&format!("ibwatch {command}")));
    }
    assert!(page("ibwatch-wait.1").contains(r"\-\-down"));
    assert!(page("ibwatch.1").contains("Exit status"));
}

#[test]
fn a_folder_that_cannot_be_written_is_named() {
    let scratch = Scratch::new();
    let refused = run(&format!("manpages {}", scratch.write("file", "")), 2);
    assert!(refused.stderr().contains("/file: "));
}

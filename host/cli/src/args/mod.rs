//! The command line: its shape here, and the options that commands share below.

mod fabric;
mod history;
mod nats;
mod probing;
mod remote;
mod selection;
mod values;

use std::env;
use std::ffi::OsString;

use clap::{CommandFactory, Parser};

pub(crate) use fabric::{FabricArgs, FabricKind};
pub(crate) use history::{PeriodArgs, ReviewArgs, StateArgs};
pub(crate) use nats::{NatsArgs, NatsUrl};
pub(crate) use probing::ProbeArgs;
pub(crate) use remote::{Opener, Remote};
pub(crate) use selection::{TargetArgs, TrapArgs};
pub(crate) use values::{duration, event_name, interval, listen_address, period, topic};

use crate::commands::{Command, watch};
use crate::failure::{Failure, Result};

const AFTER_HELP: &str = "\
Examples:
  ibwatch demo                          see it work, with no hardware
  ibwatch --json                        every event of the fabric, as JSON lines
  ibwatch gpu017 lid:9                  only these ports
  ibwatch wait gpu017 --up --for 10m    block until a host is back

Exit status: 0 success, 1 the answer is no, 2 bad usage or input, 3 cannot tell.";

/// Tells you at once when a port of an InfiniBand or Omni-Path fabric dies or returns
#[derive(Debug, Parser)]
#[command(name = "ibwatch", version, after_help = AFTER_HELP)]
#[command(
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    propagate_version = true
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    watch: watch::Args,
}

/// Every command and option, for what is generated from them.
pub(crate) fn definition() -> clap::Command {
    Cli::command()
}

/// The command that the process was started with. Help and usage errors end the process here.
pub(crate) fn parse() -> Result<Command> {
    let cli = Cli::parse_from(command_first(env::args_os().collect())?);
    Ok(cli.command.unwrap_or(Command::Watch(cli.watch)))
}

/// Moves the command in front of the options, so that they may stand on either side of it
/// while each command still accepts only its own.
fn command_first(mut args: Vec<OsString>) -> Result<Vec<OsString>> {
    let cli = Cli::command();
    let Some(at) = first_operand(&cli, &args) else {
        return Ok(args);
    };
    let word = args[at].to_string_lossy();
    if word == "help" || cli.find_subcommand(&*word).is_some() {
        args[1..=at].rotate_right(1);
    } else if looks_like_a_command(&word) {
        return Err(unknown_command(&cli, &word));
    }
    Ok(args)
}

/// The place of the first argument that is neither an option nor an option's value.
fn first_operand(cli: &clap::Command, args: &[OsString]) -> Option<usize> {
    let options = || cli.get_subcommands().flat_map(clap::Command::get_arguments);
    let needs_value = |option: &clap::Arg| {
        option.get_action().takes_values()
            && option
                .get_num_args()
                .is_none_or(|range| range.min_values() > 0)
    };
    let mut at = 1;
    loop {
        let arg = args.get(at)?.to_string_lossy();
        let value_follows = match (arg.strip_prefix("--"), arg.strip_prefix('-')) {
            (Some(""), _) => return None,
            (Some(long), _) => options()
                .filter(|option| {
                    option.get_long() == Some(long)
                        || option
                            .get_all_aliases()
                            .is_some_and(|all| all.contains(&long))
                })
                .any(needs_value),
            (_, Some(short)) if !short.is_empty() => options()
                .filter(|option| {
                    option
                        .get_short()
                        .is_some_and(|letter| short.chars().eq([letter]))
                })
                .any(needs_value),
            _ => return Some(at),
        };
        at += 1 + usize::from(value_follows);
    }
}

/// A bare word is more often a mistyped command than a host, and watching a host that does
/// not exist would be silent for ever.
fn looks_like_a_command(word: &str) -> bool {
    let is_guid = word.parse::<ibwatch_client::Guid>().is_ok();
    !word.is_empty() && !is_guid && word.chars().all(|c| c.is_ascii_alphabetic() || c == '-')
}

fn unknown_command(cli: &clap::Command, word: &str) -> Failure {
    let distance = |name: &&str| strsim::damerau_levenshtein(name, &word.to_ascii_lowercase());
    let nearest = cli
        .get_subcommands()
        .map(clap::Command::get_name)
        .min_by_key(distance);
    let advice = match nearest.filter(|name| distance(name) <= 2) {
        Some(name) => format!("did you mean `ibwatch {name}`?"),
        None => "`ibwatch --help` lists the commands.".into(),
    };
    Failure::bad_input(format!("unknown command '{word}'")).hint(format!(
        "{advice} To watch a host of that name, use `ibwatch watch {word}`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arranged(line: &str) -> Result<String> {
        let args = command_first(line.split(' ').map(OsString::from).collect())?;
        Ok(args.join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn a_command_is_found_behind_options_but_not_in_their_values() {
        for (given, expected) in [
            (
                "ibwatch --json -C mlx5_0 nodes -P 1",
                "ibwatch nodes --json -C mlx5_0 -P 1",
            ),
            (
                "ibwatch --Ca ports -Cx --sim=demo wait",
                "ibwatch wait --Ca ports -Cx --sim=demo",
            ),
            ("ibwatch -G -s asyncwatch", "ibwatch asyncwatch -G -s"),
            ("ibwatch --sim demo", "ibwatch --sim demo"),
            ("ibwatch node1 nodes", "ibwatch node1 nodes"),
            ("ibwatch -- nodes", "ibwatch -- nodes"),
        ] {
            assert_eq!(arranged(given).unwrap(), expected);
        }
    }

    #[test]
    fn a_mistyped_command_is_not_taken_for_a_host() {
        let hint = |line| arranged(line).unwrap_err().hint.unwrap();
        assert!(hint("ibwatch --json ndoes").starts_with("did you mean `ibwatch nodes`?"));
        assert!(hint("ibwatch headnode").ends_with("`ibwatch watch headnode`"));
    }
}

//! The command line as a whole: finding the command, and running it.

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{Command, watch};
use crate::failure::{Exit, Failure, Result};
use crate::program::{Program, SERVICE_COMMANDS, command_line, needs_ibwatch};

/// Reports what is wrong in an InfiniBand or Omni-Path fabric, and at once when a port dies
#[derive(Debug, Parser)]
#[command(
    name = Program::running().name,
    version,
    after_help = examples(Program::running().name),
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    propagate_version = true
)]
struct Cli<S: Subcommand> {
    #[command(subcommand)]
    command: Option<Command<S>>,
    #[command(flatten)]
    watch: watch::Args,
}

fn examples(name: &str) -> String {
    format!(
        "\
Examples:
  {name} demo                          see it work, with no hardware
  {name} --json                        every event of the fabric, as JSON lines
  {name} gpu017 lid:9                  only these ports
  {name} wait gpu017 --up --for 10m    block until a host is back

Exit status: 0 success, 1 the answer is no, 2 bad usage or input, 3 cannot tell."
    )
}

/// Runs the process's command line. `S` holds the commands that `program` adds to the shared
/// ones, and `run_service` runs them.
pub fn main<S: Subcommand>(program: Program, run_service: fn(S) -> Result<Exit>) -> ExitCode {
    program.install();
    let outcome = parse().and_then(|command| command.run(definition::<S>, run_service));
    outcome.unwrap_or_else(|failure| failure.report()).into()
}

/// Every command and option of the running program.
fn definition<S: Subcommand>() -> clap::Command {
    match Program::running().nats {
        Some(_) => Cli::<S>::command(),
        None => hide_absent_options(Cli::<S>::command()),
    }
}

/// Takes NATS and `--report` out of the help. They are still parsed, so that the error can name
/// `ibwatch`.
fn hide_absent_options(command: clap::Command) -> clap::Command {
    let hide = |option: Arg| match option.get_help_heading() {
        Some("NATS") => option.hide(true),
        _ if option.get_id() == "report" => option.hide(true),
        _ if option.get_id() == "from" => option
            .help("Take events from elsewhere, with no RDMA device: unix:PATH or dpu:HOST:PORT"),
        _ => option,
    };
    command.mut_args(hide).mut_subcommands(hide_absent_options)
}

/// The command that the process was started with. Help and usage errors end the process here.
fn parse<S: Subcommand>() -> Result<Command<S>> {
    let mut definition = definition::<S>();
    let args = command_first(&definition, env::args_os().collect())?;
    let matches = definition.try_get_matches_from_mut(&args);
    match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => Ok(cli.command.unwrap_or(Command::Watch(cli.watch))),
        Err(error) => {
            // As in `help log`, or `--since 2h log`, where an unknown option hides the command.
            if let ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument = error.kind() {
                let is_ours =
                    |word: &str| word != "help" && definition.find_subcommand(word).is_some();
                let words = args.iter().skip(1).filter_map(|arg| arg.to_str());
                words
                    .take_while(|word| !is_ours(word))
                    .try_for_each(refuse_service_command)?;
            }
            error.exit()
        }
    }
}

/// Call it with a `word` that is no command of the running program.
fn refuse_service_command(word: &str) -> Result<()> {
    match SERVICE_COMMANDS.contains(&word) {
        true => Err(needs_ibwatch(&format!("the command '{word}'"), word)),
        false => Ok(()),
    }
}

/// Moves the command in front of the options, so that options can come before or after it
/// while each command still accepts only its own.
fn command_first(cli: &clap::Command, mut args: Vec<OsString>) -> Result<Vec<OsString>> {
    let Some(at) = first_operand(cli, &args) else {
        return Ok(args);
    };
    let word = args[at].to_string_lossy();
    if word == "help" || cli.find_subcommand(&*word).is_some() {
        args[1..=at].rotate_right(1);
    } else if looks_like_a_command(&word) {
        refuse_service_command(&word)?;
        return Err(unknown_command(cli, &word));
    }
    Ok(args)
}

/// The index of the first argument that is neither an option nor an option's value.
fn first_operand(cli: &clap::Command, args: &[OsString]) -> Option<usize> {
    let options = || cli.get_subcommands().flat_map(clap::Command::get_arguments);
    let needs_value = |option: &Arg| {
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
/// not exist would print nothing, with no error.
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
        Some(name) => format!("did you mean {}?", command_line(name)),
        None => format!("{} lists the commands.", command_line("--help")),
    };
    Failure::bad_input(format!("unknown command '{word}'")).hint(format!(
        "{advice} To watch a host of that name, use {}",
        command_line(&format!("watch {word}"))
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Subcommand)]
    enum NoService {}

    fn arranged(line: &str) -> Result<String> {
        let args = command_first(
            &definition::<NoService>(),
            line.split(' ').map(OsString::from).collect(),
        )?;
        Ok(args.join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn the_definition_is_consistent() {
        definition::<NoService>().debug_assert();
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
        assert!(hint("ibwatch --json ndoes").starts_with("did you mean `ibwatch-lite nodes`?"));
        assert!(hint("ibwatch headnode").ends_with("`ibwatch-lite watch headnode`"));
    }
}

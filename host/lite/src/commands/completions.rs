//! `ibwatch completions`: a script that teaches a shell the commands and options.

use clap_complete::Shell;

use crate::failure::{Exit, Result};
use crate::output::Output;
use crate::program::Program;

fn examples(name: &str) -> String {
    format!(
        "\
Examples:
  source <({name} completions bash)
  {name} completions zsh > \"${{fpath[1]}}/_{name}\"
  {name} completions fish > ~/.config/fish/completions/{name}.fish"
    )
}

#[derive(Debug, clap::Args)]
#[command(after_help = examples(Program::running().name))]
pub(crate) struct Args {
    /// The shell that will read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(args: Args, definition: clap::Command) -> Result<Exit> {
    // The generator panics if it cannot write, so it does not get standard output itself.
    let mut script = Vec::new();
    let name = Program::running().name;
    let mut definition = without_hidden(&definition)
        .version(env!("CARGO_PKG_VERSION"))
        .propagate_version(true);
    clap_complete::generate(args.shell, &mut definition, name, &mut script);
    // For bash, clap_complete 4.6 encodes a hyphen in the program's name in two ways, so that
    // no command's options would be completed.
    let script = String::from_utf8_lossy(&script)
        .replace(&name.replace('-', "__subcmd__"), &name.replace('-', "__"));
    let mut out = Output::new();
    out.line(script.trim_end())?;
    out.flush()?;
    Ok(Exit::Success)
}

/// The generators offer hidden options too, and clap has no way to remove one from a command.
fn without_hidden(command: &clap::Command) -> clap::Command {
    // clap takes only static names, and the process ends once the script is printed.
    let mut copy = clap::Command::new(&*command.get_name().to_owned().leak());
    if let Some(about) = command.get_about() {
        copy = copy.about(about.clone());
    }
    for option in command.get_arguments().filter(|arg| !arg.is_hide_set()) {
        copy = copy.arg(option.clone());
    }
    for subcommand in command.get_subcommands() {
        copy = copy.subcommand(without_hidden(subcommand));
    }
    copy
}

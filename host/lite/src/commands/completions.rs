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

pub(crate) fn run(args: Args, mut definition: clap::Command) -> Result<Exit> {
    // The generator panics if it cannot write, so it does not get standard output itself.
    let mut script = Vec::new();
    let name = Program::running().name;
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

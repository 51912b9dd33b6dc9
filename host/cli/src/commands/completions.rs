//! `ibwatch completions`: a script that teaches a shell the commands and options.

use clap_complete::Shell;

use crate::args;
use crate::failure::{Exit, Result};
use crate::output::Output;

const EXAMPLES: &str = "\
Examples:
  source <(ibwatch completions bash)
  ibwatch completions zsh > \"${fpath[1]}/_ibwatch\"
  ibwatch completions fish > ~/.config/fish/completions/ibwatch.fish";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The shell that will read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(args: Args) -> Result<Exit> {
    // The generator panics if it cannot write, so it does not get standard output itself.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut args::definition(), "ibwatch", &mut script);
    let mut out = Output::new();
    out.line(String::from_utf8_lossy(&script).trim_end())?;
    out.flush()?;
    Ok(Exit::Success)
}

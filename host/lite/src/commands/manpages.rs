//! `ibwatch manpages`: a manual page for each command, made from its help.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::failure::{Exit, Failure, Result};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Where to write them, such as /usr/local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub(crate) fn run(Args { folder }: Args, definition: clap::Command) -> Result<Exit> {
    write_pages(&folder, definition).map_err(|error| {
        Failure::bad_input(format!("cannot write to {}: {error}", folder.display()))
    })?;
    Ok(Exit::Success)
}

fn write_pages(folder: &Path, definition: clap::Command) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut program = definition.disable_help_subcommand(true);
    // This gives each command its full name.
    program.build();
    for command in [&program].into_iter().chain(program.get_subcommands()) {
        let man = Man::new(command.clone())
            // Left empty, the date would be dropped and the later fields would take its place.
            .date(r#""""#)
            .source(format!(
                "{} {}",
                program.get_name(),
                env!("CARGO_PKG_VERSION")
            ))
            .manual("User Commands");
        fs::write(folder.join(man.get_filename()), page(&man, command)?)?;
    }
    Ok(())
}

fn page(man: &Man, command: &clap::Command) -> io::Result<Vec<u8>> {
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    // Examples are aligned in columns, which the default section would reflow.
    if let Some(notes) = command.get_after_help() {
        Roff::new()
            .control("SH", ["NOTES"])
            .control("nf", [])
            .text([roman(notes.to_string())])
            .control("fi", [])
            .to_writer(&mut page)?;
    }
    Ok(page)
}

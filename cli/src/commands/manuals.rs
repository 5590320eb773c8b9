//! `defib manuals`, which the packaging runs.

use std::{fs, io, path::Path};

use clap::{Command, CommandFactory};
use clap_mangen::Man;

use crate::{
    arguments::Arguments,
    failure::{Failure, Result},
    log,
};

pub fn run(folder: &Path) -> Result {
    let write_all = || {
        for (program, section) in [(Arguments::command(), "1"), (defib_agent::arguments::Arguments::command(), "8")] {
            let mut program = program.disable_help_subcommand(true);
            // Building gives each subcommand its full name and the global options.
            program.build();
            write(&program, section, folder)?;
        }
        Ok(())
    };
    write_all().map_err(|error: io::Error| Failure::Failed(format!("cannot write to {}: {error}", log::name(folder))))
}

/// Writes the manual pages of a command and of its visible subcommands.
fn write(command: &Command, section: &str, folder: &Path) -> io::Result<()> {
    let folder_of_section = folder.join(format!("man{section}"));
    fs::create_dir_all(&folder_of_section)?;
    let page = Man::new(command.clone()).section(section).source(concat!("defib ", env!("CARGO_PKG_VERSION")));
    // An empty date is left out of the title line, and the source would take its place.
    page.date(" ").generate_to(folder_of_section)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        write(subcommand, section, folder)?;
    }
    Ok(())
}

//! `jobcell completions` and `jobcell man`, both made from the definition of the command line.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use clap::{Command, CommandFactory, ValueEnum};
use clap_complete::Generator;
use jobcell_agent::api::Code;

use crate::{Result, args::Cli, program};

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

/// HTCondor's command lines are not clap's, so they are taken from the help of the program that reads them.
fn condor_help() -> Result<&'static str> {
    let program = program()?.with_file_name("jobcell-condor");
    let failed = |error| Code::Unavailable.because(format_args!("cannot run {}: {error}", program.display()));
    let help = std::process::Command::new(&program).arg("help").output().map_err(failed)?;
    Ok(String::from_utf8_lossy(&help.stdout).into_owned().leak())
}

fn all_commands(condor: impl FnOnce(Command) -> Command) -> Command {
    let mut all = Cli::command().disable_help_subcommand(true).mut_subcommand("condor", condor);
    all.build();
    all
}

pub fn completions(shell: Shell) -> Result {
    let names = condor_help()?.lines().filter_map(|line| line.strip_prefix("jobcell condor ")?.split(' ').next());
    let files = clap::Arg::new("arguments").num_args(0..).value_hint(clap::ValueHint::AnyPath);
    let all = all_commands(|condor| condor.subcommands(names.map(|name| Command::new(name).arg(&files))));
    let shell = match shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    let mut script = Vec::new();
    shell.try_generate(&all.bin_name("jobcell"), &mut script)?;
    io::stdout().write_all(&script)?;
    Ok(0)
}

pub fn pages(directory: &Path) -> Result {
    let help = condor_help()?.replace("\njobcell ", "\n\njobcell ").leak();
    let all = all_commands(|condor| condor.after_long_help(&*help));
    let written = fs::create_dir_all(directory).and_then(|()| write_pages(&all, directory));
    written.map_err(|error| Code::Invalid.because(format_args!("cannot write to {}: {error}", directory.display())))?;
    Ok(0)
}

fn write_pages(command: &Command, directory: &Path) -> io::Result<()> {
    let source = concat!("jobcell ", env!("CARGO_PKG_VERSION"));
    clap_mangen::Man::new(command.clone()).source(source).manual("jobcell manual").generate_to(directory)?;
    command.get_subcommands().filter(|it| !it.is_hide_set()).try_for_each(|it| write_pages(it, directory))
}

use clap::CommandFactory;
use std::io::Write;

#[derive(clap::Args)]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn run(arguments: Arguments) -> anyhow::Result<u8> {
    // The generator panics on a write error, such as a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(
        arguments.shell,
        &mut crate::commands::Cli::command(),
        "kerntally",
        &mut script,
    );
    std::io::stdout().write_all(&script)?;
    Ok(0)
}

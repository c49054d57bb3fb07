//! The `kerntally` command: one file in `commands/` per subcommand, one in `views/` per view.
//!
//! The modules are listed in layers. Each imports only from the layers before its own.

mod arguments;
mod embedded;
mod errors;
mod gpu;
mod nsys;
mod path_index;
mod perfetto;

mod destination;
mod flags;
mod results;

mod diff;
mod import;
mod live;

mod launch;
mod views;

mod html;
mod metrics_server;
mod newest;
mod top;

mod commands;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};
use commands::Cli;
use errors::{FAILURE, is_closed_pipe, say};
use std::process::ExitCode;

fn main() -> ExitCode {
    let outcome = parse().command.run();
    ExitCode::from(outcome.unwrap_or_else(|error| {
        if error.downcast_ref().is_some_and(is_closed_pipe) {
            return 0;
        }
        say(format!("{error:#}"));
        error.downcast_ref().map_or(FAILURE, launch::StartError::exit_status)
    }))
}

/// Like `Cli::parse`, but a mistake gets one line.
fn parse() -> Cli {
    let words = arguments::with_switch_values(std::env::args_os());
    let matches = arguments::forgiving(Cli::command()).try_get_matches_from(words);
    matches.and_then(|matches| Cli::from_arg_matches(&matches)).unwrap_or_else(|error| {
        if !error.use_stderr()
            || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        {
            error.exit();
        }
        let text = error.to_string();
        let is_advice = |line: &&str| line.starts_with("Usage:") || line.starts_with("For more");
        let lines = text.trim_start_matches("error: ").lines().take_while(|line| !is_advice(line));
        let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
        say(format!("{}; see --help", words.join(" ")));
        std::process::exit(FAILURE.into());
    })
}

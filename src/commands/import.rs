use crate::errors::say;
use crate::flags::Flags;
use crate::import::OpenReport;
use crate::launch::{self, Folder};
use crate::results::{self, Results};
use crate::views::{self, Options, Screen};
use anyhow::{Context, Result, ensure};
use kerntally_collector::output::write_results;
use kerntally_collector::settings::{Settings, mistyped_variables};
use std::io::{BufWriter, stdout};
use std::path::{Path, PathBuf};

/// The settings that only a running program has a use for.
const NOT_FOR_IMPORTS: [&str; 12] = [
    "no-preload",
    "cupti",
    "exit-timeout",
    "flush-interval",
    "nsys",
    "nsys-args",
    "budget",
    "graphs",
    "start-paused",
    "hardware",
    "hardware-interval",
    "hardware-path",
];

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kerntally import report.nsys-rep -o out",
    mut_args = |flag: clap::Arg| match flag.get_id().as_str() {
        "output" => flag.help("Folder for the results [default: kerntally-<FILE's name>]").long_help(None),
        name if NOT_FOR_IMPORTS.contains(&name) => flag.hide(true),
        _ => flag,
    }
)]
pub struct Arguments {
    /// A .nsys-rep report, which needs nsys, or its SQLite export
    file: PathBuf,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let mut settings = arguments.flags.resolve()?;
    mistyped_variables().iter().for_each(say);
    let name = arguments.file.file_stem().unwrap_or_default().to_string_lossy();
    let folder = settings.output.get_or_insert_with(|| format!("kerntally-{name}").into()).clone();
    let is_new = !folder.exists();
    std::fs::create_dir_all(&folder).with_context(|| Folder::cannot_use(&folder))?;
    let imported = import(&arguments.file, &folder, &settings).inspect_err(|_| {
        let _ = is_new && std::fs::remove_dir(&folder).is_ok();
    });
    let Some(results) = imported? else { return Ok(0) };
    say(format!("results are in {}", folder.display()));
    views::show(&results, &Options::default(), Screen::of(stdout()), BufWriter::new(stdout()))?;
    Ok(0)
}

/// `--force` removes nothing until the whole file has proved good. Returns the merged results,
/// unless another rank of the job shows them.
fn import(file: &Path, folder: &Path, settings: &Settings) -> Result<Option<Results>> {
    let source = OpenReport::open(file, folder, settings)?;
    let may_join = settings.force || settings.append || Folder::is_shared(settings);
    ensure!(
        may_join || source.has_companions() || results::files_in(folder)?.is_empty(),
        "{}: it holds other results; choose another with -o, add to them with --append, or replace them with --force",
        Folder::cannot_use(folder)
    );
    let import = source.read(settings)?;
    if import.completes_a_run() {
        import.store(folder, None)?;
        return merge(folder, launch::still_running(&[folder.into()], None)).map(Some);
    }
    let prepared = Folder::prepare(settings)?;
    if let Err(error) = import.store(folder, Some(prepared.member.attempt)) {
        prepared.abandon();
        return Err(error);
    }
    let merged = prepared.member.finish(Vec::new(), false, |turn| {
        let results = merge(folder, Vec::from_iter(launch::survivors::reason(&turn.survivors)))?;
        Ok(turn.should_show.then_some(results))
    });
    merged.unwrap_or(Ok(None))
}

fn merge(folder: &Path, still_running: Vec<String>) -> Result<Results> {
    let mut results = results::load(&results::files_in(folder)?, |_, _| true);
    results.run.missing.extend(still_running);
    results.unreadable.iter().for_each(say);
    write_results(folder, &results.profile, &results.run)
        .with_context(|| format!("cannot write the merged files in {}", folder.display()))?;
    Ok(results)
}

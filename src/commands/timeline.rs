use crate::destination::Output;
use crate::errors::{FAILURE, say};
use crate::newest::or_newest;
use crate::perfetto::{self, Converter, KernelNames, PacketWriter};
use crate::results;
use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish};
use kerntally_collector::base::kernel_names;
use kerntally_collector::base::text::counted;
use kerntally_collector::files::profile_file::ReadError;
use kerntally_collector::files::timeline_file::{FILE_NAME, Reader};
use kerntally_collector::profile::Process;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "Example:
  kerntally run --timeline -o out -- python train.py
  kerntally timeline out -o trace.pftrace

Open the trace in Perfetto's viewer, ui.perfetto.dev.")]
pub struct Arguments {
    /// Folders of runs or of single processes [default: the newest results here]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// The trace to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "trace.pftrace")]
    output: PathBuf,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let output = Output::new(arguments.output, &perfetto::is_trace)?;
    ensure!(
        !(output.is_stdout() && io::stdout().is_terminal()),
        "a trace is no text for a terminal; name a file with -o"
    );
    let mut timelines = Vec::new();
    let results = results::load(&results::find(&or_newest(arguments.folders))?, |file, profile| {
        let timeline = file.with_file_name(FILE_NAME);
        timelines.extend(profile.processes.first().map(|process| (timeline, process.clone())));
        true
    });
    results.unreadable.iter().for_each(say);
    let without = timelines.extract_if(.., |(file, _)| !file.exists()).count();
    ensure!(!timelines.is_empty(), "no timeline was recorded; run or import again with --timeline");
    if without > 0 {
        say(format!("{} without a timeline left out", counted(without as u64, "process")));
    }
    timelines.sort_by_key(|(_, process)| (process.rank, process.start));

    let mangled = results.profile.names;
    let readable = kernel_names::readable(&mangled);
    let mut kernels: KernelNames = mangled.into_iter().zip(readable).collect();
    let bytes = timelines.iter().filter_map(|(file, _)| file.metadata().ok()).map(|m| m.len());
    let bar = ProgressBar::new(bytes.sum()).with_finish(ProgressFinish::AndClear);
    let (mut slices, mut is_whole) = (0, results.unreadable.is_empty());
    let written = output.write(|out| {
        let mut writer = PacketWriter::new(out);
        for (file, process) in &timelines {
            let mut converter = Converter::new(&mut writer, process, &mut kernels)?;
            let damage = convert(file, &mut converter, &bar)?;
            converter.finish()?;
            is_whole &= bar.suspend(|| explain(file, process, damage));
        }
        slices = writer.slices;
        Ok(())
    });
    drop(bar);
    written?;
    say(format!("wrote {} to {output}", counted(slices, "slice")));
    Ok(if is_whole { 0 } else { FAILURE })
}

/// Converts as much as can be read, and returns what stopped that.
fn convert(
    file: &Path,
    converter: &mut Converter<impl Write>,
    bar: &ProgressBar,
) -> io::Result<Option<ReadError>> {
    let mut reader = match Reader::open(file) {
        Ok(reader) => reader,
        Err(error) => return Ok(Some(error)),
    };
    loop {
        match reader.next_section() {
            Ok(Some((entries, bytes))) => {
                entries.into_iter().try_for_each(|entry| converter.add(entry))?;
                bar.inc(bytes);
            }
            other => return Ok(other.err()),
        }
    }
}

/// Says why a timeline ends early, if it does. Returns false if the file is to blame.
fn explain(file: &Path, process: &Process, damage: Option<ReadError>) -> bool {
    let missing = process.counts.unwritten_slices;
    let (reason, is_expected) = match damage {
        None | Some(ReadError::CutShort) if !process.finished => {
            ("the process was killed or is still running".into(), true)
        }
        None | Some(ReadError::CutShort) if missing > 0 => {
            (format!("{} not written", counted(missing, "slice")), true)
        }
        None => return true,
        Some(error) => (error.to_string(), false),
    };
    say(format!("{} ends early: {reason}", file.display()));
    is_expected
}

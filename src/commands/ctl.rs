use crate::errors::{FAILURE, say};
use crate::launch::{has_died, has_running_launcher, take_lock};
use crate::results;
use anyhow::{Context, Result, ensure};
use kerntally_collector::base::text::{counted, time_stamp};
use kerntally_collector::base::unique::unique_suffix;
use kerntally_collector::files::control::{
    self, ANSWER_NAME, ControlAction, ControlAnswer, ControlRequest, REQUEST_NAME,
};
use kerntally_collector::files::profile_file;
use kerntally_collector::output::write_results;
use kerntally_collector::profile::Process;
use kerntally_collector::settings::parse;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

const POLL: Duration = Duration::from_millis(20);
/// A living process has looked at the request by then, so from then on the silent ones are checked.
const GRACE: Duration = Duration::from_secs(1);
const MAX_NAMED: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Example:
  kerntally run --start-paused -o out -- python serve.py &
  kerntally ctl out resume; sleep 60; kerntally ctl out pause
  kerntally report $(kerntally ctl out snapshot)")]
pub struct Arguments {
    /// The running job's folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[arg(value_enum)]
    action: Verb,
    /// Make the next snapshot start from this one. The job's own totals stay whole
    #[arg(long)]
    reset: bool,
    /// How long to wait for every process to answer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = |text: &str| parse::duration(text.as_ref()))]
    timeout: Duration,
}

/// What to ask of the job.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Verb {
    /// Stop timing and recording
    Pause,
    /// Time and record again
    Resume,
    /// Write the results so far in a new folder under DIR/snapshots, and print its path
    Snapshot,
}

/// A process whose profile was not final.
struct Running {
    file: PathBuf,
    process: Process,
}

impl Running {
    fn answer(&self, request: &ControlRequest) -> Option<ControlAnswer> {
        let answer = control::read::<ControlAnswer>(&self.file.with_file_name(ANSWER_NAME));
        answer.filter(|answer| answer.id == request.id)
    }

    /// Whether it has ended or was killed.
    fn is_gone(&self) -> bool {
        has_died(&self.file, &self.process)
            || profile_file::read(&self.file)
                .is_ok_and(|it| it.processes.iter().all(|process| process.finished))
    }

    fn name(&self) -> String {
        let rank = self.process.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
        format!("{rank}{}:{}", self.process.host, self.process.pid)
    }
}

fn running_in(folder: &Path) -> Result<Vec<Running>> {
    let files =
        results::files_in(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    ensure!(
        folder.is_dir() && !folder.join(profile_file::FILE_NAME).exists(),
        "{} is not a job's folder; name the one that holds a folder for each process",
        folder.display()
    );
    let mut running = Vec::new();
    results::load(&files, |file, profile| {
        let unfinished = profile.processes.iter().filter(|process| !process.finished);
        running.extend(
            unfinished.map(|process| Running { file: file.into(), process: process.clone() }),
        );
        false
    });
    Ok(running)
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { folder, action: verb, reset, timeout } = arguments;
    ensure!(!reset || verb == Verb::Snapshot, "--reset is only for a snapshot");
    let running = running_in(&folder)?;
    // A job can be steered while its program is still starting.
    let is_starting = verb != Verb::Snapshot && has_running_launcher(&folder);
    let nothing_runs = format!("no profiled process is running in {}", folder.display());
    ensure!(is_starting || !running.is_empty(), "{nothing_runs}");

    // There is one request file, so a request must be answered before the next replaces it.
    let _turn = take_lock(&folder, "ctl-lock", timeout)
        .with_context(|| format!("cannot write in {}", folder.display()))?
        .context("another `kerntally ctl` is still waiting for this job")?;
    let path = folder.join(REQUEST_NAME);
    let (action, paused) = match verb {
        Verb::Pause => (ControlAction::Pause, Some(true)),
        Verb::Resume => (ControlAction::Resume, Some(false)),
        Verb::Snapshot => (
            ControlAction::Snapshot { reset },
            control::read::<ControlRequest>(&path).and_then(|it| it.paused),
        ),
    };
    let time = time_stamp(humantime::format_rfc3339_millis(SystemTime::now()), "-");
    let request = ControlRequest { id: format!("{time}-{:.4}", unique_suffix()), action, paused };
    control::write(path.clone(), &request)
        .with_context(|| format!("cannot write {}", path.display()))?;

    let (done, problems) = wait_for_answers(running, &request, timeout);
    ensure!(is_starting || done > 0 || !problems.is_empty(), "{nothing_runs}");
    problems.iter().take(MAX_NAMED).for_each(say);
    if problems.len() > MAX_NAMED {
        say(format!("and {} more", problems.len() - MAX_NAMED));
    }
    let processes = counted(done, "process");
    match verb {
        Verb::Pause | Verb::Resume if !problems.is_empty() => say(format!(
            "done in only {done} of {}",
            counted(done + problems.len() as u64, "process")
        )),
        Verb::Pause => say(format!("paused {processes}, and any that start later")),
        Verb::Resume => say(format!("resumed {processes}, and any that start later")),
        Verb::Snapshot => merge(&request.snapshot_folder(&folder), &problems)?,
    }
    Ok(if problems.is_empty() { 0 } else { FAILURE })
}

/// Returns how many did as they were asked, and a line for each living one that did not.
fn wait_for_answers(
    mut waiting: Vec<Running>,
    request: &ControlRequest,
    timeout: Duration,
) -> (u64, Vec<String>) {
    let (began, mut checked) = (Instant::now(), Instant::now());
    let (mut done, mut problems) = (0, Vec::new());
    while !waiting.is_empty() && began.elapsed() < timeout {
        std::thread::sleep(POLL);
        let should_check = checked.elapsed() > GRACE;
        waiting.retain(|running| match running.answer(request).map(|answer| answer.problem) {
            None => !(should_check && running.is_gone()),
            Some(problem) => {
                done += u64::from(problem.is_none());
                problems.extend(problem.map(|problem| format!("{}: {problem}", running.name())));
                false
            }
        });
        if should_check {
            checked = Instant::now();
        }
    }
    problems.extend(
        waiting.iter().map(|running| format!("{}: no answer within --timeout", running.name())),
    );
    (done, problems)
}

fn merge(folder: &Path, problems: &[String]) -> Result<()> {
    let files = results::find(&[folder.into()]).ok().context("no process wrote its snapshot")?;
    let mut results = results::load(&files, |_, _| true);
    results.run.missing.extend_from_slice(problems);
    write_results(folder, &results.profile, &results.run)
        .with_context(|| format!("cannot write the merged files in {}", folder.display()))?;
    Ok(stdout().write_all(&[folder.as_os_str().as_encoded_bytes(), b"\n"].concat())?)
}

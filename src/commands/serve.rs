use crate::destination::Output;
use crate::errors::say;
use crate::live::Watcher;
use crate::metrics_server::{self, Latest};
use crate::newest::or_newest;
use crate::views::prometheus::{Exporter, FIXED_SERIES};
use anyhow::{Result, anyhow};
use std::collections::HashSet;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, SystemTime};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9462";

#[derive(clap::Args)]
pub struct Arguments {
    /// Folders of runs, which need not exist yet [default: the newest results here]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Where to answer /metrics [default: 127.0.0.1:9462, or nowhere with --textfile]
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<String>,
    /// Keep the metrics in this file, for node_exporter
    #[arg(long, value_name = "FILE")]
    textfile: Option<PathBuf>,
    /// Write --textfile once and exit
    #[arg(long, requires = "textfile", conflicts_with = "listen")]
    once: bool,
    /// How often the folders are read
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = super::top::interval)]
    interval: Duration,
    /// The most series; the ranges with the least GPU time are left out
    #[arg(long, value_name = "N", default_value_t = 5000)]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(FIXED_SERIES)..))]
    max_series: u32,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { folders, listen, textfile, .. } = arguments;
    let is_ours = |head: &[u8]| head.starts_with(b"# HELP kerntally_");
    let textfile = textfile.map(|path| Output::new(path, &is_ours)).transpose()?;
    let folders = or_newest(folders);
    if arguments.once {
        crate::results::find(&folders)?;
    }
    let waiting = super::top::waiting_for(&folders);
    let mut watcher = Watcher::new(folders, Duration::ZERO, false);
    let mut exporter = Exporter::new(arguments.max_series as usize);
    let mut address = listen.or(textfile.is_none().then(|| DEFAULT_ADDRESS.into()));
    let (latest, mut said) = (Latest::default(), None::<HashSet<String>>);
    loop {
        let now = watcher.look(SystemTime::now());
        let text = exporter.render(&now)?;
        let mut news: HashSet<_> = now.unreadable.into_iter().collect();
        news.extend(now.processes.is_empty().then(|| waiting.clone()));
        match textfile.as_ref().map(|file| file.write(|out| out.write_all(text.as_bytes()))) {
            Some(Err(error)) if said.is_none() => return Err(error),
            Some(Err(error)) => drop(news.insert(format!("{error:#}"))),
            _ => {}
        }
        latest.set(text);
        // Only now, since a first scrape with nothing in it would look like a fall.
        if let Some(address) = address.take() {
            let bound = metrics_server::listen(&address, latest.clone()).map_err(|error| {
                anyhow!(
                    "cannot listen on {address}: {error}; give --listen such as {DEFAULT_ADDRESS}"
                )
            })?;
            say(format!("serving http://{bound}/metrics"));
        }
        news.difference(&said.unwrap_or_default()).for_each(say);
        if arguments.once {
            return Ok(if news.is_empty() { 0 } else { crate::errors::FAILURE });
        }
        said = Some(news);
        thread::sleep(arguments.interval);
    }
}

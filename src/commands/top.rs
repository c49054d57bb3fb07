use crate::live::Watcher;
use crate::newest::or_newest;
use crate::top::{TopView, draw};
use anyhow::{Result, ensure};
use kerntally_collector::settings::parse;
use nix::sys::signal::{SigSet, Signal, raise};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use std::io::{IsTerminal, stdout};
use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, SystemTime};

#[derive(clap::Args)]
pub struct Arguments {
    /// Folders of runs, which need not exist yet [default: the newest results here]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// How often the folders are read
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// The time that recent figures cover
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = interval)]
    window: Duration,
}

pub fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    let time = parse::duration(text.as_ref()).ok().filter(|time| allowed.contains(time));
    time.ok_or("it must be a time from 100ms to 1h".into())
}

pub fn waiting_for(folders: &[PathBuf]) -> String {
    let names: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
    format!("waiting for a profile in {}", names.join(", "))
}

/// What wakes the view.
enum News {
    Read(Box<crate::live::Now>),
    Input(std::io::Result<Event>),
    Signal(Signal),
}

pub fn run(mut arguments: Arguments) -> Result<u8> {
    arguments.folders = or_newest(arguments.folders);
    ensure!(stdout().is_terminal(), "top needs a terminal; `kerntally report` prints a table");
    let Arguments { folders, interval, window } = arguments;
    let mut screen = TopView::new(waiting_for(&folders), window);
    screen.has_colour = std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    // They wait until the terminal has been restored.
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    let mut terminal = ratatui::try_init()?;

    let (sender, news) = mpsc::sync_channel(0);
    let (mut watcher, mut pause) = (Watcher::new(folders, window, true), Duration::ZERO);
    keep_sending(&sender, move || {
        thread::sleep(std::mem::replace(&mut pause, interval));
        Some(News::Read(watcher.look(SystemTime::now()).into()))
    });
    keep_sending(&sender, || Some(News::Input(event::read())));
    keep_sending(&sender, move || signals.wait().ok().map(News::Signal));
    let ending = show(&mut terminal, screen, news);
    let _ = terminal.show_cursor();
    let _ = ratatui::try_restore();
    if let Some(signal) = ending? {
        signals.thread_unblock()?;
        raise(signal)?;
    }
    Ok(0)
}

fn keep_sending(sender: &SyncSender<News>, next: impl FnMut() -> Option<News> + Send + 'static) {
    let sender = sender.clone();
    thread::spawn(move || std::iter::from_fn(next).try_for_each(|news| sender.send(news).ok()));
}

/// Returns the signal that ended it, if one did.
fn show(
    terminal: &mut DefaultTerminal,
    mut screen: TopView,
    news: mpsc::Receiver<News>,
) -> Result<Option<Signal>> {
    while !screen.is_done {
        terminal.draw(|frame| draw(frame, &mut screen))?;
        match news.recv()? {
            News::Read(now) => screen.update(*now),
            News::Input(event) => {
                if let Some(it) = event?.as_key_press_event() {
                    screen.press(it);
                }
            }
            News::Signal(signal) => return Ok(Some(signal)),
        }
    }
    Ok(None)
}

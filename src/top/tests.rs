use super::*;
use crate::live::tests::{Job, WINDOW};
use insta::assert_snapshot;
use ratatui::Terminal;
use ratatui::backend::TestBackend;

/// Two ranks that run, and one that stopped saving a minute ago.
fn running() -> TopView {
    let (mut job, mut screen) = (Job::new(), TopView::new(String::new(), WINDOW));
    job.save(2, 1, 20);
    for (second, rank) in (55..=61).flat_map(|second| [(second, 0), (second, 1)]) {
        screen.update(job.save(rank, second, 20 * second));
    }
    screen
}

fn shown(screen: &mut TopView, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw(frame, screen)).unwrap();
    terminal.backend().to_string()
}

fn after(screen: &mut TopView, keys: &str) -> Vec<String> {
    for key in keys.chars() {
        screen.press(KeyEvent::from(match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            key => KeyCode::Char(key),
        }));
    }
    screen.lines.iter().map(|line| line.name.chars().take(4).collect()).collect()
}

#[test]
fn it_fits_three_sizes() {
    for (width, height) in [(48, 10), (80, 24), (140, 30)] {
        assert_snapshot!(format!("{width}x{height}"), shown(&mut running(), width, height));
    }
}

#[test]
fn no_size_is_too_small_and_the_cursor_stays_in_sight() {
    let mut screen = running();
    after(&mut screen, "+jjjjjjjjjjjj");
    for (width, height) in [(1, 0), (1, 1), (3, 50), (200, 2)] {
        shown(&mut screen, width, height);
    }
    let text = shown(&mut screen, 80, 8);
    assert!(text.contains("argmax") && !text.contains("step"), "{text}");
}

#[test]
fn keys_close_open_sort_and_filter() {
    let screen = &mut running();
    assert_eq!(after(screen, "-"), ["step", "eval"]);
    assert_eq!(after(screen, "l"), ["step", "back", "forw", "adam", "eval"]);
    assert_eq!(after(screen, "ssss"), ["eval", "step", "adam", "back", "forw"]);
    assert_eq!(after(screen, "jj\n"), ["eval", "step", "adam", "back", "gemm", "forw"]);
    assert_eq!(after(screen, "/FLASH\n"), ["step", "forw", "atte", "flas"]);
    assert!(after(screen, "/q").is_empty() && !screen.is_done);
    after(screen, "\x1bp");
    let text = shown(screen, 80, 24);
    assert!(text.lines().any(|it| it.contains("rank 2 on node") && it.contains("STALE")), "{text}");
    after(screen, "q");
    assert!(screen.is_done);
}

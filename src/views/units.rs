//! Numbers as people read them.

use kerntally_collector::base::text::{duration, scaled};
use kerntally_collector::profile::KernelSum;

/// The heading of the column that [`margin`] fills.
pub const MARGIN: &str = "±";
/// What stands for a value that is not known.
pub const UNKNOWN: &str = "-";

pub fn time(ns: impl Into<Option<u64>>) -> String {
    ns.into().map_or(UNKNOWN.into(), |ns| duration(ns as f64))
}

/// Marks a figure that rests on `--budget`'s estimates.
pub fn roughly(figure: String, is_estimate: bool) -> String {
    if is_estimate && figure != UNKNOWN { format!("~{figure}") } else { figure }
}

pub fn kernel_time(sum: &KernelSum) -> String {
    roughly(time(sum.known_ns()), sum.is_estimate())
}

/// Half the width of the 95% interval, as a share. It is empty for a time that was measured whole.
pub fn margin(sum: &KernelSum) -> String {
    match sum.margin_ns() {
        Some(margin) => percent(margin, sum.gpu_ns),
        None if sum.is_estimate() => "too few samples".into(),
        None => String::new(),
    }
}

pub fn bytes(count: u64) -> String {
    scaled(
        count as f64,
        &[("B", 1.0), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9), ("TB", 1e12), ("PB", 1e15)],
    )
}

pub fn energy(joules: f64) -> String {
    scaled(
        1e6 * joules,
        &[("µJ", 1.0), ("mJ", 1e3), ("J", 1e6), ("kJ", 1e9), ("MJ", 1e12), ("GJ", 1e15)],
    )
}

/// Six significant digits at most.
pub fn real(value: f64) -> String {
    let rounded: f64 = format!("{value:.5e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e15).contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}

/// A counter's value, which has its unit beside it.
pub fn reading(value: f64) -> String {
    match value {
        1000.0..1e18 => count(value.round() as u64),
        _ => real(format!("{value:.3e}").parse().unwrap_or(value)),
    }
}

pub fn count(number: impl Into<Option<u64>>) -> String {
    number.into().map_or(UNKNOWN.into(), kerntally_collector::base::text::grouped)
}

pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        _ if whole == 0 => UNKNOWN.into(),
        share if part > 0 && share < 0.05 => "<0.1%".into(),
        share => format!("{share:.1}%"),
    }
}

/// A percentage with one decimal, or with up to four where one would show it as none.
pub fn share(share: f64) -> String {
    let percent = 100.0 * share;
    let decimals = (1..=4).find(|&it| percent.abs() * 10f64.powi(it) >= 0.5).unwrap_or(1);
    format!("{percent:.*}%", decimals as usize)
}

pub fn change(by: f64) -> String {
    match by {
        _ if !by.is_finite() => "+∞".into(),
        _ if by.is_sign_negative() => share(by),
        _ => format!("+{}", share(by)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_three_digits_and_round_into_the_next_unit() {
        let shown = [0, 999, 1_234, 99_960, 999_600, 90_000_000_000].map(time);
        assert_eq!(shown, ["0", "999 ns", "1.23 µs", "100 µs", "1.00 ms", "1.50 min"]);
        assert_eq!(time(None), "-");
    }

    #[test]
    fn a_tiny_change_is_not_shown_as_none() {
        let shown = [0.123, -0.000_3, 0.000_02, 0.0, f64::INFINITY].map(change);
        assert_eq!(shown, ["+12.3%", "-0.03%", "+0.002%", "+0.0%", "+∞"]);
    }

    #[test]
    fn a_tiny_share_is_not_shown_as_none() {
        assert_eq!([percent(1, 10_000), percent(0, 5), percent(0, 0)], ["<0.1%", "0.0%", "-"]);
    }
}

//! Numbers as people read them, and text from the profiled program made harmless to show.

use std::borrow::Cow;

/// A time for a file's name, such as `20250131-235959`, with `separator` between its parts.
pub fn time_stamp(time: humantime::Rfc3339Timestamp, separator: &str) -> String {
    time.to_string().replace(['-', ':', 'Z'], "").replace(['T', '.'], separator)
}

/// Spells out control characters, so that a name cannot move a terminal's cursor, recolour it or
/// reorder the text around it.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown.into()
}

/// Replaces whatever is not plainly safe in a file's name.
pub fn file_name_part(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_")
}

/// At most `limit` bytes, ending where a UTF-8 character does.
#[inline]
pub fn cut_at_character(text: &[u8], limit: usize) -> &[u8] {
    if text.len() <= limit {
        return text;
    }
    let starts_a_character = |&end: &usize| text[end] & 0xc0 != 0x80;
    &text[..(limit.saturating_sub(3)..=limit).rfind(starts_a_character).unwrap_or(limit)]
}

/// A CUDA function's name without the `_v2` or `_ptsz` that only tells variants apart.
pub fn function_name(variant: &str) -> &str {
    variant.split_once('_').map_or(variant, |(base, _)| base)
}

/// `1 kernel`, `12,345 kernels`, `2 launches`.
pub fn counted(count: u64, noun: &str) -> String {
    let suffix = match count {
        1 => "",
        _ if noun.ends_with("ch") || noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{suffix}", grouped(count))
}

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Three significant digits in the largest unit that is not too large.
pub fn scaled(value: f64, units: &[(&str, f64)]) -> String {
    let Some(&(unit, size)) = units.iter().rfind(|(_, size)| value >= size * 0.9995) else {
        return "0".into();
    };
    let number = value / size;
    let decimals =
        if size == 1.0 { 0 } else { usize::from(number < 99.95) + usize::from(number < 9.995) };
    format!("{number:.decimals$} {unit}")
}

/// `950 ns`, `12.3 ms`, `2.00 min`.
pub fn duration(ns: f64) -> String {
    const UNITS: [(&str, f64); 6] =
        [("ns", 1.0), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("min", 60e9), ("h", 3600e9)];
    scaled(ns, &UNITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(printable("\x1b[31mred\n\u{202e}é"), "\\u{1b}[31mred\\n\\u{202e}é");
    }

    #[test]
    fn counts_read_as_english() {
        assert_eq!(counted(1, "kernel"), "1 kernel");
        assert_eq!(counted(1_002_003, "launch"), "1,002,003 launches");
    }
}

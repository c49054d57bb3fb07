//! Patterns, which say what names have in common: `step 1` and `step 2` are both `step #`.

use super::limits::NAME_BYTES;
use super::text::cut_at_character;
use regex_lite::Regex;

/// A rule of `--fold`: what a name must match, and its new name.
pub type Fold = (Regex, String);

/// The first rule that matches decides.
pub fn fold(rules: &[Fold], name: &str) -> Option<String> {
    let (groups, replacement) =
        rules.iter().find_map(|rule| Some((rule.0.captures(name)?, &rule.1)))?;
    let mut renamed = String::new();
    groups.expand(replacement, &mut renamed);
    renamed.truncate(cut_at_character(renamed.as_bytes(), NAME_BYTES).len());
    Some(renamed)
}

/// A name's two patterns. They are often the same, or the name itself.
pub struct Patterns {
    /// With `#` for its numbers, UUIDs and hashes.
    pub narrow: String,
    /// With `#` for its file names too.
    pub wide: String,
}

impl Patterns {
    pub fn of(name: &str) -> Self {
        let narrow = without_ids(name);
        Self { wide: without_files(&narrow), narrow }
    }

    pub fn contain(&self, pattern: &[u8]) -> bool {
        self.narrow.as_bytes() == pattern || self.wide.as_bytes() == pattern
    }
}

/// Replaces each number, UUID and hash with `#`.
pub fn without_ids(mut name: &str) -> String {
    let mut pattern = String::with_capacity(name.len());
    while let Some(start) = name.find(|c: char| c.is_ascii_alphanumeric()) {
        pattern.push_str(&name[..start]);
        name = &name[start..];
        let uuid = name.get(..UUID.len()).filter(|text| is_uuid(text));
        let word = name.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or(name);
        if uuid.is_some() || is_hash(word) {
            pattern.push('#');
        } else {
            for run in runs(word) {
                pattern.push_str(if is_number(run) { "#" } else { run });
            }
        }
        name = &name[uuid.unwrap_or(word).len()..];
    }
    pattern + name
}

const UUID: &str = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

fn is_uuid(text: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| match wanted {
        b'x' => byte.is_ascii_hexdigit(),
        _ => byte == wanted,
    };
    text.bytes().zip(UUID.bytes()).all(fits)
}

/// The least lengths keep `bf16`, `decade` and `Conv2dBatchNorm2d` from being hashes.
fn is_hash(word: &str) -> bool {
    let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let numbers = runs(word).filter(|run| is_number(run)).count();
    match word.strip_prefix("0x") {
        Some(digits) if is_hex(digits) => true,
        _ if is_hex(word) => word.len() >= if numbers > 0 { 6 } else { 8 },
        _ => word.len() >= 20 && numbers >= 3,
    }
}

fn is_number(run: &str) -> bool {
    run.starts_with(|c: char| c.is_ascii_digit())
}

/// The runs of digits and of letters in a word.
fn runs(mut word: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = word.find(|c: char| c.is_ascii_digit() != is_number(word));
        let run;
        (run, word) = word.split_at(end.unwrap_or(word.len()));
        Some(run).filter(|run| !run.is_empty())
    })
}

/// A file keeps its extension, and a path that has none keeps its folders. So a pattern does not
/// also fit every other name that has a dot or a slash in it.
fn without_files(name: &str) -> String {
    const MAX_EXTENSION: usize = "safetensors".len();
    let is_separator = |c: char| c.is_whitespace() || ":=,;()[]{}<>\"'".contains(c);
    let is_extension = |text: &str| {
        (1..=MAX_EXTENSION).contains(&text.len())
            && text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'#')
    };
    let mut pattern = String::with_capacity(name.len());
    for piece in name.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        let file =
            word.rsplit_once('.').filter(|(stem, end)| !stem.is_empty() && is_extension(end));
        let in_folder =
            word.rsplit_once('/').filter(|(folder, file)| !folder.is_empty() && !file.is_empty());
        match (file, in_folder) {
            (Some((_, extension)), _) => pattern.extend(["#.", extension]),
            (None, Some((folder, _))) => pattern.extend([folder, "/#"]),
            (None, None) => pattern.push_str(word),
        }
        pattern.push_str(&piece[word.len()..]);
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_files_are_left_out_and_words_are_kept() {
        let cases = [
            ("step 12", "step #", "step #"),
            ("req-550E8400-e29b-41d4-a716-44665544000a é", "req-# é", "req-# é"),
            ("git 9fceb02 deadbeef 0xff", "git # # #", "git # # #"),
            ("job 01ARZ3NDEKTSV4RRFFQ69G5FAV", "job #", "job #"),
            ("fc1 bf16 decade Conv2dBatchNorm2d", "fc# bf# decade Conv#dBatchNorm#d", ""),
            ("load(/data/cat_01.jpg)", "load(/data/cat_#.jpg)", "load(#.jpg)"),
            ("file=größe.mp3, done.", "file=größe.mp#, done.", "file=#.mp#, done."),
            ("GET /api/users/ann", "GET /api/users/ann", "GET /api/users/#"),
            ("GET /health", "GET /health", ""),
            ("layers.3", "layers.#", ""),
        ];
        for (name, narrow, wide) in cases {
            let wide = if wide.is_empty() { narrow } else { wide };
            let patterns = Patterns::of(name);
            assert_eq!((&*patterns.narrow, &*patterns.wide), (narrow, wide));
            // A merge folds rows that are folded already.
            assert_eq!(Patterns::of(narrow).wide, wide);
            assert_eq!(Patterns::of(wide).wide, wide);
        }
    }
}

//! Shortens names by leaving out the words that say least.

use kerntally_collector::profile::path_texts::SEPARATOR;
use std::collections::{BTreeMap, BTreeSet};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Many kernels have these in their names.
const COMMONPLACE: [&str; 19] = [
    "at",
    "cublas",
    "cuda",
    "cudnn",
    "cutlass",
    "elementwise",
    "execute",
    "functor",
    "impl",
    "kernel",
    "kernel2",
    "native",
    "sm80",
    "sm90",
    "sm100",
    "unrolled",
    "vectorized",
    "void",
    "xmma",
];
/// A word with one of these in it names a type of number.
const TYPES: [&str; 14] = [
    "f16", "f32", "f64", "fp4", "fp8", "fp16", "fp32", "fp64", "e4m3", "e5m2", "float", "half",
    "double", "int8",
];

/// How much a word says. The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    InMiddleStep,
    Commonplace,
    Usual,
    InLastStep,
    Type,
    /// It tells the name from another.
    Telling,
}

/// A word of a name, with the punctuation after it. `CamelCase` is two.
struct Word<'a> {
    text: &'a str,
    step: usize,
}

impl<'a> Word<'a> {
    fn bare(&self) -> &'a str {
        self.text.trim_end_matches(is_separator)
    }
}

fn is_separator(c: char) -> bool {
    "_ <>,:()".contains(c)
}

fn words(name: &str) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    for (step, mut rest) in name.split_inclusive(SEPARATOR).enumerate() {
        while !rest.is_empty() {
            let end = rest.find(is_separator).unwrap_or(rest.len());
            let is_hump =
                |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
            let end = rest.as_bytes()[..end].windows(2).position(is_hump).map_or(end, |at| at + 1);
            let next = rest[end..].find(|c| !is_separator(c)).map_or(rest.len(), |it| end + it);
            words.push(Word { text: &rest[..next], step });
            rest = &rest[next..];
        }
    }
    words
}

/// Each run of words that is left out becomes an ellipsis.
fn joined(words: &[Word], is_kept: &[bool]) -> String {
    let mut text = String::new();
    for (index, word) in words.iter().enumerate() {
        let is_next_kept = is_kept.get(index + 1) == Some(&true);
        match is_kept[index] {
            true if is_kept.get(index + 1) == Some(&false) && !word.text.ends_with(SEPARATOR) => {
                text += word.bare()
            }
            true => text += word.text,
            false if is_next_kept && word.text.ends_with(SEPARATOR) => {
                text.extend(["…", SEPARATOR])
            }
            false if is_next_kept || index + 1 == words.len() => text.push('…'),
            false => {}
        }
    }
    text
}

fn abbreviate(name: &str, width: usize, is_telling: impl Fn(&str) -> bool) -> String {
    // Leaving words out one by one takes time by the square of their number.
    let name = shorten(name, 16 * width);
    let words = words(&name);
    let last_step = words.last().map_or(0, |word| word.step);
    let worth = |word: &Word| {
        let lower = word.bare().to_lowercase();
        match () {
            _ if is_telling(word.bare()) => Worth::Telling,
            _ if (1..last_step).contains(&word.step) => Worth::InMiddleStep,
            _ if TYPES.iter().any(|it| lower.contains(it)) => Worth::Type,
            _ if COMMONPLACE.contains(&&*lower) => Worth::Commonplace,
            _ if word.step > 0 => Worth::InLastStep,
            _ => Worth::Usual,
        }
    };
    // A path loses its outer steps first, each as a whole. Any other name loses its commonplace
    // words from the start, and then its last words.
    let mut order = Vec::from_iter(0..words.len());
    order.sort_by_cached_key(|&at| match worth(&words[at]) {
        Worth::Commonplace => (Worth::Commonplace, words[at].step, at),
        worth => (worth, words[at].step, words.len() - at),
    });
    let mut is_kept = vec![true; words.len()];
    for pair in order.windows(2) {
        let (word, before) =
            (&words[pair[0]], words.get(pair[0] + 1).zip(is_kept.get(pair[0] + 1)));
        let is_amid_step = before.is_some_and(|(it, is_kept)| it.step == word.step && !is_kept);
        if !(is_amid_step && worth(word) == Worth::InMiddleStep)
            && joined(&words, &is_kept).width() <= width
        {
            break;
        }
        is_kept[pair[0]] = false;
    }
    shorten(&joined(&words, &is_kept), width)
}

/// Each name in at most its width. Names that differ still do.
pub fn all(names: &[(&str, usize)]) -> Vec<String> {
    let short = |&(name, width): &(&str, usize)| match name.width() <= width {
        true => name.to_owned(),
        false => abbreviate(name, width, |_| false),
    };
    let mut shown = Vec::from_iter(names.iter().map(short));
    for group in look_alikes(names, &shown) {
        let sets =
            group.iter().map(|&at| BTreeSet::from_iter(words(names[at].0).iter().map(Word::bare)));
        let shared = sets.reduce(|a, b| &a & &b).unwrap_or_default();
        for at in group {
            shown[at] = abbreviate(names[at].0, names[at].1, |word| !shared.contains(word));
        }
    }
    for group in look_alikes(names, &shown) {
        let mut numbers = BTreeMap::new();
        for at in group {
            let next = numbers.len() + 1;
            let number = format!(" [{}]", numbers.entry(names[at].0).or_insert(next));
            shown[at] = shorten(&shown[at], names[at].1.saturating_sub(number.len())) + &number;
        }
    }
    shown
}

/// The groups of indices whose names differ and are shown alike.
fn look_alikes(names: &[(&str, usize)], shown: &[String]) -> Vec<Vec<usize>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (at, text) in shown.iter().enumerate() {
        groups.entry(text).or_default().push(at);
    }
    let differ = |group: &Vec<usize>| group.iter().any(|&at| names[at].0 != names[group[0]].0);
    groups.into_values().filter(differ).collect()
}

fn take_width(
    characters: impl Iterator<Item = char>,
    mut room: usize,
) -> impl Iterator<Item = char> {
    characters.take_while(move |c| {
        room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some()
    })
}

pub fn keep_end(text: &str, width: usize) -> &str {
    let bytes: usize = take_width(text.chars().rev(), width).map(char::len_utf8).sum();
    &text[text.len() - bytes..]
}

/// Cuts the middle, whatever it says.
pub fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let room = width.saturating_sub(1);
    let start: String = take_width(text.chars(), room / 2).collect();
    format!("{start}…{}", keep_end(text, room - start.width()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GEMM: &str =
        "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_execute_kernel__5x_cublas";

    fn at_width(width: usize, names: &[&str]) -> Vec<String> {
        all(&Vec::from_iter(names.iter().map(|&name| (name, width))))
    }

    #[test]
    fn a_kernel_keeps_its_type_and_a_path_its_ends() {
        let copy = "vectorized_elementwise_kernel<bfloat16_copy_kernel_cuda>";
        let apply = "apply_kernel<FusedOptimizerTensorListMetadata>";
        assert_eq!(at_width(24, &[apply]), ["apply…FusedOptimizer…"]);
        let path = "forward > my model > base_model > layers.3";
        assert_eq!(
            at_width(24, &[GEMM, copy, path]),
            ["…gemm_f32f32_f32f32_f32…", "…bfloat16_copy…cuda>", "forward > … > layers.3"]
        );
    }

    #[test]
    fn names_that_differ_never_look_alike() {
        let names = [GEMM, &GEMM.replace("stage3", "stage4"), &GEMM.replace("tn_n", "n_tn"), GEMM];
        assert!(at_width(30, &names[..2])[1].contains("stage4"));
        for width in 8..GEMM.len() {
            let shown = at_width(width, &names);
            assert_eq!((BTreeSet::from_iter(&shown).len(), &shown[0]), (3, &shown[3]), "{shown:?}");
            assert!(shown.iter().all(|it| it.width() <= width), "{shown:?}");
        }
    }
}

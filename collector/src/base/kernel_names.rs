//! Readable names for kernels: demangled in full, and short.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use foldhash::{HashMap, HashSet};

/// The library's default gives up at 16 nested templates, and real kernels have more.
const RECURSION_LIMIT: u32 = 512;
/// A short name shows no more template arguments than this.
const MAX_HINTS: usize = 3;

/// Template arguments that say nothing about what a kernel computes.
const PLAIN_WORDS: &str = "void bool char short int long float double signed unsigned const \
    volatile true false operator lambda anonymous namespace auto array Array tuple complex Half \
    BFloat16 __half __nv_bfloat16 TensorIterator TensorIteratorBase Scalar OffsetCalculator \
    TrivialOffsetCalculator UnaryFunctor AUnaryFunctor BUnaryFunctor BinaryFunctor ReduceOp \
    func_wrapper_t gpu_kernel_impl gpu_kernel_impl_nocast TensorListMetadata \
    TensorListScalarListMetadata";

/// A kernel's two readable names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelName {
    /// No two different kernels of a profile share one.
    pub short: String,
    pub full: String,
}

/// What the names of kernels that exchange data with other processes contain, in lower case.
pub const COMMUNICATION: [&str; 5] =
    ["nccl", "nvshmem", "mscclpp", "cross_device_reduce", "deep_ep"];

/// Whether a kernel exchanges data with other processes, as far as its name tells.
pub fn is_communication(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    COMMUNICATION.iter().any(|part| name.contains(part))
}

/// A name that is not mangled, or that does not demangle, stays as it is.
pub fn demangle(name: &str) -> String {
    let demangled = || {
        let parse = ParseOptions::default().recursion_limit(RECURSION_LIMIT);
        let symbol = Symbol::new_with_options(name, &parse).ok()?;
        let mut text = Bounded(String::new());
        let print = DemangleOptions::new().recursion_limit(RECURSION_LIMIT);
        symbol.structured_demangle(&mut text, &print).ok()?;
        Some(text.0)
    };
    name.starts_with("_Z").then(demangled).flatten().unwrap_or_else(|| name.into())
}

/// Text with a limit on its length. Substitutions let a short symbol expand without end.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > 64 * 1024 { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// The readable names of `mangled`, in its order.
///
/// A short name is the function's own name and its most telling template argument. Kernels that
/// would then look alike get the first arguments in which they differ, and last a number.
pub fn readable(mangled: &[String]) -> Vec<KernelName> {
    let full: Vec<String> = mangled.iter().map(|name| demangle(name)).collect();
    let mut distinct: Vec<&str> = full.iter().map(String::as_str).collect();
    distinct.sort_unstable();
    distinct.dedup();
    let mut drafts: Vec<Draft> = distinct.into_iter().map(Draft::new).collect();

    for _ in 0..MAX_HINTS {
        for_each_clash(&mut drafts, tell_apart);
    }
    let mut short: HashMap<&str, String> = drafts.iter().map(|d| (d.full, d.text())).collect();
    for_each_clash(&mut drafts, |group| {
        for (number, draft) in (1..).zip(group) {
            short.insert(draft.full, format!("{} #{number}", draft.text()));
        }
    });
    let named =
        |full: &String| KernelName { short: short[full.as_str()].clone(), full: full.clone() };
    full.iter().map(named).collect()
}

fn for_each_clash<'a>(drafts: &mut [Draft<'a>], mut action: impl FnMut(&mut [Draft<'a>])) {
    drafts.sort_by(|a, b| (a.base, &a.hints, a.full).cmp(&(b.base, &b.hints, b.full)));
    let groups = drafts.chunk_by_mut(|a, b| (a.base, &a.hints) == (b.base, &b.hints));
    groups.filter(|group| group.len() > 1).for_each(&mut action);
}

/// Gives each draft its first word that not all the others have, or else its word at the first
/// position where they differ.
fn tell_apart(group: &mut [Draft]) {
    let mut holders: HashMap<&str, usize> = HashMap::default();
    for draft in group.iter() {
        let words: HashSet<&str> = draft.words.iter().copied().collect();
        for word in words {
            *holders.entry(word).or_default() += 1;
        }
    }
    let longest = group.iter().map(|draft| draft.words.len()).max().unwrap_or(0);
    let differs = |&at: &usize| group.iter().any(|d| d.words.get(at) != group[0].words.get(at));
    let first_difference = (0..longest).find(differs);
    let size = group.len();
    for draft in group.iter_mut().filter(|draft| draft.hints.len() < MAX_HINTS) {
        let telling = draft.words.iter().find(|word| is_telling(word) && holders[*word] < size);
        let unused = |word: &&&str| !draft.hints.contains(word);
        let positional = || draft.words.get(first_difference?);
        draft.hints.extend(telling.filter(unused).or_else(positional).copied());
    }
}

/// A name that is being shortened.
struct Draft<'a> {
    full: &'a str,
    base: &'a str,
    /// The words after the base: template arguments, then parameters.
    words: Vec<&'a str>,
    hints: Vec<&'a str>,
}

impl<'a> Draft<'a> {
    fn new(full: &'a str) -> Self {
        let (base, rest) = split_at_base(full);
        let arguments = if rest.starts_with('<') { &rest[..closing(rest)] } else { "" };
        let hints = words(arguments).find(|word| is_telling(word)).into_iter().collect();
        Self { full, base, words: words(rest).collect(), hints }
    }

    fn text(&self) -> String {
        match self.hints.as_slice() {
            [] => self.base.into(),
            hints => format!("{}<{}>", self.base, hints.join(", ")),
        }
    }
}

/// The function's unqualified name, and all that follows it.
fn split_at_base(full: &str) -> (&str, &str) {
    let (mut start, mut at) = (0, 0);
    while let Some(offset) = full[at..].find(['<', '(']) {
        let open = at + offset;
        start = full[at..open].rfind([' ', ':']).map_or(start, |gap| at + gap + 1);
        at = open + closing(&full[open..]);
        // `(anonymous namespace)::` and `Class<T>::` only qualify the name.
        if !full[at..].starts_with("::") && start < open {
            return (&full[start..open], &full[open..]);
        }
    }
    (full, "")
}

/// The length of the bracketed text that `text` starts with.
fn closing(text: &str) -> usize {
    let mut depth = 0;
    let end = text.bytes().position(|byte| {
        depth += i32::from(matches!(byte, b'<' | b'(')) - i32::from(matches!(byte, b'>' | b')'));
        depth == 0
    });
    end.map_or(text.len(), |end| end + 1)
}

/// Identifiers and numbers, without their namespaces.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let qualified = text.split(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | ':' | '#'));
    qualified.filter_map(|word| word.rsplit(':').next()).filter(|word| !word.is_empty())
}

fn is_telling(word: &str) -> bool {
    word.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && !PLAIN_WORDS.split_whitespace().any(|plain| plain == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn short(names: &[&str]) -> Vec<String> {
        let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
        readable(&names).into_iter().map(|name| name.short).collect()
    }

    const MUL: &str = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_13BinaryFunctorIfffNS0_\
        15binary_internal10MulFunctorIfEEEESt5arrayIPcLm3EEEEviT0_T1_";

    #[test]
    fn the_short_name_keeps_what_the_kernel_computes() {
        let names = readable(&[MUL.into()]);
        assert_eq!(names[0].short, "vectorized_elementwise_kernel<MulFunctor>");
        assert!(names[0].full.starts_with("void at::native::vectorized_elementwise_kernel<4, "));
    }

    #[test]
    fn qualifiers_are_dropped_and_plain_names_are_kept() {
        let names = [
            "void at::native::(anonymous namespace)::norm<float, true>(int, float*)",
            "Outer<int>::run(int)",
            "triton_poi_fused_add_0",
            "f",
            "",
        ];
        assert_eq!(short(&names), ["norm", "run", "triton_poi_fused_add_0", "f", ""]);
    }

    #[test]
    fn look_alikes_are_told_apart() {
        let names = [
            "void k<4, Add<float>>(int)",
            "void k<4, Add<double>>(int)",
            "void k<2, Add<float>>(int)",
            "void k<4, Mul<float>>(int)",
            "a::same(int)",
            "b::same(int)",
        ];
        let expected =
            ["k<Add, 4, float>", "k<Add, 4, double>", "k<Add, 2>", "k<Mul>", "same #1", "same #2"];
        assert_eq!(short(&names), expected);
    }

    #[test]
    fn deeply_nested_templates_demangle() {
        let mangled = format!("_Z1kI{}i{}Evv", "1AI".repeat(30), "E".repeat(30));
        let demangled =
            std::thread::Builder::new().stack_size(16 << 20).spawn(move || demangle(&mangled));
        assert_eq!(demangled.unwrap().join().unwrap().matches("A<").count(), 30);
    }
}

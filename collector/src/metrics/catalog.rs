//! The names of a chip's metrics, and their units.

use super::roofline;

const MAX_SUGGESTED: usize = 3;
/// How Nsight Compute's metrics begin that come from no counter.
pub const NOT_COUNTERS: [&str; 7] =
    ["launch__", "device__", "derived__", "profiler__", "numa__", "nvlink__", "c2clink__"];
/// How its ways to name several metrics at once begin.
const SELECTORS: [&str; 3] = ["group:", "regex:", "breakdown:"];

/// What a chip offers.
pub struct Catalog<'a> {
    pub bases: Vec<String>,
    pub suffixes: &'a dyn Fn(&str) -> Vec<String>,
    /// In CUPTI's spelling, or `None` for a name that the chip does not have.
    pub unit: &'a dyn Fn(&str) -> Option<String>,
}

impl Catalog<'_> {
    fn has_base(&self, name: &str) -> bool {
        self.bases.iter().any(|base| base == name)
    }

    /// As Nsight Compute spells it, or what to say of a name that is not a whole metric of the
    /// chip.
    pub(super) fn unit_of(&self, name: &str) -> Result<String, String> {
        match (self.unit)(name) {
            Some(cuptis) if !self.has_base(name) => Ok(unit(&cuptis)),
            _ if name.starts_with("launch__") => Err(format!(
                "{name:?} is not a counter. kernels.csv has each kernel's grid, block, registers \
                 and shared memory, and analyze.kernel has such metrics"
            )),
            _ if NOT_COUNTERS.iter().chain(&SELECTORS).any(|prefix| name.starts_with(prefix)) => {
                Err(format!("{name:?} is not a counter, so only Nsight Compute itself has it"))
            }
            _ => Err(format!(
                "this GPU has no metric {name:?}{}; `kerntally metrics` lists them",
                self.suggestions(name)
            )),
        }
    }

    /// The nearest whole names, in brackets, or nothing.
    pub fn suggestions(&self, name: &str) -> String {
        // A few bases have dots of their own.
        let mut prefixes = name.match_indices('.').map(|(at, _)| &name[..at]).chain([name]);
        let base = prefixes.clone().find(|prefix| self.has_base(prefix));
        let stem = base.or(prefixes.next()).unwrap_or(name);
        let forms = |base: &str| {
            let suffixes = (self.suffixes)(base);
            let mut near = nearest(&name[stem.len()..], suffixes.iter().map(String::as_str));
            near.extend(near.is_empty().then(|| usual_suffix(&suffixes).unwrap_or_default()));
            Vec::from_iter(near.into_iter().map(|suffix| format!("{base}{suffix}")))
        };
        let near = base.map(forms).unwrap_or_else(|| {
            let bases = self.bases.iter().map(String::as_str).chain([roofline::NAME]);
            nearest(stem, bases).into_iter().map(|base| forms(base).swap_remove(0)).collect()
        });
        if near.is_empty() { String::new() } else { format!(" (nearest: {})", near.join(", ")) }
    }
}

/// That of a counter, a ratio or a throughput.
pub fn usual_suffix(suffixes: &[String]) -> Option<&'static str> {
    let usual = [".sum", ".pct", ".ratio", ".avg.pct_of_peak_sustained_elapsed"];
    usual.into_iter().find(|usual| suffixes.iter().any(|suffix| suffix == usual))
}

/// The few `choices` that are most like `name`, the best first.
pub fn nearest<'a>(name: &str, choices: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    const MIN_LIKENESS: f64 = 0.5;
    const MAX_COMPARED: usize = 200;
    let name: String = name.chars().take(MAX_COMPARED).collect();
    let scored =
        choices.into_iter().map(|it| (strsim::normalized_damerau_levenshtein(&name, it), it));
    let mut scored = Vec::from_iter(scored.filter(|it| it.0 >= MIN_LIKENESS));
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.into_iter().map(|it| it.1).take(MAX_SUGGESTED).collect()
}

/// One of CUPTI's units, as Nsight Compute spells it.
pub fn unit(cuptis: &str) -> String {
    let spell = |part| match part {
        "nanosecond" => "ns",
        "second" => "s",
        "percent" => "%",
        "instruction" => "inst",
        "cta" => "block",
        "l2_sector" | "lrc_sector" => "sector",
        "l2_request" | "gcc_request" | "lrc_req" => "request",
        _ if str::strip_suffix(part, "_cycle").is_some_and(|clock| clock.len() <= 5) => "cycle",
        _ => part,
    };
    match Vec::from_iter(cuptis.split('/').map(spell))[..] {
        ["cycle", "s"] => "hz".into(),
        ref parts => parts.join("/"),
    }
}

//! Which annotations count, and under what name.

use crate::base::patterns::{Fold, Patterns, fold};
use crate::event::DomainId;
use crate::settings::Settings;
use std::borrow::Cow;

/// What `torch.autograd.profiler.emit_nvtx` puts after a name, each followed by a number.
const COUNTERS: [&str; 2] = [", seq = ", ", op_id = "];
/// What `--domains` calls the domain that has no name.
const DEFAULT_DOMAIN: &str = "default";

/// The settings that leave out or rename ranges and marks.
pub struct Naming {
    strips_counters: bool,
    folds: Vec<Fold>,
    included: Vec<String>,
    excluded: Vec<String>,
    /// By domain id.
    is_left_out: Vec<bool>,
    /// The names of the domains so far.
    domains: Vec<String>,
}

impl Naming {
    pub fn new(settings: &Settings) -> Self {
        let mut naming = Self {
            strips_counters: !settings.keep_counters,
            folds: settings.folds.clone(),
            included: settings.domains.clone(),
            excluded: settings.excluded_domains.clone(),
            is_left_out: Vec::new(),
            domains: Vec::new(),
        };
        naming.add_domain(DomainId::default(), DEFAULT_DOMAIN);
        naming
    }

    pub fn add_domain(&mut self, id: DomainId, name: &str) {
        let index = usize::from(id.0);
        let is_in = |list: &[String]| {
            list.iter().any(|listed| listed.to_lowercase() == name.to_lowercase())
        };
        let is_left_out =
            is_in(&self.excluded) || !(self.included.is_empty() || is_in(&self.included));
        self.is_left_out.resize(self.is_left_out.len().max(index + 1), false);
        self.is_left_out[index] = is_left_out;
        self.domains.push(name.into());
    }

    /// Why no range was kept, if `--domains` names no domain of this process.
    pub fn warning(&self) -> Option<String> {
        const MAX_NAMED: usize = 8;
        let has_none = !self.included.is_empty() && self.is_left_out.iter().all(|&it| it);
        let present = self.domains[..self.domains.len().min(MAX_NAMED)].join(", ");
        has_none.then(|| format!("a process recorded no range: --domains has none of its domains, which are {present}"))
    }

    /// Whether the names that frameworks give their ranges are tidied.
    pub fn tidies(&self) -> bool {
        self.strips_counters
    }

    #[inline]
    pub fn keeps(&self, domain: DomainId) -> bool {
        self.is_left_out.get(usize::from(domain.0)) != Some(&true)
    }

    #[inline]
    pub fn rename<'a>(&self, name: &'a [u8]) -> Cow<'a, [u8]> {
        let may_change = !self.folds.is_empty() || (self.strips_counters && name.contains(&b'='));
        if may_change {
            self.rewrite(&String::from_utf8_lossy(name)).into_bytes().into()
        } else {
            name.into()
        }
    }

    fn rewrite(&self, name: &str) -> String {
        let mut name = name.to_owned();
        if self.strips_counters {
            for counter in &COUNTERS {
                strip(&mut name, counter);
            }
        }
        fold(&self.folds, &name).unwrap_or(name)
    }
}

/// A setting may give a range's name with its domain, and as one of its patterns.
pub fn is_called(wanted: &str, domain: &str, name: &str) -> bool {
    let name = name.trim();
    let bare =
        wanted.strip_prefix(domain).and_then(|rest| rest.strip_prefix(':')).unwrap_or(wanted);
    name == wanted || name == bare || Patterns::of(name).contain(bare.as_bytes())
}

fn strip(name: &mut String, counter: &str) {
    if let Some(start) = name.find(counter) {
        let number = start + counter.len();
        let digits = name[number..].bytes().take_while(u8::is_ascii_digit).count();
        if digits > 0 {
            name.replace_range(start..number + digits, "");
        }
    }
}

//! What names a row and a kernel.

use crate::base::patterns::Patterns;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// The name of whatever did not fit under a limit.
pub const OTHER: &str = "(other)";

/// Stands where a kernel's name would, for a graph launch that was timed as one.
pub const WHOLE_GRAPH: &str = "(whole graph)";

/// An index into [`Profile::rows`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RangeId(pub u32);

/// An index into [`Profile::names`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NameId(pub u32);

impl RangeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl NameId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One step of a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Label {
    pub kind: RowKind,
    /// Empty for the default domain.
    pub domain: String,
    pub name: String,
}

/// Keeps the rows that kerntally makes apart from a range that happens to have the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RowKind {
    Range,
    /// Stands for all its siblings whose names have it as a pattern.
    Folded,
    /// Paths beyond the limit.
    Other,
    /// Ranges or launches whose events were dropped.
    Lost,
    /// Work outside every range.
    NoRange,
}

impl RowKind {
    /// The name of a row that is not a range of the program.
    pub(crate) fn fixed_name(self) -> &'static str {
        match self {
            Self::Range | Self::Folded => "",
            Self::Other => OTHER,
            Self::Lost => "(lost)",
            Self::NoRange => "(no range)",
        }
    }
}

impl Label {
    /// That of the row for paths beyond a limit.
    pub fn other() -> Self {
        Self { kind: RowKind::Other, domain: String::new(), name: OTHER.into() }
    }

    /// The rows that this one joins if they are among its siblings, the widest first.
    pub fn folds(&self) -> impl DoubleEndedIterator<Item = Self> {
        let Patterns { narrow, wide } = Patterns::of(&self.name);
        let is_joinable = |pattern: &String| match self.kind {
            RowKind::Range => true,
            RowKind::Folded => *pattern != self.name,
            _ => false,
        };
        let fold = |name| Self { kind: RowKind::Folded, domain: self.domain.clone(), name };
        [wide, narrow].into_iter().filter(is_joinable).map(fold)
    }

    /// Its name, after its domain if it has one.
    pub fn qualified(&self) -> Cow<'_, str> {
        if self.domain.is_empty() {
            self.name.as_str().into()
        } else {
            format!("{}:{}", self.domain, self.name).into()
        }
    }
}

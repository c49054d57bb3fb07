//! The results, as every view gets them.

use super::options::Options;
use super::units;
use crate::results::Spread;
use kerntally_collector::base::kernel_names::KernelName;
use kerntally_collector::profile::{KernelSum, PathTexts, Profile};

/// What every view works from.
pub struct ViewInput<'a> {
    pub profile: &'a Profile,
    pub options: &'a Options,
    pub names: &'a [KernelName],
    pub paths: &'a PathTexts<'a>,
    pub spread: &'a Spread,
    /// All kernel time, unless kernels could not be timed.
    pub gpu_ns: Option<u64>,
    pub has_estimates: bool,
}

impl ViewInput<'_> {
    /// `value`, unless GPU figures are unknown.
    pub fn gpu<T>(&self, value: T) -> Option<T> {
        self.gpu_ns.map(|_| value)
    }

    pub fn share(&self, ns: u64) -> String {
        units::percent(ns, self.gpu_ns.unwrap_or(0))
    }

    pub fn share_of(&self, sum: &KernelSum) -> String {
        let share = sum.known_ns().map_or(units::UNKNOWN.into(), |ns| self.share(ns));
        units::roughly(share, self.has_estimates)
    }

    /// For a time that is not kept apart from the estimates in it.
    pub fn rough_time(&self, ns: impl Into<Option<u64>>) -> String {
        units::roughly(units::time(ns), self.has_estimates)
    }
}

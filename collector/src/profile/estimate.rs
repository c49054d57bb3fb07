//! Estimates the time of the launches of one kernel in one path that were not timed.
//!
//! A window stands for the gap before it, so its weight `w` is that gap's length over its own. With
//! `y` its time and `n` its count, an unsampled launch is taken to last `Σwy / Σwn`. Kernels that
//! run close together are alike, so the interval comes from the spread between windows, not
//! launches.

use crate::base::stats::{Distribution, Merge, student_95};
use serde::{Deserialize, Serialize};

/// A stretch of launches that were all timed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TimingWindow {
    pub number: u32,
    /// 0 if no launch was left unsampled before it.
    pub weight: f32,
}

/// What a budget's estimate of one kernel in one path rests on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampled {
    pub unsampled: u64,
    /// Over windows, with `y` and `n` weighted: Σy, Σn, Σy², Σyn and Σn².
    sums: [f64; 5],
    /// The number and the weighted time and count of the window that is being added up.
    #[serde(skip)]
    open: (u32, f64, f64),
}

/// What the unsampled launches add.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub ns: f64,
    /// Half the width of a 95% interval, or `None` if too few windows had the kernel.
    pub margin_ns: Option<f64>,
}

impl Sampled {
    pub fn add(&mut self, window: TimingWindow, ns: u64) {
        if window.number != self.open.0 {
            self.close_window();
        }
        let (weight, (_, time, count)) = (f64::from(window.weight), self.open);
        self.open = (window.number, time + weight * ns as f64, count + weight);
    }

    pub(crate) fn close_window(&mut self) {
        self.sums = self.closed();
        self.open = Default::default();
    }

    fn closed(&self) -> [f64; 5] {
        let (_, y, n) = self.open;
        let terms = [y, n, y * y, y * n, n * n];
        std::array::from_fn(|index| self.sums[index] + terms[index])
    }

    /// `None` if no launch was ever timed.
    pub fn estimate(&self, timed: &Distribution) -> Option<Estimate> {
        let ([y, n, yy, yn, nn], unsampled) = (self.closed(), self.unsampled as f64);
        if n == 0.0 {
            return timed.mean().map(|mean| Estimate { ns: unsampled * mean, margin_ns: None });
        }
        // How many windows of equal weight these are worth.
        let (mean, windows) = (y / n, n * n / nn);
        let margin_ns = (windows >= 2.0).then(|| {
            let residuals = (yy - 2.0 * mean * yn + mean * mean * nn).max(0.0);
            let variance = residuals / (n * n) * windows / (windows - 1.0);
            // The unsampled launches are a sample of the program too.
            let both = unsampled * (unsampled + timed.count() as f64);
            student_95(windows - 1.0) * (variance * both).sqrt()
        });
        Some(Estimate { ns: unsampled * mean, margin_ns })
    }

    /// A file's reader must ask.
    pub(crate) fn is_consistent(&self) -> bool {
        self.sums.iter().all(|sum| sum.is_finite() && *sum >= 0.0)
    }
}

impl Merge for Sampled {
    fn merge(&mut self, other: &Self) {
        self.unsampled.merge(&other.unsampled);
        for (sum, term) in self.sums.iter_mut().zip(other.closed()) {
            *sum += term;
        }
    }
}

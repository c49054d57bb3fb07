//! Means, how far chance moves them, and the interval of a change between two.

use kerntally_collector::base::stats::{Distribution, NORMAL_95, student_95};
use kerntally_collector::profile::KernelSum;

/// A side needs this many samples in all, or this many runs, to have an interval.
pub const MIN_SAMPLES: u64 = 5;
pub const MIN_RUNS: usize = 3;

/// A mean and its uncertainty, of one run or of one side.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mean {
    pub value: f64,
    /// Of the mean, not of the samples.
    pub variance: f64,
    pub samples: u64,
}

impl Mean {
    /// `sum` divided among `count` calls or launches, of which `timed` holds those timed whole.
    pub fn per(count: u64, sum: &KernelSum, timed: &Distribution) -> Option<Self> {
        let value = sum.known_ns().filter(|_| count > 0)? as f64 / count as f64;
        let spread = timed.stddev().map_or(0.0, |it| it.powi(2));
        Some(match sum.margin_ns() {
            None if sum.is_estimate() => Self { value, variance: 0.0, samples: 0 },
            None => {
                let samples = timed.count();
                Self { value, variance: spread / samples.max(1) as f64, samples }
            }
            Some(margin) => {
                let guessed = (margin as f64 / NORMAL_95 / count as f64).powi(2);
                Self { value, variance: spread / count as f64 + guessed, samples: count }
            }
        })
    }

    pub fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, variance: self.variance * factor.powi(2), ..self }
    }

    /// The parts of a kernel's launches, each with a weight. The weights add up to 1.
    pub fn weighted(parts: impl IntoIterator<Item = (f64, Self)>) -> Self {
        let mut all = Self::default();
        let mut repeats = 0;
        for (weight, part) in parts {
            all.value += weight * part.value;
            all.variance += weight.powi(2) * part.variance;
            // A part's first sample says nothing about the noise.
            repeats += part.samples.saturating_sub(1);
        }
        Self { samples: repeats + 1, ..all }
    }
}

/// All the runs of one side, which count alike whatever their lengths.
#[derive(Clone, Copy, Debug)]
struct Side {
    value: f64,
    variance: f64,
    freedom: f64,
    /// The variance from run to run, over the squared mean, with its degrees of freedom.
    between: Option<(f64, f64)>,
    has_enough: bool,
}

impl Side {
    fn of(runs: &[Mean]) -> Self {
        let count = runs.len() as f64;
        let sum = |part: &dyn Fn(&Mean) -> f64| runs.iter().map(part).sum::<f64>();
        let value = sum(&|run| run.value) / count;
        let repeats = sum(&|run| run.samples.saturating_sub(1) as f64);
        let spread = sum(&|run| (run.value / value - 1.0).powi(2)) / (count - 1.0);
        let side = Self {
            value,
            variance: sum(&|run| run.variance) / count.powi(2),
            freedom: if repeats > 0.0 { repeats } else { count - 1.0 },
            between: spread.is_finite().then_some((spread, count - 1.0)),
            has_enough: repeats + 1.0 >= MIN_SAMPLES as f64 || runs.len() >= MIN_RUNS,
        };
        side.with_at_least(side.between, count)
    }

    fn with_at_least(self, between: Option<(f64, f64)>, runs: f64) -> Self {
        match between.map(|(spread, freedom)| (spread * self.value.powi(2) / runs, freedom)) {
            Some((variance, freedom)) if variance > self.variance => {
                Self { variance, freedom, ..self }
            }
            _ => self,
        }
    }

    /// A single run is taken to vary as the other side's runs do.
    fn beside(self, other: Self) -> Self {
        if self.between.is_some() { self } else { self.with_at_least(other.between, 1.0) }
    }
}

pub fn mean(runs: &[Mean]) -> Option<f64> {
    (!runs.is_empty()).then(|| Side::of(runs).value)
}

/// As a share of the old value. It is infinite where that was 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub share: f64,
    /// At 95%. There is none with too few samples.
    pub interval: Option<[f64; 2]>,
}

impl Change {
    /// By Welch's t, on the logarithm of the ratio.
    pub fn between(old: &[Mean], new: &[Mean]) -> Option<Self> {
        if old.is_empty() || new.is_empty() {
            return None;
        }
        let (old, new) = (Side::of(old), Side::of(new));
        let (old, new) = (old.beside(new), new.beside(old));
        let ratio = if old.value == new.value { 1.0 } else { new.value / old.value };
        let relative = |side: Side| match side.variance {
            0.0 => 0.0,
            variance => variance / side.value.powi(2),
        };
        let (of_old, of_new) = (relative(old), relative(new));
        let variance = of_old + of_new;
        let freedom =
            variance.powi(2) / (of_old.powi(2) / old.freedom + of_new.powi(2) / new.freedom);
        let factor = (student_95(freedom) * variance.sqrt()).exp();
        let interval = [ratio / factor - 1.0, ratio * factor - 1.0];
        let has_enough = old.has_enough && new.has_enough;
        Some(Self { share: ratio - 1.0, interval: has_enough.then_some(interval) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(values: &[u64]) -> Mean {
        let mut timed = Distribution::default();
        for &value in values {
            timed.add(value);
        }
        Mean::per(timed.count(), &KernelSum::timed(&timed), &timed).unwrap()
    }

    #[test]
    fn the_interval_is_welchs() {
        let (old, new) = (run(&[90, 95, 100, 105, 110]), run(&[180, 190, 200, 210, 220]));
        let [low, high] = Change::between(&[old], &[new]).unwrap().interval.unwrap();
        // Each mean is uncertain by 3.536%, and t is 2.306 at eight degrees of freedom.
        let factor = f64::exp(2.306 * 0.05);
        assert!((low + 1.0 - 2.0 / factor).abs() < 1e-4, "{low}");
        assert!((high + 1.0 - 2.0 * factor).abs() < 1e-4, "{high}");
    }

    #[test]
    fn steady_runs_that_differ_from_each_other_are_noise() {
        let runs = |values: &[u64]| values.iter().map(|&it| run(&[it; 50])).collect::<Vec<_>>();
        let low = |old, new| Change::between(&runs(old), &runs(new)).unwrap().interval.unwrap()[0];
        assert!(low(&[100], &[110]) > 0.099);
        assert!(low(&[90, 100, 110], &[100, 110, 120]) < 0.0);
        assert!(low(&[100], &[100, 110, 120]) < low(&[100, 100, 100], &[100, 110, 120]));
    }

    #[test]
    fn one_call_needs_three_runs() {
        let interval = |runs| Change::between(&vec![run(&[5]); runs], &[run(&[6; 5])])?.interval;
        assert_eq!([1, 2, 3].map(|runs| interval(runs).is_some()), [false, false, true]);
    }
}

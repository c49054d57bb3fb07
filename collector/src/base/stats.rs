//! A summary of many values that merges exactly, in any order.
//!
//! Quantiles come from a sparse log-linear histogram. General sketch libraries keep dense bins,
//! over 1 KB for a single sample, and a profile holds several summaries for each of up to 100,000
//! paths; here a summary costs 16 bytes for each bin in use.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// Each power of two has 2⁶ bins, so a bin's middle is within 1/128 of every value in it.
const PRECISION_BITS: u32 = 6;

/// Anything that adds up associatively and commutatively.
pub trait Merge {
    fn merge(&mut self, other: &Self);
}

/// Saturating, so that a damaged file cannot wrap a total round.
impl Merge for u64 {
    fn merge(&mut self, other: &Self) {
        *self = self.saturating_add(*other);
    }
}

/// The saturating sum of `values`.
pub fn total(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}

/// The count, sum, extremes and histogram of some values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    count: u64,
    sum: u64,
    squares: u128,
    min: u64,
    max: u64,
    /// Bin and count, ascending.
    bins: SmallVec<[(u16, u64); 1]>,
}

impl Distribution {
    pub fn add(&mut self, value: u64) {
        self.add_many(value, 1);
    }

    #[inline]
    pub fn add_many(&mut self, value: u64, count: u64) {
        if count > 0 {
            self.widen(value, value);
            self.count += count;
            self.sum.merge(&value.saturating_mul(count));
            let squares = u128::from(value).pow(2).saturating_mul(count.into());
            self.squares = self.squares.saturating_add(squares);
            self.add_to_bin(bin_of(value), count);
        }
    }

    fn widen(&mut self, min: u64, max: u64) {
        self.min = if self.count == 0 { min } else { self.min.min(min) };
        self.max = self.max.max(max);
    }

    fn add_to_bin(&mut self, bin: u16, count: u64) {
        match self.bins.binary_search_by_key(&bin, |entry| entry.0) {
            Ok(index) => self.bins[index].1.merge(&count),
            Err(index) => self.bins.insert(index, (bin, count)),
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// The sum, unless nothing was measured.
    pub fn known_sum(&self) -> Option<u64> {
        (self.count > 0).then_some(self.sum)
    }

    pub fn min(&self) -> Option<u64> {
        (self.count > 0).then_some(self.min)
    }

    pub fn max(&self) -> Option<u64> {
        (self.count > 0).then_some(self.max)
    }

    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum as f64 / self.count as f64)
    }

    /// With n − 1. The subtraction is done in integers, where it loses nothing.
    pub fn stddev(&self) -> Option<f64> {
        (self.count > 1).then(|| {
            let (squared_sum, count) = (u128::from(self.sum).pow(2), u128::from(self.count));
            let whole = self.squares.saturating_sub(squared_sum / count) as f64;
            let deviations = whole - (squared_sum % count) as f64 / count as f64;
            (deviations.max(0.0) / (count - 1) as f64).sqrt()
        })
    }

    /// The nearest-rank percentile, within 1%.
    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let rank = (u128::from(self.count) * u128::from(percent)).div_ceil(100);
        self.at_rank(u64::try_from(rank).unwrap_or(u64::MAX))
    }

    /// The `rank`th smallest value, counted from 1: exact at both ends, else within 1%.
    pub fn at_rank(&self, rank: u64) -> Option<u64> {
        if rank <= 1 {
            return self.min();
        }
        if rank >= self.count {
            return self.max();
        }
        let mut seen = 0;
        let &(bin, _) = self.bins.iter().find(|(_, count)| {
            seen.merge(count);
            seen >= rank
        })?;
        Some(middle_of(bin).clamp(self.min, self.max))
    }

    /// A value within 1% of those in each bin, and how many they are, ascending.
    pub fn bins(&self) -> impl Iterator<Item = (u64, u64)> {
        self.bins.iter().map(|&(bin, count)| (middle_of(bin).clamp(self.min, self.max), count))
    }

    /// Whether this could have been made by `add` and `merge`. A file's reader must ask.
    pub(crate) fn is_consistent(&self) -> bool {
        self.min <= self.max
            && total(self.bins.iter().map(|entry| entry.1)) == self.count
            && self.bins.is_sorted_by(|a, b| a.0 < b.0)
            && self.bins.last().is_none_or(|last| last.0 <= bin_of(self.max))
    }
}

impl Merge for Distribution {
    fn merge(&mut self, other: &Self) {
        if other.count == 0 {
            return;
        }
        self.widen(other.min, other.max);
        self.count.merge(&other.count);
        self.sum.merge(&other.sum);
        self.squares = self.squares.saturating_add(other.squares);

        // Both lists ascend, so one pass finds every place.
        let mut index = 0;
        for &(bin, count) in &other.bins {
            index += self.bins[index..].iter().take_while(|entry| entry.0 < bin).count();
            match self.bins.get_mut(index) {
                Some(entry) if entry.0 == bin => entry.1.merge(&count),
                _ => self.bins.insert(index, (bin, count)),
            }
        }
    }
}

/// Values below 128 are their own bins. Above, the bin is the exponent and the top bits.
fn bin_of(value: u64) -> u16 {
    let shift = (value | 1).ilog2().saturating_sub(PRECISION_BITS);
    ((u64::from(shift) << PRECISION_BITS) + (value >> shift)) as u16
}

fn middle_of(bin: u16) -> u64 {
    let shift = (u64::from(bin) >> PRECISION_BITS).saturating_sub(1);
    let lowest = (u64::from(bin) - (shift << PRECISION_BITS)) << shift;
    lowest + (1 << shift) / 2
}

/// Implements [`Merge`] by merging each field.
macro_rules! merge_fields {
    ($type:ty: $($field:ident)*) => {
        impl Merge for $type {
            fn merge(&mut self, other: &Self) {
                let Self { $($field),* } = other;
                $(self.$field.merge($field);)*
            }
        }
    };
}
pub(crate) use merge_fields;

/// The scalar payloads of ranges or marks. The last bits of the sum can depend on the order of a
/// merge, as can those of a budget's estimates and of counters, and of nothing else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    pub count: u64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
}

impl Payload {
    pub(crate) fn add(&mut self, value: Option<f64>) {
        if let Some(value) = value.filter(|value| value.is_finite()) {
            self.merge(&Self { count: 1, sum: value, min: value, max: value });
        }
    }
}

impl Merge for Payload {
    fn merge(&mut self, other: &Self) {
        if self.count == 0 {
            *self = *other;
        } else if other.count > 0 {
            self.count.merge(&other.count);
            self.sum += other.sum;
            (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        }
    }
}

/// How many standard errors a 95% interval reaches to each side, where the variance is known.
pub const NORMAL_95: f64 = 1.96;

/// The same with so many degrees of freedom, from Student's t. With no noise at all,
/// `freedom` is not a number.
pub fn student_95(freedom: f64) -> f64 {
    const AS_GOOD_AS_NORMAL: f64 = 10_000.0;
    let student = StudentsT::new(0.0, 1.0, freedom).ok().filter(|_| freedom < AS_GOOD_AS_NORMAL);
    student.map_or(NORMAL_95, |student| student.inverse_cdf(0.975))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn students_t_is_that_of_the_table() {
        for (freedom, table) in [(1.0, 12.706), (2.0, 4.303), (10.0, 2.228), (1e9, 1.960)] {
            assert!((student_95(freedom) - table).abs() < 0.001, "{freedom}");
        }
    }
    use proptest::prelude::*;

    fn of(values: &[u64]) -> Distribution {
        let mut distribution = Distribution::default();
        for &value in values {
            distribution.add(value);
        }
        distribution
    }

    #[test]
    fn a_lone_outlier_shows_in_p99() {
        let mut values = vec![1000; 49];
        values.push(5_000_000);
        assert_eq!(of(&values).percentile(99), Some(5_000_000));
    }

    #[test]
    fn a_small_spread_of_large_values_is_not_rounded_away() {
        let hour = 3_600_000_000_000;
        assert_eq!(of(&[hour, hour + 1, hour + 2]).stddev(), Some(1.0));
        assert_eq!(of(&[hour]).stddev(), None);
    }

    fn values() -> impl Strategy<Value = Vec<u64>> {
        prop::collection::vec((any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift), 1..200)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn percentiles_are_within_one_percent(mut values in values(), percent in 1..=100u8) {
            let found = of(&values).percentile(percent).unwrap();
            values.sort_unstable();
            let exact = values[(values.len() * usize::from(percent)).div_ceil(100) - 1];
            prop_assert!(found.abs_diff(exact) <= exact / 100, "{found} for {exact}");
        }

        #[test]
        fn merging_equals_adding(first in values(), second in values()) {
            let mut merged = of(&first);
            merged.merge(&of(&second));
            prop_assert!(merged.is_consistent());
            prop_assert_eq!(merged, of(&[first, second].concat()));
        }
    }
}

//! From the metrics that were asked for to those that a chip must give, and back.

use super::{Catalog, roofline};
use crate::event::counters::CounterReading;
use indexmap::IndexSet;

/// It is in every pass, so it costs none.
const DURATION: &str = "gpu__time_duration.sum";

/// Indices into [`MetricSelection::sources`], each with its factor.
type Terms = Vec<(usize, f64)>;

/// A metric that was asked for, as a formula over the chip's own.
#[derive(Debug)]
struct SelectedMetric {
    name: String,
    unit: String,
    terms: Terms,
    divisor: Option<usize>,
}

/// The metrics that were asked for, and those that one chip must give for them.
#[derive(Debug)]
pub struct MetricSelection {
    sources: IndexSet<String>,
    metrics: Vec<SelectedMetric>,
}

impl MetricSelection {
    /// The error names what the chip lacks, and the nearest that it has.
    pub fn new(asked: &[String], catalog: &Catalog) -> Result<Self, String> {
        let mut selection = Self { sources: [DURATION.into()].into(), metrics: Vec::new() };
        for name in asked.iter().map(String::as_str) {
            if name == roofline::NAME {
                roofline::METRICS.iter().try_for_each(|part| selection.add(part, catalog))?;
            } else {
                selection.add(name, catalog)?;
            }
        }
        Ok(selection)
    }

    fn add(&mut self, name: &str, catalog: &Catalog) -> Result<(), String> {
        if self.metrics.iter().any(|metric| metric.name == name) {
            return Ok(());
        }
        let mut source = |name: &str| self.sources.insert_full(name.into()).0;
        let (unit, terms, divisor) = match name {
            roofline::OPERATIONS | roofline::INTENSITY => {
                let parts = roofline::operations(&catalog.bases);
                let terms = parts.iter().map(|(part, factor)| (source(part), *factor)).collect();
                let divisor = (name == roofline::INTENSITY).then(|| source(roofline::BYTES));
                (if divisor.is_some() { "op/byte" } else { "op" }.into(), terms, divisor)
            }
            _ => (catalog.unit_of(name)?, vec![(source(name), 1.0)], None),
        };
        self.metrics.push(SelectedMetric { name: name.into(), unit, terms, divisor });
        Ok(())
    }

    pub fn sources(&self) -> Vec<String> {
        self.sources.iter().cloned().collect()
    }

    /// Each metric with its unit.
    pub fn units(&self) -> Vec<(String, String)> {
        self.metrics.iter().map(|metric| (metric.name.clone(), metric.unit.clone())).collect()
    }

    /// The first metric that is counted by patching a kernel's code, which only works on one kernel
    /// at a time.
    pub fn first_patching(&self) -> Option<&str> {
        let patches = |&(source, _): &(usize, f64)| self.sources[source].contains("sass_");
        self.metrics.iter().find(|it| it.terms.iter().any(patches)).map(|it| it.name.as_str())
    }

    /// The duration and the readings, from a value for each of the sources.
    pub fn read(&self, values: &[f64]) -> (f64, Vec<CounterReading>) {
        let reading = |metric: &SelectedMetric| {
            let sum: f64 =
                metric.terms.iter().map(|&(source, factor)| values[source] * factor).sum();
            let value = sum / metric.divisor.map_or(1.0, |source| values[source]);
            let ns = values[0].max(1.0);
            let parts = metric.divisor.map_or([value * ns, ns], |source| [sum, values[source]]);
            CounterReading { metric: metric.name.clone(), unit: metric.unit.clone(), value, parts }
        };
        (values[0], self.metrics.iter().map(reading).collect())
    }
}

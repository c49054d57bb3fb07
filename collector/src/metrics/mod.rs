//! The names of hardware counters, and which of a chip's give the metrics that were asked for.

mod catalog;
pub mod roofline;
mod selection;

pub use catalog::{Catalog, NOT_COUNTERS, nearest, unit, usual_suffix};
pub use selection::MetricSelection;

//! The names of hardware counters, and which of a chip's give the metrics that were asked for.

mod catalog;
mod roofline;
mod selection;

pub use catalog::{Catalog, nearest, unit, usual_suffix};
pub use roofline::DESCRIBED as ROOFLINE;
pub use selection::Selection;

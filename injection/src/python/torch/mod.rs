//! The ranges of `--annotate torch`.
//!
//! Python tells us when it enters and leaves a module, a backward pass or a compiled graph. Inside
//! the last two nothing runs for each module. There a launch finds its module by the autograd node
//! or the generated line that it comes from, and moves the thread's ranges to that.

pub mod autograd;
mod callees;
pub mod compiled;
pub mod ledger;
pub mod objects;
pub mod passes;
pub mod places;
pub mod ranges;
mod scopes;

pub use scopes::{end_backward, enter, enter_again, leave, place_launch};

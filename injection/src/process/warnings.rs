//! Warnings, which are printed once and kept for `run.json`.

use crate::os::stderr;
use std::sync::Mutex;

const MAX_WARNINGS: usize = 32;
/// Room beyond those, which only grave ones may take.
const MAX_GRAVE_WARNINGS: usize = 8;

/// The warnings of one process, in order.
#[derive(Default)]
pub struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub fn warn(&self, message: String) {
        self.warn_within(MAX_WARNINGS, message);
    }

    /// For what the user must hear however many warnings came before.
    pub fn warn_gravely(&self, message: String) {
        self.warn_within(MAX_WARNINGS + MAX_GRAVE_WARNINGS, message);
    }

    fn warn_within(&self, limit: usize, message: String) {
        let Ok(mut warnings) = self.0.lock() else { return };
        if warnings.len() < limit && !warnings.contains(&message) {
            warnings.push(message.clone());
            drop(warnings);
            stderr::eprint_line(&message);
        }
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.0.lock().map(|warnings| warnings.clone()).unwrap_or_default()
    }
}

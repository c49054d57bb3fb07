//! The last line of every report.

use super::Results;
use kerntally_collector::base::text::counted;
use kerntally_collector::profile::{Process, Tracing};

impl Results {
    /// Whether anything was lost, and what.
    pub fn verdict(&self) -> String {
        let counts = self.profile.counts();
        let mut losses = counts.losses();
        let mut add_processes = |is_affected: &dyn Fn(&&Process) -> bool, what: &str| {
            let affected = self.profile.processes.iter().filter(is_affected).count() as u64;
            losses
                .extend((affected > 0).then(|| format!("{} {what}", counted(affected, "process"))));
        };
        add_processes(
            &|it| !it.finished && it.part.is_none() && !self.unsaved.contains(&it.id),
            "killed or still running",
        );
        add_processes(
            &|process| !process.finished && process.part.is_some(),
            "with kernels still running at the snapshot",
        );
        add_processes(
            &|process| process.tracing == Tracing::Unavailable,
            "without CUPTI, so without GPU times",
        );
        let unreadable = self.unreadable.len() as u64;
        losses.extend(
            (unreadable > 0).then(|| format!("{} unreadable", counted(unreadable, "profile"))),
        );
        losses.extend(
            self.run.missing.iter().filter(|line| !self.unreadable.contains(line)).cloned(),
        );

        let mut verdict = if losses.is_empty() {
            "Complete: nothing was lost.".into()
        } else {
            format!("INCOMPLETE: {}.", losses.join("; "))
        };
        let remarks = counts.remarks();
        if !remarks.is_empty() {
            verdict += &format!(" Note: {}.", remarks.join("; "));
        }
        verdict
    }
}

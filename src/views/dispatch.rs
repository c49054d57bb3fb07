//! Makes the view that `--by` names.

use super::grid::Grid;
use super::input::ViewInput;
use super::options::By;
use super::{
    by_detail, by_device, by_hardware, by_idle, by_kernel, by_line, by_metric, by_name, by_path,
    by_process, by_rank, slowest,
};
use kerntally_collector::output::Table;

impl ViewInput<'_> {
    pub fn grid(&self, by: By) -> Grid {
        match by {
            _ if self.options.slowest.is_some() => slowest::grid(self),
            By::Path => by_path::grid(self),
            By::Name => by_name::grid(self),
            By::Kernel => by_kernel::grid(self),
            By::Line => by_line::grid(self),
            By::Idle => by_idle::grid(self),
            By::Process => by_process::grid(self),
            By::Device => by_device::grid(self),
            By::Rank => by_rank::grid(self),
            By::Memory => by_detail::MEMORY.grid(self),
            By::Api => by_detail::API.grid(self),
            By::Mark => by_detail::MARKS.grid(self),
            By::Gauge => by_detail::GAUGES.grid(self),
            By::Hardware => by_hardware::grid(self),
            By::Metric => by_metric::grid(self),
        }
    }

    /// The first rows of another view, if it has any.
    pub fn brief(&self, by: By, rows: usize) -> Option<Grid> {
        let is_collected = by != By::Hardware || self.profile.has_hardware();
        let grid = is_collected
            .then(|| ViewInput { options: &self.options.brief(rows), ..*self }.grid(by));
        grid.filter(|grid| !grid.lines.is_empty())
    }

    pub fn table(&self) -> Table<'_> {
        match self.options.by {
            _ if self.options.slowest.is_some() => slowest::table(self),
            By::Path => by_path::table(self),
            By::Name => by_name::table(self),
            By::Kernel => by_kernel::table(self),
            By::Line => by_line::table(self),
            By::Idle => by_idle::table(self),
            By::Process => by_process::table(self),
            By::Device => by_device::table(self),
            By::Rank => by_rank::table(self),
            By::Memory => by_detail::MEMORY.table(self),
            By::Api => by_detail::API.table(self),
            By::Mark => by_detail::MARKS.table(self),
            By::Gauge => by_detail::GAUGES.table(self),
            By::Hardware => by_hardware::table(self),
            By::Metric => by_metric::table(self),
        }
    }
}

//! `idle.csv`: one row per path, device, cause and line that idle time was charged to.

use super::{Cell, Table};
use crate::profile::{IdleKey, IdleSum, PathTexts, Profile, RangeId, RowKind};

const HEADER: &str = "range_id,path,device,cause,location,idle_ns,gaps";

/// One row of that file.
#[derive(Clone, Copy)]
pub struct IdleRow<'a> {
    /// `None` outside every range.
    pub range: Option<RangeId>,
    pub key: &'a IdleKey,
    pub sum: IdleSum,
}

impl IdleRow<'_> {
    pub fn path(&self, paths: &PathTexts) -> String {
        self.range.map_or(RowKind::NoRange.fixed_name().into(), |id| paths.of(id))
    }
}

pub fn rows(profile: &Profile) -> impl Iterator<Item = IdleRow<'_>> {
    let inside = profile.ids().map(|id| (Some(id), &profile.row(id).totals.idle));
    inside.chain([(None, &profile.idle_outside)]).flat_map(|(range, times)| {
        let mut rows = Vec::from_iter(times.iter().map(|(key, &sum)| IdleRow { range, key, sum }));
        rows.sort_by_key(|row| row.key);
        rows
    })
}

pub fn table<'a>(profile: &'a Profile, rows: impl Iterator<Item = IdleRow<'a>> + 'a) -> Table<'a> {
    let paths = PathTexts::new(profile);
    let outside = profile.no_range();
    let cells = move |row: IdleRow| -> Vec<Cell> {
        vec![
            row.range.or(outside).map(|id| id.0).into(),
            row.path(&paths).into(),
            row.key.device.into(),
            row.key.cause.name().into(),
            row.key.line.as_ref().map(|line| line.location()).into(),
            row.sum.ns.into(),
            row.sum.gaps.into(),
        ]
    };
    Table::new(HEADER, rows.map(cells))
}

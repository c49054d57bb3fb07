//! `ranges.csv`: one row per path.

use super::{Cell, Table};
use crate::profile::{PathTexts, Profile, RangeId};

const HEADER: &str = "id,parent_id,path,name,domain,depth,calls,host_ns,kernels,gpu_ns,\
    self_kernels,self_gpu_ns,busy_ns,span_ns,inferred_kernels,gpu_mean_ns,gpu_stddev_ns,\
    gpu_min_ns,gpu_p50_ns,gpu_p99_ns,gpu_max_ns,payload_count,payload_min,payload_mean,payload_max,\
    estimated,timed_kernels,unknown_kernels,gpu_low_ns,gpu_high_ns,overlap_ns,idle_ns,\
    host_p50_ns,host_p99_ns,estimated_host_ns";
const FIRST_GPU_COLUMN: usize = 8;

pub fn table<'a>(profile: &'a Profile, ids: impl Iterator<Item = RangeId> + 'a) -> Table<'a> {
    let inclusive = profile.inclusive();
    let idle = profile.has_idle().then(|| profile.inclusive_idle_ns());
    let gpu_is_known = profile.gpu_is_known();
    let paths = PathTexts::new(profile);
    let cells = move |id: RangeId| {
        let row = profile.row(id);
        let (calls, own, all) = (&row.totals.calls, row.totals.own(), inclusive[id.index()]);
        // These are sums over only the calls that were timed whole.
        let span = calls.span.known_sum().filter(|_| !all.is_estimate());
        let mut cells: Vec<Cell> = vec![
            id.0.into(),
            row.parent.map(|parent| parent.0).into(),
            paths.of(id).into(),
            row.label.name.as_str().into(),
            row.label.domain.as_str().into(),
            (profile.depth(id) as u64).into(),
            calls.count.into(),
            calls.host.known_sum().into(),
            all.kernels.into(),
            all.known_ns().into(),
            own.kernels.into(),
            own.known_ns().into(),
            span.map(|_| calls.busy_ns).into(),
            span.into(),
            all.inferred.into(),
        ];
        cells.extend(Cell::statistics(&calls.gpu));
        if !gpu_is_known {
            cells[FIRST_GPU_COLUMN..].fill(Cell::Empty);
        }
        cells.extend(Cell::payload(&calls.payload));
        cells
            .extend(Cell::estimate(&all).map(|cell| if gpu_is_known { cell } else { Cell::Empty }));
        cells.push(gpu_is_known.then_some(all.overlap_ns).into());
        cells.push(idle.as_ref().map(|idle| idle[id.index()]).into());
        cells.extend([50, 99].map(|percent| Cell::from(calls.host.percentile(percent))));
        cells.push(calls.estimated_host_ns.into());
        cells
    };
    Table::new(HEADER, ids.map(cells))
}

//! The bounds that keep memory flat whatever a program does. `docs/troubleshooting.md` lists
//! those that users can meet.

/// Longer range names are cut.
pub const NAME_BYTES: usize = 1024;
/// Longer kernel names are cut, and then no longer demangle.
pub const KERNEL_NAME_BYTES: usize = 16 * 1024;
/// Ranges in one thread's path. Deeper ones are counted, and their work goes to the deepest kept.
pub const DEPTH: usize = 128;
/// Start/end ranges that are open at once.
pub const OPEN_RANGES: usize = 65_536;
/// Distinct paths in one process. Floods of names then fold, or go to `(other)`.
pub const PATHS: usize = 100_000;
/// Bytes of distinct kernel names. New ones then go to `(other)`.
pub const KERNEL_NAMES_BYTES: usize = 32 << 20;
/// Rows of `kernels.csv` and its kin in one process. New ones then go to `(other)`.
pub const DETAIL_ROWS: usize = 500_000;
/// Bytes of distinct lines of Python, and as many of distinct chains of functions. New ones then go
/// to `(other)`.
pub const CODE_BYTES: usize = 16 << 20;
/// Shapes of launches that a budget estimates apart. Later ones are estimated with their kernel's.
pub const STRATA: usize = 200_000;
/// Launches, plus the records of graph launches, that wait to be settled.
pub const PENDING_WORK: usize = 400_000;
/// Separate busy intervals that one unfinished call keeps for one device, and operations of one
/// device that wait to be put in order.
pub const INTERVALS: usize = 65_536;
/// Changes of range or activity that are kept of one thread for the gaps that may still come.
pub const HISTORY: usize = 32_768;
/// Pairs of place and cause in a step's lost time. As many more lose their paths' numbers, and
/// later ones keep only their cause.
pub const STEP_PLACES: usize = 4096;
/// Findings of a run, or of one step.
pub const FINDINGS: usize = 5;
/// Siblings of one pattern, such as `step #`. One more, and they fold into one.
pub const ALIKE_SIBLINGS: usize = 1000;
/// Threads whose kernels are kept apart. Later ones share thread id 0.
pub const THREADS: usize = 64;
/// Distinct marks in one path, and distinct kernels whose calls one path counts.
pub const NAMES_IN_ROW: usize = 4096;
/// NVTX domains. Later ones share `(other)`.
pub const DOMAINS: usize = 1024;
/// Distinct gauges. Reports of later ones are only counted.
pub const GAUGES: usize = 256;
/// About the memory of a merge, unless one profile alone needs more. Past it, names fold or go to
/// `(other)`.
pub const MERGED_BYTES: usize = 256 << 20;

//! What the command, the library and the Python package must agree on.

use super::variable;
use std::env::{join_paths, split_paths};
use std::ffi::OsString;
use std::path::Path;

pub const SEARCH_PATH: &str = "PYTHONPATH";
/// The folder of our `sitecustomize`. It is not a setting.
pub const SITE_VARIABLE: &str = "KERNTALLY_PYTHON_SITE";
/// The NVTX domain of those annotations, whose name is not shown.
pub const TORCH_DOMAIN: &str = "kerntally.torch";
/// That of a benchmark's annotations.
pub const BENCHMARK_DOMAIN: &str = "kerntally.benchmark";

/// How many ranges of its name an `annotate` is nested in, which it says in NVTX's category. The
/// upper half tells that from a category of the program's own.
#[inline(always)]
pub fn recursion(category: u32) -> u16 {
    const TAG: u32 = 0x6b74;
    if category >> 16 == TAG { category as u16 } else { 0 }
}

/// [`SEARCH_PATH`] with `site` first, unless that has a colon in it.
pub fn search_path(site: &Path) -> Option<OsString> {
    let others = variable(SEARCH_PATH);
    let others = others.iter().flat_map(split_paths).filter(|path| path != site);
    join_paths([site.into()].into_iter().chain(others)).ok()
}

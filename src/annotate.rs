//! `--annotate torch`: has each Python that starts load our annotations, whether or not its
//! environment has the package. They are embedded, and unpacked as the library is.

use crate::unpack;
use anyhow::{Context, Result};
use kerntally_collector::settings::{Settings, variable};
use std::ffi::OsString;

const SEARCH_PATH: &str = "PYTHONPATH";

macro_rules! sources {
    ($($path:literal)*) => {
        [$(($path, include_bytes!(concat!("../python/kerntally/", $path)).as_slice())),*]
    };
}

const SOURCES: &[(&str, &[u8])] = &sources!(
    "_library.py"
    "_nvtx.py"
    "_site/sitecustomize.py"
    "_torch/__init__.py"
    "_torch/backward.py"
    "_torch/dynamo.py"
    "_torch/ledger.py"
    "_torch/patches.py"
    "_torch/places.py"
);

/// The variable that loads them, if they were asked for.
pub fn variables(settings: &Settings) -> Result<Option<(String, OsString)>> {
    if !settings.annotates_torch {
        return Ok(None);
    }
    let folder = unpack::files("the annotations", SOURCES, settings.output.as_deref())?;
    let (ours, others) = (folder.join("_site"), variable(SEARCH_PATH));
    let others = others.iter().flat_map(std::env::split_paths).filter(|path| *path != ours);
    let joined = std::env::join_paths([ours.clone()].into_iter().chain(others))
        .with_context(|| format!("{SEARCH_PATH} cannot hold {}", ours.display()))?;
    Ok(Some((SEARCH_PATH.into(), joined)))
}

//! `--annotate`: has each Python that starts load our annotations, whether or not its
//! environment has the package. They are embedded, and unpacked as the library is.

use super::unpack;
use anyhow::{Context, Result};
use kerntally_collector::environment::python::{SEARCH_PATH, SITE_VARIABLE, search_path};
use kerntally_collector::settings::Settings;
use std::ffi::OsString;

macro_rules! sources {
    ($($path:literal)*) => {
        [$(($path, include_bytes!(concat!("../../python/kerntally/", $path)).as_slice())),*]
    };
}

const SOURCES: &[(&str, &[u8])] = &sources!(
    "_garbage.py"
    "_library.py"
    "_nvtx.py"
    "_site/sitecustomize.py"
    "_stacks/__init__.py"
    "_stacks/layout.py"
    "_torch/__init__.py"
    "_torch/backward.py"
    "_torch/calls.py"
    "_torch/compiled/__init__.py"
    "_torch/compiled/gradients.py"
    "_torch/compiled/graphs.py"
    "_torch/compiled/launches.py"
    "_torch/compiled/operations.py"
    "_torch/compiled/variables.py"
    "_torch/dynamo.py"
    "_torch/modules.py"
    "_torch/names.py"
    "_torch/patches.py"
    "_torch/replacing.py"
    "_torch/scopes.py"
);

/// The variables that load them, if they were asked for.
pub fn variables(settings: &Settings) -> Result<Vec<(String, OsString)>> {
    if settings.annotate.is_none() {
        return Ok(Vec::new());
    }
    let site = unpack::files("the annotations", SOURCES, settings.output.as_deref())?.join("_site");
    let paths = search_path(&site)
        .with_context(|| format!("{SEARCH_PATH} cannot hold {}", site.display()))?;
    Ok(vec![(SEARCH_PATH.into(), paths), (SITE_VARIABLE.into(), site.into())])
}

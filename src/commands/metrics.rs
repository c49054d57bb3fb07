use crate::gpu::open_driver_unprofiled;
use crate::views::{Screen, catalog};
use anyhow::{Context, Result, anyhow, bail, ensure};
use cupti_sys::counters::{Api, Chip};
use cupti_sys::cupti::Cupti;
use cupti_sys::locate::Surroundings;
use kerntally_collector::metrics::{Catalog, MetricSelection};
use kerntally_collector::settings::Settings;
use regex_lite::RegexBuilder;
use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kerntally metrics dram\n  kerntally metrics dram__bytes")]
pub struct Arguments {
    /// A regular expression for names and descriptions. A metric's own name gives all its forms
    pattern: Option<String>,
    /// The CUDA ordinal of the GPU
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: u32,
    /// A chip such as GH100 in its place, which needs no GPU
    #[arg(long, value_name = "NAME", conflicts_with = "device")]
    chip: Option<String>,
    /// The libcupti to ask [default: KERNTALLY_CUPTI, else the first that `doctor` would find]
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    cupti: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: catalog::Format,
    /// Print only what is wrong with these, if no GPU has them all
    #[arg(long, hide = true, value_delimiter = ',')]
    check: Vec<String>,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let pattern = arguments.pattern.as_deref().unwrap_or_default();
    let regex = RegexBuilder::new(pattern).case_insensitive(true).build();
    let regex = regex.with_context(|| format!("{pattern:?} is no regular expression"))?;
    let mut out = BufWriter::new(stdout().lock());
    if !arguments.check.is_empty() {
        let (devices, api) = (count_devices()?, open(&arguments)?);
        let mut problems = Vec::new();
        for device in 0..devices {
            let chip = Chip::new(api, &api.chip_name(device)?, None)?;
            match with_catalog(&chip, |catalog| MetricSelection::new(&arguments.check, catalog)) {
                Ok(_) => return Ok(0),
                Err(problem) => problems.push(problem),
            }
        }
        write!(out, "{}", problems.first().context("there is no GPU")?)?;
        return Ok(0);
    }

    let (api, name) = match &arguments.chip {
        Some(name) => (open(&arguments)?, name.to_uppercase()),
        None => {
            let without = "--chip NAME lists a chip's metrics without one";
            let count =
                count_devices().with_context(|| format!("no GPU can be used ({without})"))?;
            ensure!(arguments.device < count, "there is no GPU {}, of {count}", arguments.device);
            let api = open(&arguments)?;
            (api, api.chip_name(arguments.device)?)
        }
    };
    let chip = Chip::new(api, &name, None).with_context(|| {
        format!("CUPTI does not know the chip {name:?}, or (as 13.5 does) needs a driver to")
    })?;
    let entries = catalog::entries(&chip, pattern, &regex);
    if entries.is_empty() {
        let problem = with_catalog(&chip, |catalog| catalog.suggestions(pattern));
        bail!("no metric of {name} matches {pattern:?}{problem}");
    }
    catalog::show(&entries, arguments.format, Screen::of(stdout()), &mut out)?;
    out.flush()?;
    Ok(0)
}

fn with_catalog<R>(chip: &Chip, body: impl FnOnce(&Catalog) -> R) -> R {
    body(&Catalog {
        bases: chip.bases(),
        suffixes: &|base| chip.suffixes(base),
        unit: &|name| chip.properties(name).map(|properties| properties.unit),
    })
}

fn count_devices() -> Result<u32> {
    let driver = open_driver_unprofiled()?;
    driver.initialise()?;
    let count = driver.devices()?.len() as u32;
    // CUPTI is about to use it.
    std::mem::forget(driver);
    Ok(count)
}

fn open(arguments: &Arguments) -> Result<&'static Api> {
    let chosen = arguments.cupti.clone();
    let chosen = chosen.or_else(|| Settings::from_variables(|name| std::env::var_os(name)).0.cupti);
    let candidates =
        chosen.map_or_else(|| Surroundings::of_this_process().candidates(), |it| vec![it]);
    let mut first_failure = None;
    for path in &candidates {
        // Unloading CUPTI is not known to be safe.
        let api = Cupti::open(path).map(|cupti| Api::open(Box::leak(Box::new(cupti))));
        match api {
            Ok(Ok(api)) => return Ok(api),
            Ok(Err(error)) => _ = first_failure.get_or_insert(error.to_string()),
            Err(_) if path.is_relative() && candidates.len() > 1 => {}
            Err(reason) => _ = first_failure.get_or_insert(reason),
        }
    }
    Err(anyhow!(
        first_failure
            .unwrap_or("libcupti was not found; `kerntally doctor` says how to get it".into())
    ))
}

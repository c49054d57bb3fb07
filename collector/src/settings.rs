//! Every setting, defined once. `--some-name` and `KERNTALLY_SOME_NAME` both come from [`ALL`].

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

/// The variable that makes a loaded library inert when it is false.
pub const SWITCH: &str = "KERNTALLY";
/// Where a library that was loaded without a launcher puts its results.
pub const DEFAULT_OUTPUT: &str = "kerntally-out";
/// The variables through which the CUDA driver and NVTX load a tool.
pub const INJECTION_VARIABLES: [&str; 2] = ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"];

#[derive(Clone, Debug)]
pub struct Settings {
    pub output: Option<PathBuf>,
    pub cupti: Option<PathBuf>,
    pub exit_timeout: Duration,
    pub flush_interval: Duration,
    /// The text of each value in force, by the setting's name.
    pub spelled: BTreeMap<String, String>,
}

pub struct Setting {
    /// The flag, without its dashes.
    pub name: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
    apply: fn(&mut Settings, &OsStr) -> Result<(), String>,
}

pub const ALL: &[Setting] = &[
    Setting {
        name: "output",
        value_name: "DIR",
        help: "Folder for the results [default: a new kerntally-<time> folder]",
        apply: |settings, value| set(&mut settings.output, Ok(Some(value.into()))),
    },
    Setting {
        name: "cupti",
        value_name: "FILE",
        help: "The libcupti to use [default: the program's own, else the toolkit's]",
        apply: |settings, value| set(&mut settings.cupti, existing_file(value).map(Some)),
    },
    Setting {
        name: "exit-timeout",
        value_name: "TIME",
        help: "How long to wait at exit for kernels that are still running [default: 2s]",
        apply: |settings, value| set(&mut settings.exit_timeout, duration(value)),
    },
    Setting {
        name: "flush-interval",
        value_name: "TIME",
        help: "How often each process saves its profile [default: 1s]",
        apply: |settings, value| set(&mut settings.flush_interval, duration(value)),
    },
];

impl Default for Settings {
    fn default() -> Self {
        Self {
            output: None,
            cupti: None,
            exit_timeout: Duration::from_secs(2),
            flush_interval: Duration::from_secs(1),
            spelled: BTreeMap::new(),
        }
    }
}

impl Setting {
    pub fn variable(&self) -> String {
        format!("{SWITCH}_{}", self.name.to_uppercase().replace('-', "_"))
    }

    /// Stores `value`, or says what is wrong with it and changes nothing.
    pub fn apply(&self, settings: &mut Settings, value: &OsStr) -> Result<(), String> {
        (self.apply)(settings, value)?;
        settings.spelled.insert(self.name.into(), value.to_string_lossy().into());
        Ok(())
    }
}

impl Settings {
    /// Reads the variables through `lookup`. A bad value leaves the default and gives a message
    /// that names the variable. An empty one counts as unset.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> (Self, Vec<String>) {
        let mut settings = Self::default();
        let mut problems = Vec::new();
        for setting in ALL {
            let variable = setting.variable();
            if let Some(value) = lookup(&variable).filter(|value| !value.is_empty())
                && let Err(reason) = setting.apply(&mut settings, &value)
            {
                problems.push(format!("invalid value {value:?} for {variable}: {reason}"));
            }
        }
        (settings, problems)
    }
}

/// Reads [`SWITCH`]. The error names the variable.
pub fn is_enabled() -> Result<bool, String> {
    let Some(value) = std::env::var_os(SWITCH).filter(|value| !value.is_empty()) else {
        return Ok(true);
    };
    boolean(&value).map_err(|reason| format!("invalid value {value:?} for {SWITCH}: {reason}"))
}

fn set<T>(field: &mut T, parsed: Result<T, String>) -> Result<(), String> {
    parsed.map(|value| *field = value)
}

fn text(value: &OsStr) -> Result<&str, String> {
    value.to_str().ok_or_else(|| "it is not UTF-8".into())
}

fn boolean(value: &OsStr) -> Result<bool, String> {
    match text(value)?.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("expected 1 or 0, true or false, yes or no, on or off".into()),
    }
}

fn duration(value: &OsStr) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    match humantime::parse_duration(text(value)?.trim()) {
        Ok(duration) if duration <= YEAR => Ok(duration),
        Ok(_) => Err("it is longer than a year".into()),
        Err(_) => Err("expected a time with a unit, such as 500ms, 2s or 5min".into()),
    }
}

fn existing_file(value: &OsStr) -> Result<PathBuf, String> {
    let path = std::path::absolute(value).map_err(|error| error.to_string())?;
    if path.is_file() { Ok(path) } else { Err("no such file".into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_variable_is_named_and_the_rest_still_apply() {
        let (settings, problems) = Settings::from_variables(|name| match name {
            "KERNTALLY_EXIT_TIMEOUT" => Some("5".into()),
            "KERNTALLY_FLUSH_INTERVAL" => Some("1.5s".into()),
            "KERNTALLY_OUTPUT" => Some("".into()),
            _ => None,
        });
        assert_eq!(settings.exit_timeout, Duration::from_secs(2));
        assert_eq!(settings.flush_interval, Duration::from_millis(1500));
        assert_eq!(settings.output, None);
        assert_eq!(problems.len(), 1);
        assert!(problems[0].contains("KERNTALLY_EXIT_TIMEOUT"), "{problems:?}");
    }

    #[test]
    fn booleans_take_any_case() {
        assert_eq!(boolean("ON".as_ref()), Ok(true));
        assert_eq!(boolean("No".as_ref()), Ok(false));
        assert!(boolean("2".as_ref()).is_err());
    }
}

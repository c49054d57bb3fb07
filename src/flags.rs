//! A flag for each setting, made from the one table of settings.

use anyhow::{Result, anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};
use kerntally_collector::settings::{self, Form, Setting, Settings};
use std::ffi::OsString;

/// The settings that were given as flags.
#[derive(Default)]
pub struct Flags(Vec<(&'static Setting, OsString)>);

impl Flags {
    /// The flags over the variables. Any bad value is an error.
    pub fn resolve(&self) -> Result<Settings> {
        let has_flag = |name: &str| self.0.iter().any(|(setting, _)| setting.variable() == name);
        let (mut settings, problems) =
            Settings::from_variables(|name| std::env::var_os(name).filter(|_| !has_flag(name)));
        if let Some(problem) = problems.first() {
            bail!("{problem}");
        }
        for (setting, value) in &self.0 {
            let invalid = |reason| {
                anyhow!("invalid value {:?} for --{}: {reason}", setting.shown(value), setting.name)
            };
            setting.apply(&mut settings, value).map_err(invalid)?;
        }
        Ok(settings)
    }

    /// The variables that carry `settings` into a program. Paths are absolute, since the program
    /// may change its working folder.
    pub fn variables(&self, settings: &Settings) -> Result<Vec<(String, OsString)>> {
        let mut variables = Vec::new();
        // A `kerntally run` that the program starts must not replace results unasked.
        for setting in settings::ALL.iter().filter(|setting| setting.name != "force") {
            let path = match setting.name {
                "output" => settings.output.as_ref(),
                "cupti" => settings.cupti.as_ref(),
                "hardware-path" => settings.hardware_path.as_ref(),
                "nsys-path" => settings.nsys_path.as_ref(),
                _ => None,
            };
            let given = self.0.iter().find(|(given, _)| given.name == setting.name);
            let value = match path {
                Some(path) => Some(std::path::absolute(path)?.into()),
                None => given.map(|(_, value)| value.clone()),
            };
            variables.extend(value.map(|value| (setting.variable(), value)));
        }
        variables.extend(crate::embedded::annotate::variables(settings)?);
        Ok(variables)
    }
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        command.args(settings::ALL.iter().map(|setting| {
            let flag = Arg::new(setting.name)
                .long(setting.name)
                .short((setting.name == "output").then_some('o'))
                .value_parser(value_parser!(OsString))
                .help(setting.help)
                .long_help(format!("{}\n\n[variable: {}]", setting.help, setting.variable()));
            match setting.form {
                // `--api=off` overrides the variable.
                Form::Switch => flag
                    .value_name("BOOL")
                    .num_args(0..=1)
                    .require_equals(true)
                    .default_missing_value("1"),
                Form::One(name @ "DIR") => flag.value_name(name).value_hint(ValueHint::DirPath),
                Form::One(name @ "FILE") => flag.value_name(name).value_hint(ValueHint::FilePath),
                Form::One(name @ "WORDS") => flag.value_name(name).allow_hyphen_values(true),
                Form::One(name) => flag.value_name(name).value_hint(ValueHint::Other),
                Form::Many(name) => {
                    flag.value_name(name).value_hint(ValueHint::Other).action(ArgAction::Append)
                }
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |setting: &'static Setting| {
            let values: Vec<OsString> = matches.get_many(setting.name)?.cloned().collect();
            Some((setting, values.join("\n".as_ref())))
        };
        Ok(Self(settings::ALL.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

//! The metrics that a chip offers.

use super::Screen;
use super::page::Page;
use cupti_sys::counters::Chip;
use kerntally_collector::metrics::{roofline, unit, usual_suffix};
use kerntally_collector::output::Table;
use regex_lite::Regex;
use std::io::{self, Write};

const HOW_TO_SEE_FORMS: &str = "Most have other forms too, such as .per_second. To see them, give a \
    name without its suffix: `kerntally metrics dram__bytes`.";

/// How the list is written.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
}

/// A metric's name, unit and description.
pub type MetricEntry = [String; 3];

/// Each metric in its usual form, but in all of them where `pattern` begins with its name.
pub fn entries(chip: &Chip, pattern: &str, regex: &Regex) -> Vec<MetricEntry> {
    let mut bases = chip.bases();
    bases.sort_by_key(|base| (base.contains('.'), base.clone()));
    let forms = |base: &String| {
        let mut suffixes = chip.suffixes(base);
        if !pattern.strip_prefix(base).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        {
            suffixes = Vec::from_iter(usual_suffix(&suffixes).map(String::from));
        }
        Vec::from_iter(suffixes.iter().map(|suffix| format!("{base}{suffix}")))
    };
    let described = bases.iter().flat_map(forms).filter_map(|name| {
        let properties = chip.properties(&name)?;
        Some([name, unit(&properties.unit), properties.description])
    });
    let all = roofline::DESCRIBED.into_iter().map(|entry| entry.map(String::from)).chain(described);
    all.filter(|[name, _, description]| regex.is_match(name) || regex.is_match(description))
        .collect()
}

pub fn show(
    entries: &[MetricEntry],
    format: Format,
    screen: Screen,
    out: &mut impl Write,
) -> io::Result<()> {
    if let Format::Csv = format {
        let rows = entries.iter().map(|entry| entry.iter().map(|it| it.as_str().into()).collect());
        return Table::new("metric,unit,description", rows).write_csv(out);
    }
    // No name is cut to fit, since it is there to be copied.
    let heading = ["metric", "unit", "description"].map(String::from);
    let lines = || [&heading].into_iter().chain(entries);
    let width =
        |column: usize, most| lines().map(|it| it[column].len()).max().unwrap_or(0).min(most);
    let (names, units) = (width(0, 64), width(1, 14));
    for [name, unit, description] in lines() {
        writeln!(out, "{}", format!("{name:names$}  {unit:units$}  {description}").trim_end())?;
    }
    writeln!(out)?;
    Page::Terminal(screen).lines(out, &[HOW_TO_SEE_FORMS.into()])
}

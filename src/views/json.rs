//! A view's rows as JSON objects, with the same names and values as its CSV.

use super::slowdown;
use crate::results::Results;
use kerntally_collector::output::{Cell, Table};
use serde_json::Value;
use std::io::{self, Write};

pub fn write(results: &Results, table: Table, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{{\n  \"complete\": {},", results.run.is_complete(&results.profile))?;
    writeln!(out, "  \"summary\": {},", Value::from(results.verdict()))?;
    writeln!(out, "  \"estimated\": {},", results.profile.has_estimates())?;
    writeln!(
        out,
        "  \"slowdown\": {},",
        Value::from(slowdown::worst(&results.profile).map(|worst| worst.0))
    )?;
    writeln!(out, "  \"wall_ns\": {},", results.profile.wall_ns())?;
    finish_with_rows(table, out)
}

/// The last member of an object, and its end.
pub fn finish_with_rows(table: Table, out: &mut impl Write) -> io::Result<()> {
    write!(out, "  \"rows\": [")?;
    for (index, row) in table.rows.enumerate() {
        let field = |(column, cell): (&&str, &Cell)| match cell {
            Cell::Empty => format!("\"{column}\": null"),
            Cell::Text(text) => format!("\"{column}\": {}", Value::from(text.as_ref())),
            number => format!("\"{column}\": {}", number.plain()),
        };
        let fields: Vec<_> = table.columns.iter().zip(&row).map(field).collect();
        write!(out, "{}\n    {{{}}}", if index == 0 { "" } else { "," }, fields.join(", "))?;
    }
    writeln!(out, "\n  ]\n}}")
}

//! The page that compares two sets of runs.

use super::{document, lines};
use crate::diff::gate::Verdict;
use crate::diff::{Comparison, DiffRow};
use crate::views::diff::Sections;
use kerntally_collector::base::text::printable;
use serde_json::{Value, json};
use std::io::{self, Write};

/// With up to `top` rows in each table.
pub fn write(
    comparison: &Comparison,
    verdict: &Verdict,
    top: usize,
    mut out: impl Write,
) -> io::Result<()> {
    let Sections { heading, steps, tables, notes, last_line, is_good } =
        Sections::of(comparison, verdict, top);
    let tables = tables.iter().map(|(grid, rows)| {
        let row = |(line, row): (&crate::views::grid::Line, &&DiffRow)| {
            json!({"name": printable(&line.name), "cells": line.cells, "means": row.means})
        };
        json!({
            "title": grid.name_heading,
            "columns": grid.heading().cells,
            "rows": Value::from_iter(grid.lines.iter().zip(rows).map(row)),
            "note": grid.note,
        })
    });
    let data = json!({
        "heading": lines(heading),
        "steps": lines(steps),
        "tables": Value::from_iter(tables),
        "notes": lines(notes),
        "summary": printable(&last_line),
        "isGood": is_good,
    });
    let (body, script) =
        (include_str!("assets/comparison.html"), include_str!("assets/comparison.js"));
    document::write(body, &[("comparison", data.to_string())], &[script], &mut out)?;
    out.flush()
}

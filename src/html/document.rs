//! Puts a page's markup, data and scripts in one file that needs no other.

use std::io::{self, Write};

const HEAD: &str = include_str!("assets/head.html");
const STYLE: &str = include_str!("assets/page.css");
const SHARED_SCRIPT: &str = include_str!("assets/common.js");

/// Whether a file that begins so is a page of ours, from any release.
pub fn is_report(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    head.starts_with("<!doctype html>\n")
        && head.contains("<link rel=\"icon\" href=\"data:,\">\n<title>kerntally")
}

/// `data` is JSON, by the id of its element.
pub fn write(
    body: &str,
    data: &[(&str, String)],
    scripts: &[&str],
    out: &mut impl Write,
) -> io::Result<()> {
    write!(out, "{}{body}", HEAD.replace("/* style */", STYLE))?;
    for (id, text) in data {
        // Only `<` can end the element or start a comment in it, and JSON has it only in strings.
        let text = text.replace('<', r"\u003c");
        writeln!(out, "<script type=\"application/json\" id=\"{id}\">{text}</script>")?;
    }
    let scripts = scripts.join("\n");
    writeln!(
        out,
        "<script>\n\"use strict\";\n{SHARED_SCRIPT}\n{scripts}</script>\n</body>\n</html>"
    )
}

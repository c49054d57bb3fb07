//! Folded stacks, for other flame graph tools: ranges, a kernel, and its nanoseconds.

use super::ViewInput;
use kerntally_collector::base::stats::Merge;
use kerntally_collector::base::text::printable;
use kerntally_collector::output::kernels;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// The format cannot escape its separator, and its readers skip a line that starts with `#`.
fn frame(name: &str) -> String {
    match printable(name.trim()).replace(';', ":") {
        name if name.is_empty() || name.starts_with('#') => format!("_{name}"),
        name => name,
    }
}

pub fn write(context: &ViewInput, out: &mut impl Write) -> io::Result<()> {
    let ViewInput { profile, options, names, .. } = context;
    let mut stacks: BTreeMap<String, u64> = BTreeMap::new();
    for id in
        profile.ids().filter(|&id| !options.has_filter() || options.matches(&context.paths.of(id)))
    {
        let shown = profile.ancestry(id).skip_while(|&id| !options.is_within_depth(profile, id));
        let mut frames: Vec<_> =
            shown.map(|id| frame(&profile.row(id).label.qualified())).collect();
        frames.reverse();
        for group in kernels::group([&profile.row(id).totals], names, |_| ()) {
            let stack = format!("{};{}", frames.join(";"), frame(&group.name.short));
            stacks.entry(stack).or_default().merge(&group.sum.gpu_ns);
        }
    }
    stacks.iter().filter(|it| *it.1 > 0).try_for_each(|(stack, ns)| writeln!(out, "{stack} {ns}"))
}

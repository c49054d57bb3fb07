//! Chooses the rows of the tree that say most, and draws them.

use super::groups::{Group, Groups};
use crate::views::grid::{Grid, Line};
use crate::views::{ViewInput, by_kernel, by_path};
use kerntally_collector::base::stats::Merge;
use kerntally_collector::profile::{Calls, KernelSum};
use std::cmp::Reverse;

/// One row, with those that are shown inside it.
struct Node<'a> {
    group: Group,
    kernels: Vec<by_kernel::Kernel<'a>>,
    children: Vec<usize>,
}

/// The rows that are shown. The top-level ones come first.
pub struct Tree<'a> {
    context: &'a ViewInput<'a>,
    nodes: Vec<Node<'a>>,
    top: Vec<usize>,
}

impl<'a> Tree<'a> {
    /// With up to `most` ranges, and under each its kernels that have that share of the GPU time.
    pub fn grow(
        context: &'a ViewInput<'a>,
        groups: &Groups,
        most: usize,
        kernel_share: Option<f64>,
    ) -> Self {
        let mut tree = Self { context, nodes: Vec::new(), top: Vec::new() };
        let mut waiting =
            Vec::from_iter(groups.inside(None).into_iter().map(|it| (None::<usize>, it)));
        while tree.nodes.len() < most {
            let claim =
                |at: &usize| (waiting[*at].0.is_none(), groups.weight(&waiting[*at].1).to_bits());
            let Some(best) = (0..waiting.len()).rev().max_by_key(claim) else { break };
            let ((parent, mut group), index) = (waiting.remove(best), tree.nodes.len());
            waiting.extend(groups.join_chain(&mut group).into_iter().map(|it| (Some(index), it)));
            let mut kernels = kernel_share
                .map(|_| by_kernel::of_ranges(context, group.all.iter().copied()))
                .unwrap_or_default();
            let least_ns = kernel_share.unwrap_or(0.0) * context.gpu_ns.unwrap_or(0) as f64;
            kernels.retain(|it| it.sum.gpu_ns as f64 >= least_ns);
            parent.map_or(&mut tree.top, |parent| &mut tree.nodes[parent].children).push(index);
            tree.nodes.push(Node { group, kernels, children: Vec::new() });
        }
        tree
    }

    pub fn rows(&self) -> usize {
        self.nodes.iter().map(|node| 1 + node.kernels.len()).sum()
    }

    pub fn top_rows(&self) -> usize {
        self.top.len()
    }

    /// Whether some path has no name in it.
    pub fn is_abridged(&self) -> bool {
        let named = self.nodes.iter().map(|it| it.group.all.len() / it.group.members.len());
        named.sum::<usize>() < self.context.profile.rows.len()
    }

    fn cells(&self, group: &Group) -> Vec<String> {
        let (context, mut calls) = (self.context, Calls::default());
        for &id in &group.members {
            calls.merge(&context.profile.row(id).totals.calls);
        }
        let figures = by_path::figures("", &calls, group.sum, KernelSum::default());
        by_path::tree_cells(context, &figures, &calls, group.idle_ns)
    }

    fn draw(&self, rows: &[usize], trunk: Option<&str>, lines: &mut Vec<Line>) {
        let mut rows = Vec::from_iter(rows.iter().map(|&index| &self.nodes[index]));
        rows.sort_by_key(|node| Reverse((node.group.sum.gpu_ns, node.group.host_ns)));
        for (index, Node { group, kernels, children }) in rows.iter().enumerate() {
            let parts = by_path::branch(trunk.is_none(), index + 1 == rows.len());
            let [prefix, trunk] = parts.map(|part| [trunk.unwrap_or_default(), part].concat());
            lines.push(Line { prefix, ..Line::new(&group.name, self.cells(group)) });
            lines.extend(by_path::kernel_lines(
                self.context,
                kernels,
                &trunk,
                !children.is_empty(),
            ));
            self.draw(children, Some(&trunk), lines);
        }
    }

    pub fn grid(&self) -> Grid {
        let mut lines = Vec::new();
        self.draw(&self.top, None, &mut lines);
        by_path::tree_grid(lines).without(by_path::SELF)
    }
}

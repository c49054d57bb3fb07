//! Turns the time that steps have lost into a few things to fix, each with its place.

use crate::attribution::code::CodeTables;
use crate::attribution::idle::ledger::{Account, AccountKey};
use crate::attribution::tree::{Path, Tree};
use crate::base::limits;
use crate::base::patterns::without_ids;
use crate::base::stats::{Merge, total};
use crate::base::text::cut_at_character;
use crate::event::source::LineKey;
use crate::profile::{Cause, Finding, MIN_FINDING_SHARE};
use foldhash::HashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::rc::Rc;

/// Avoidable time in one place.
#[derive(Clone)]
struct Loss {
    account: Account,
    ns: u64,
    /// Otherwise it is of all the paths that differ from that one only in their numbers.
    is_of_one_path: bool,
}

/// What tells losses apart. There are at most [`limits::STEP_PLACES`] of each of the first two.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum LossKey {
    Path(AccountKey),
    Lineage(u64, Cause, [LineKey; 2]),
    Cause(Cause),
}

/// The avoidable time of some steps.
#[derive(Clone, Default)]
pub struct Losses(HashMap<LossKey, Loss>);

impl Losses {
    pub fn add(&mut self, account: &Account, ns: u64) {
        self.add_loss(account, ns, true);
    }

    fn add_loss(&mut self, account: &Account, ns: u64, is_of_one_path: bool) {
        let has_room = |key: &LossKey, most| self.0.len() < most || self.0.contains_key(key);
        let own = LossKey::Path(account.key());
        let shared = LossKey::Lineage(account.path.lineage(), account.cause, account.lines());
        let key = match () {
            _ if ns == 0 => return,
            _ if is_of_one_path && has_room(&own, limits::STEP_PLACES) => own,
            _ if has_room(&shared, 2 * limits::STEP_PLACES) => shared,
            _ => LossKey::Cause(account.cause),
        };
        let new = || {
            let mut account = account.clone();
            if let LossKey::Cause(_) = key {
                account.path = account.path.ancestry().last().unwrap_or(&account.path).clone();
                (account.line, account.library_line) = Default::default();
            }
            Loss { account, ns: 0, is_of_one_path: key == own }
        };
        self.0.entry(key).or_insert_with(new).ns.merge(&ns);
    }
}

impl Merge for Losses {
    fn merge(&mut self, other: &Self) {
        for loss in other.0.values() {
            self.add_loss(&loss.account, loss.ns, loss.is_of_one_path);
        }
    }
}

/// The innermost path that holds two thirds of `ns`, or the pattern of those that do between them.
fn place(parts: &[&Loss], ns: u64, tree: &Tree) -> Option<String> {
    let (mut paths, mut lineages) = (HashMap::default(), HashMap::default());
    for loss in parts {
        for path in loss.account.path.ancestry().filter(|path| !path.is_root()) {
            let own_ns = if loss.is_of_one_path { loss.ns } else { 0 };
            paths.entry(Rc::as_ptr(path)).or_insert((path, 0)).1.merge(&own_ns);
            lineages.entry(path.lineage()).or_insert((path, 0)).1.merge(&loss.ns);
        }
    }
    let holds = |&(_, held): &(&Path, u64)| held >= ns - ns / 3;
    let alike = lineages.into_values().filter(holds).map(|it| it.0).max_by_key(|it| it.depth())?;
    let own = paths.into_values().filter(holds).map(|it| it.0).max_by_key(|it| it.depth());
    let own_text = own.map(|path| tree.text_of(path)).unwrap_or_default();
    let is_known = |path: &&Path| own.is_some_and(|own| own.depth() >= path.depth());
    let known_bytes = alike
        .ancestry()
        .filter(|it| !it.is_root())
        .find(is_known)
        .map_or(0, |it| tree.text_of(it).len());
    let text = own_text + &without_ids(tree.text_of(alike).get(known_bytes..)?);
    Some(String::from_utf8_lossy(cut_at_character(text.as_bytes(), limits::NAME_BYTES)).into())
}

/// The key that holds over half of `ns`.
fn majority<K: Eq + Hash>(parts: &[&Loss], ns: u64, key: fn(&Account) -> K) -> Option<K> {
    let mut sums = HashMap::<_, u64>::default();
    for loss in parts {
        sums.entry(key(&loss.account)).or_default().merge(&loss.ns);
    }
    sums.into_iter().find(|&(_, held)| held > ns / 2).map(|(key, _)| key)
}

/// One for each cause, largest first. The host's own work has no one remedy, so each range with
/// enough of it is a finding of its own, and the rest is one that is scattered. `wall_ns` is that of
/// all the `steps`.
pub fn of(
    losses: &Losses,
    steps: u64,
    wall_ns: u64,
    tree: &Tree,
    code: &CodeTables,
) -> Vec<Finding> {
    let share = |ns: u64| ns as f64 / wall_ns.max(1) as f64;
    let mut host_work = HashMap::<_, u64>::default();
    for loss in losses.0.values().filter(|it| it.account.cause == Cause::HostWork) {
        host_work.entry(loss.account.path.lineage()).or_default().merge(&loss.ns);
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for loss in losses.0.values() {
        let (cause, lineage) = (loss.account.cause, loss.account.path.lineage());
        let is_apart = cause == Cause::HostWork && share(host_work[&lineage]) >= MIN_FINDING_SHARE;
        groups.entry((cause, is_apart.then_some(lineage))).or_default().push(loss);
    }
    let location = |key| Some(code.line(key)?.location());
    let finding = |((cause, lineage), parts): ((_, Option<_>), Vec<&Loss>)| {
        let ns = total(parts.iter().map(|part| part.ns));
        (share(ns) >= MIN_FINDING_SHARE).then(|| Finding {
            cause,
            path: place(&parts, ns, tree),
            scattered: cause == Cause::HostWork && lineage.is_none(),
            location: majority(&parts, ns, |it| it.line).and_then(location),
            library_location: majority(&parts, ns, Account::lines).and_then(|it| location(it[1])),
            ns_per_step: ns / steps,
            share: share(ns),
        })
    };
    let mut findings = Vec::from_iter(groups.into_iter().filter_map(finding));
    findings.sort_by_cached_key(|it| (Reverse(it.ns_per_step), it.cause, it.path.clone()));
    findings.truncate(limits::FINDINGS);
    findings
}

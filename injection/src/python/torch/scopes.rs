//! Keeps a thread's ranges in step with what Python has entered, and with what its launches come
//! from.

use super::autograd::{self, Node};
use super::callees::{Callee, Callees};
use super::compiled::Graph;
use super::ledger::{self, Writer};
use super::objects::{self, ModuleId, Object, Objects};
use super::passes::{self, Pass};
use super::places::{BACKWARD, FORWARD, Name, Place, RECOMPUTE, TOP};
use super::ranges::{self, Ranges};
use crate::python::lines::{self, OuterLine, Search};
use crate::repeats;
use crate::thread_state::Connect;
use crate::thread_state::local::{Local, TORCH_SCOPES};
use kerntally_collector::event::source::Source;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Backward passes in all threads. No node can be running while these are equal.
#[unsafe(link_section = ".data.hot")]
static PASSES_BEGUN: AtomicU64 = AtomicU64::new(0);
#[unsafe(link_section = ".data.hot")]
static PASSES_ENDED: AtomicU64 = AtomicU64::new(0);

/// Something that Python has entered on this thread.
struct Scope {
    address: usize,
    /// How many ranges were open before it, and with it. A launch may open more.
    outer_depth: usize,
    depth: usize,
    /// The innermost module, or the default if none is running.
    module: ModuleId,
    place: &'static Place,
    kind: Kind,
    outer_line: OuterLine,
}

/// What a scope means for what happens in it.
enum Kind {
    Plain,
    Opaque,
    /// A launch goes where the running node was made.
    Backward,
    Graph(Arc<Graph>),
}

impl Scope {
    /// Where a thread begins.
    fn outermost() -> Self {
        let (module, outer_line) = Default::default();
        Self {
            address: 0,
            outer_depth: 0,
            depth: 0,
            module,
            place: &TOP,
            kind: Kind::Backward,
            outer_line,
        }
    }
}

/// One thread's scopes and ranges.
struct Thread {
    /// It is never empty.
    scopes: Vec<Scope>,
    /// With the index of its scope.
    pass: Option<(usize, Pass)>,
    ranges: Ranges,
    ledger: Writer,
    callees: Callees,
    /// That of its last launch.
    source: Source,
    /// That launch was not timed, and has not told the ledger of its nodes.
    has_unnoted_nodes: bool,
    /// The last node that it ran, where that was made, and how many passes had ended by then.
    node: Option<Node>,
    made: Option<(&'static Place, Source)>,
    passes_ended: u64,
}

#[inline(always)]
fn with_thread<R>(body: impl FnOnce(&mut Thread) -> R) -> Option<R> {
    thread_local!(static THREAD: Local<Thread, TORCH_SCOPES> = Local::default());
    // SAFETY: the slot is named after it.
    unsafe { Local::with(&THREAD, body) }
}

impl Default for Thread {
    fn default() -> Self {
        let (ranges, ledger, callees, source) = Default::default();
        Self {
            scopes: vec![Scope::outermost()],
            pass: None,
            ranges,
            ledger,
            callees,
            source,
            has_unnoted_nodes: false,
            node: None,
            made: None,
            passes_ended: 0,
        }
    }
}

impl Thread {
    #[inline]
    fn innermost(&self) -> &Scope {
        &self.scopes[self.scopes.len() - 1]
    }

    /// Where the running node was made, if one is running.
    #[inline(always)]
    fn node(&mut self) -> Option<(&'static Place, Source)> {
        let ended = PASSES_ENDED.load(Relaxed);
        if self.passes_ended != ended {
            self.end_passes(ended);
        }
        let node = (PASSES_BEGUN.load(Relaxed) != ended).then(autograd::running_node)??;
        if let Node::Made { thread, number } = node
            && self.node.replace(node) != Some(node)
        {
            passes::check_node(thread, number);
            self.made = ledger::find(thread, number);
        }
        Some(self.made.unwrap_or((&TOP, Source::default())))
    }

    #[cold]
    fn end_passes(&mut self, ended: u64) {
        self.passes_ended = ended;
        if self.scopes.len() == 1 {
            // They are still open if that pass failed, or ended on another thread.
            self.ranges.pop_to(0);
            (self.node, self.made) = (None, None);
        }
    }

    /// The place of the running node, if that decides where the thread is.
    #[inline]
    fn place_in_backward(&mut self) -> Option<&'static Place> {
        matches!(self.innermost().kind, Kind::Backward)
            .then(|| self.node())
            .flatten()
            .map(|it| it.0)
    }

    /// For a module that the innermost one has called before. Otherwise it declines.
    #[inline(always)]
    fn enter_again(&mut self, address: usize) -> Option<()> {
        let &Scope { depth, module, place: outer, kind: Kind::Plain, .. } = self.innermost() else {
            return None;
        };
        let Callee { serial, place, name } = self.callees.get(address, module, outer)?;
        (self.ranges.depth() == depth).then_some(())?;
        self.ledger.note(outer, self.source);
        self.ranges.push(name);
        // Without lines there is nothing to spare.
        let has_lines = self.source != Source::default();
        self.scopes.push(Scope {
            address,
            outer_depth: depth,
            depth: self.ranges.depth(),
            module: ModuleId { address, serial },
            place,
            kind: Kind::Plain,
            outer_line: if has_lines { OuterLine::here() } else { OuterLine::default() },
        });
        Some(())
    }

    /// Returns the address of the caller if Python must first say what `address` is to that.
    #[inline(never)]
    fn enter(&mut self, objects: &mut Objects, address: usize) -> Result<(), usize> {
        let &Scope { depth, module, place, ref kind, .. } = self.innermost();
        let is_opaque = || matches!(objects.by_address.get(&address), Some(Object::Opaque(_)));
        if matches!(kind, Kind::Opaque) || (passes::skips_modules() && !is_opaque()) {
            if self.innermost().address == address {
                let kind = Kind::Opaque;
                self.scopes.push(Scope {
                    address,
                    outer_depth: depth,
                    depth,
                    place,
                    kind,
                    ..Scope::outermost()
                });
            }
            return Ok(());
        }
        let object = objects.by_address.get_mut(&address).ok_or(module.address)?;
        let in_backward = self.place_in_backward();
        let outer = in_backward.unwrap_or(place);
        let mut scope =
            Scope { address, module, place: outer, kind: Kind::Plain, ..Scope::outermost() };
        // The ranges that are open around the new scope, and those that it opens.
        let (mut around, mut own) = (in_backward.map_or(&[][..], |it| &it.path), [None; 2]);
        let forward =
            Some(Name::new(FORWARD)).filter(|_| module.serial == 0 && in_backward.is_none());
        let is_repeated = || self.scopes.iter().any(|it| it.address == address);
        match object {
            Object::Module(called) => {
                scope.module = ModuleId { address, serial: called.serial };
                scope.outer_line = OuterLine::here();
                if let Some(first) = in_backward.and_then(|near| called.first_place(near)) {
                    scope.place = first;
                    // Closing its range to open it again would count a second call.
                    let is_open = self.ranges.has(depth, &first.path) && outer.is_in(first);
                    let shown = if is_open { first } else { first.parent.unwrap_or(&TOP) };
                    around = &shown.path;
                    own = [Some(Name::new(RECOMPUTE)), first.path.get(around.len()).copied()];
                } else {
                    let place = called.place(module.serial, outer, &mut objects.places);
                    let Some((place, name)) = place.ok_or(module.address)? else { return Ok(()) };
                    (scope.place, own) = (place, [forward, name]);
                    called.calls_made = called.calls_made.saturating_add(1);
                    if let Some(name) = name.filter(|_| module.serial != 0 && called.calls_made > 1)
                    {
                        let callee = Callee { serial: called.serial, place, name };
                        self.callees.add(address, module, outer, callee);
                    }
                }
            }
            // One optimizer may be wrapped in another.
            Object::Range(name) => own[0] = Some(*name).filter(|_| !is_repeated()),
            Object::Opaque(name) => (own[0], scope.kind) = (Some(*name), Kind::Opaque),
            Object::BackwardPass => {
                PASSES_BEGUN.fetch_add(1, Relaxed);
                (own[0], self.node, self.made) = (Some(Name::new(BACKWARD)), None, None);
                (scope.module, scope.place, scope.kind) =
                    (ModuleId::default(), &TOP, Kind::Backward);
            }
            Object::Graph(graph) => {
                scope.outer_line = OuterLine::here();
                (own[0], scope.kind) =
                    (forward.filter(|_| graph.has_modules), Kind::Graph(graph.clone()));
            }
        }
        // A graph's own node is to get the line of its first launch.
        if !matches!(scope.kind, Kind::Graph(_)) {
            self.ledger.note(outer, self.source);
        }
        self.ranges.move_to(depth, around);
        scope.outer_depth = self.ranges.depth();
        for name in own.into_iter().flatten() {
            self.ranges.push(name);
        }
        scope.depth = self.ranges.depth();
        let outermost = own[1].filter(|_| forward.is_some());
        if outermost.is_some() || matches!(scope.kind, Kind::Backward) {
            self.begin_pass(outermost);
        }
        self.scopes.push(scope);
        Ok(())
    }

    /// For the next scope, which is that outermost module's or else a backward pass's.
    fn begin_pass(&mut self, module: Option<Name>) {
        if self.pass.is_some() {
            // As a repeat, the outer pass would not know this one's helpers for its own.
            repeats::stop();
        } else {
            let pass = module.map_or_else(Pass::backward, Pass::forward);
            self.pass = pass.map(|pass| (self.scopes.len(), pass));
        }
    }

    #[inline(always)]
    fn leave(&mut self, address: usize) {
        match *self.innermost() {
            Scope { address: own, outer_depth, place, kind: Kind::Plain, .. }
                if own == address
                    && self.pass.as_ref().is_none_or(|it| it.0 + 1 < self.scopes.len()) =>
            {
                self.ledger.note(place, self.source);
                self.ranges.pop_to(outer_depth);
                self.scopes.pop();
            }
            _ => self.leave_any(address),
        }
    }

    /// It also leaves whatever Ctrl-C has left open further in.
    #[inline(never)]
    fn leave_any(&mut self, address: usize) {
        let Some(level) = self.scopes.iter().rposition(|it| it.address == address) else { return };
        // What was not entered inside that has nothing to leave.
        if self.scopes[level + 1..].iter().any(|it| matches!(it.kind, Kind::Opaque)) {
            return;
        }
        self.ledger.note(self.innermost().place, self.source);
        self.ranges.pop_to(self.scopes[level].outer_depth);
        if let Some((_, pass)) = self.pass.take_if(|it| it.0 >= level) {
            pass.end();
        }
        for scope in self.scopes.drain(level..) {
            if matches!(scope.kind, Kind::Backward) {
                PASSES_ENDED.fetch_add(1, Relaxed);
            }
        }
    }

    /// [`Self::place_launch`] for the commonest launches that need no lines. Otherwise it declines.
    #[inline(always)]
    fn place_untimed(&mut self) -> Option<()> {
        self.source = Source::default();
        let &Scope { depth, ref kind, .. } = self.innermost();
        match kind {
            Kind::Plain if self.ranges.depth() == depth => self.has_unnoted_nodes = true,
            Kind::Backward => {
                let (made_in, _) = self.node()?;
                self.ranges.move_to(depth, &made_in.path);
                self.ledger.note(made_in, self.source);
            }
            _ => return None,
        }
        Some(())
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    fn place_launch(&mut self, connect: Connect, wants_lines: bool) -> Source {
        if std::mem::take(&mut self.has_unnoted_nodes) {
            self.ledger.note(self.innermost().place, Source::default());
        }
        let node = self.node();
        let scope = &self.scopes[self.scopes.len() - 1];
        let graph = if let Kind::Graph(graph) = &scope.kind { Some(graph) } else { None };
        let search = Search {
            is_in_node: node.is_some(),
            graph: graph.map(|graph| graph.identity),
            wants_only_graph: !wants_lines,
        };
        let calls = self.scopes.iter().rev().map(|it| &it.outer_line);
        let found = (wants_lines || graph.is_some()).then(|| lines::read(connect, search, calls));
        let lines::Found { mut source, generated } = found.unwrap_or_default();

        let (mut place, mut path) = (scope.place, &[][..]);
        if let (Kind::Backward, Some((made_in, _))) = (&scope.kind, node) {
            (place, path) = (made_in, &made_in.path);
        } else if let Some((graph, (line, is_called_by_user))) = graph.zip(generated)
            && let Some(site) = graph.site(line)
        {
            path = &site.path;
            if wants_lines && !is_called_by_user {
                let traced = graph.source(connect, site);
                source = Source { user: traced.user.or(source.user), ..traced };
            }
        }
        if let Some((_, made_at)) = node.filter(|_| wants_lines) {
            source = source.or(made_at);
        }
        self.ranges.move_to(scope.depth, path);
        self.source = source;
        self.ledger.note(place, source);
        source
    }
}

/// Returns the address of the caller, or 0 for none, if Python must first say what the object is.
#[inline]
pub fn enter(address: usize) -> Result<(), usize> {
    if (!passes::skips_modules() && enter_again(address)) || !ranges::is_connected() {
        return Ok(());
    }
    with_thread(|thread| thread.enter(&mut objects::lock(), address)).unwrap_or(Ok(()))
}

/// Enters a module only if that needs no lock and nothing from Python, and says whether it did.
#[inline(always)]
pub fn enter_again(address: usize) -> bool {
    with_thread(
        #[inline(always)]
        |thread| thread.enter_again(address),
    )
    .flatten()
    .is_some()
}

#[inline(always)]
pub fn leave(address: usize) {
    with_thread(
        #[inline(always)]
        |thread| thread.leave(address),
    );
}

/// Moves the ranges to where a launch belongs, and returns its lines if it `wants_lines`.
#[inline(always)]
pub fn place_launch(connect: Connect, wants_lines: bool) -> Source {
    if passes::skips_modules() {
        return Source::default();
    }
    with_thread(
        #[inline(always)]
        |thread| match wants_lines || thread.place_untimed().is_none() {
            true => thread.place_launch(connect, wants_lines),
            false => Source::default(),
        },
    )
    .unwrap_or_default()
}

/// For the thread that has run the last node of a pass.
pub fn end_backward() {
    with_thread(|thread| {
        if thread.place_in_backward().is_none() {
            thread.ranges.pop_to(thread.innermost().depth);
        }
    });
}

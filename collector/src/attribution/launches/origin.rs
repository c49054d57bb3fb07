//! Where an operation came from.

use crate::attribution::graphs::{ContentsRecorder, Label};
use crate::attribution::ranges::call::Place;
use crate::base::time::Nanos;
use crate::files::timeline;
use crate::profile::{NameId, Window};
use std::rc::Rc;

/// What is known of an operation's launch.
#[derive(Clone)]
pub struct Origin {
    pub place: Place,
    pub launched: Nanos,
    /// The system's id of the launching thread.
    pub thread: u32,
    /// False for a launch outside the recorded time, whose operations are left out too.
    pub is_recorded: bool,
    /// It is part of a replay, and the ranges that it was captured in are unknown.
    pub is_unlabelled: bool,
    /// No other operation of its launch came before.
    pub is_first: bool,
    /// `None` for a launch that is not timed, and for a replay whose times cannot be trusted.
    pub window: Option<Window>,
    /// Under a budget, what notes this operation among the contents of its graph, and its label there.
    pub lesson: Option<(Rc<ContentsRecorder>, Label)>,
    /// The kernel that the launch or the node named, if it named one.
    pub kernel: Option<NameId>,
}

impl Origin {
    /// For an operation whose launch is unknown.
    pub fn unknown(place: Place) -> Self {
        Self {
            place,
            launched: Nanos(0),
            thread: 0,
            is_recorded: true,
            is_unlabelled: false,
            is_first: true,
            window: Some(Window::default()),
            lesson: None,
            kernel: None,
        }
    }

    /// `None` if the launch is unknown.
    pub fn for_timeline(&self) -> Option<timeline::Launch> {
        let Self { thread, launched: at, is_first, .. } = *self;
        (at != Nanos(0)).then_some(timeline::Launch { thread, at, is_first })
    }

    /// Notes the operation among its graph's contents. A copy or a memset has no name.
    pub fn record_contents(&self, name: Option<NameId>) {
        if let Some((recorder, label)) = &self.lesson {
            recorder.add(label, name);
        }
    }
}

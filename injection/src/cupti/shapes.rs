//! Works out the [`Shape`] of a launch, in the same way whether or not CUPTI is attached.

use crate::thread_state::ThreadState;
use kerntally_collector::event::{LaunchKind, Shape};

/// A kernel's grid, block and bytes of shared memory, in the order of the driver's arguments.
pub type Dimensions = [u32; 7];

fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26)
}

#[inline(always)]
fn hash_kernel(kernel: u64, dimensions: Dimensions) -> u64 {
    let [a, b, c, d, e, f, g] = dimensions.map(u64::from);
    [a | b << 32, c | d << 32, e | f << 16 | g << 32].into_iter().fold(kernel, mix)
}

/// What a launch is, apart from what came before it.
#[derive(Clone, Copy)]
pub struct Form {
    hash: u64,
    pub kind: LaunchKind,
}

impl Form {
    /// `function` is the key of a kernel's name.
    #[inline]
    pub fn of(kind: LaunchKind, function: u64, dimensions: Dimensions) -> Self {
        let hash = match kind {
            LaunchKind::Graph(handle) => mix(1, handle.0),
            _ => hash_kernel(function, dimensions),
        };
        Self { hash, kind }
    }

    /// Its shape, if it is this thread's next launch.
    #[inline]
    pub fn shape(self, state: &ThreadState) -> Shape {
        let before =
            if matches!(self.kind, LaunchKind::Graph(_)) { 0 } else { state.call.last_form };
        Shape((mix(mix(2, self.hash), before) as u32).max(1))
    }

    /// The same, for a launch that is made.
    #[inline]
    pub fn launch(self, state: &mut ThreadState) -> Shape {
        let shape = self.shape(state);
        match self.kind {
            // Which graph came before says nothing of a kernel's input.
            LaunchKind::Graph(_) => state.call.last_form = 0,
            // cuBLAS puts a memset between a large product and the kernel that shows its size.
            LaunchKind::Transfer => {}
            _ => state.call.last_form = self.hash,
        }
        shape
    }
}

//! A copy of all the memory that a context's kernels can reach, pinned host memory included.

use super::{Api, Error};
use crate::checkpoint::{CUpti_Checkpoint, CUptiResult, Checkpoints};
use crate::driver::CUcontext;

/// It is left free for what a launch allocates. What does not fit is kept on the host.
const RESERVED_MB: usize = 512;

/// A saved copy of a context's device memory.
pub struct Checkpoint {
    api: &'static Api,
    functions: &'static Checkpoints,
    handle: Box<CUpti_Checkpoint>,
}

// SAFETY: the handle is not tied to a thread.
unsafe impl Send for Checkpoint {}

/// A function of the checkpoint library, or why it is missing.
type Function =
    Result<unsafe extern "C" fn(*mut CUpti_Checkpoint) -> CUptiResult, libloading::Error>;

impl Checkpoint {
    /// # Safety
    ///
    /// `context` must outlive this, and no memory of it may be freed until then.
    pub unsafe fn save(api: &'static Api, context: CUcontext) -> Result<Self, Error> {
        let functions = api.checkpoints.as_ref().map_err(|reason| Error::Other(reason.clone()))?;
        let handle = Box::new(CUpti_Checkpoint {
            structSize: size_of::<CUpti_Checkpoint>(),
            ctx: context.cast(),
            reserveDeviceMB: RESERVED_MB,
            reserveHostMB: 0,
            allowOverwrite: 0,
            // Restoring only what has changed is slower, and fails from the second time on.
            optimizations: 0,
            pPriv: std::ptr::null_mut(),
        });
        let mut checkpoint = Self { api, functions, handle };
        checkpoint.call("cuptiCheckpointSave", &functions.cuptiCheckpointSave)?;
        Ok(checkpoint)
    }

    /// Whatever was written since the save is lost, whoever wrote it.
    pub fn restore(&mut self) -> Result<(), Error> {
        self.call("cuptiCheckpointRestore", &self.functions.cuptiCheckpointRestore)
    }

    fn call(&mut self, name: &str, function: &Function) -> Result<(), Error> {
        let function = function.as_ref().map_err(|it| Error::Other(crate::locate::describe(it)))?;
        // SAFETY: the handle is filled in as the header says, and does not move.
        self.api.check(name, unsafe { function(&mut *self.handle) })
    }
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        if !self.handle.pPriv.is_null() {
            let _ = self.call("cuptiCheckpointFree", &self.functions.cuptiCheckpointFree);
        }
    }
}

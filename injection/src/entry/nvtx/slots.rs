//! NVTX's tables of functions, which a tool fills with its hooks.

use cupti_sys::nvtx::*;

/// A hook of any signature, as NVTX's tables hold it.
type Hook = unsafe extern "C" fn();

/// Erases the type of each hook, as NVTX's tables do.
macro_rules! table {
    ($($id:ident => $hook:expr,)*) => { [$(($id, $hook as *const ())),*] };
}
pub(super) use table;

/// Where NVTX keeps the function for each id of one module. Some are null.
#[derive(Default)]
pub struct Slots(&'static [*mut NvtxFunctionPointer]);

impl Slots {
    /// # Safety
    ///
    /// `get_export_table` must be NVTX's function of that name, and its library must outlive this.
    pub unsafe fn of(
        get_export_table: NvtxGetExportTableFunc_t,
        module: NvtxCallbackModule,
    ) -> Option<Self> {
        let (mut table, mut last_id): (NvtxFunctionTable, _) = (std::ptr::null_mut(), 0);
        // SAFETY: NVTX returns null or its static callbacks, and then stores its table, which has
        // an entry for each id up to the last.
        unsafe {
            let callbacks: *const NvtxExportTableCallbacks =
                get_export_table?(NVTX_ETID_CALLBACKS).cast();
            let status =
                callbacks.as_ref()?.GetModuleFunctionTable?(module, &mut table, &mut last_id);
            (status != 0 && !table.is_null())
                .then(|| Self(std::slice::from_raw_parts(table, last_id as usize + 1)))
        }
    }

    pub fn read(&self) -> Vec<*const ()> {
        // SAFETY: a slot that is not null points to a function pointer.
        let functions = self.0.iter().map(|slot| unsafe { slot.as_ref() }.copied().flatten());
        functions.map(|function| function.map_or(std::ptr::null(), |f| f as *const ())).collect()
    }

    /// # Safety
    ///
    /// Each hook must have the signature of its slot.
    pub unsafe fn fill(&self, hooks: &[(u32, *const ())]) {
        for &(id, hook) in hooks {
            // SAFETY: this function's conditions. A slot that is not null may be written.
            unsafe {
                if let Some(slot) = self.0.get(id as usize).and_then(|slot| slot.as_mut()) {
                    *slot = Some(std::mem::transmute::<*const (), Hook>(hook));
                }
            }
        }
    }
}

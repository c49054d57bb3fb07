//! The driver's calls that use managed memory.

/// A call that shows that the program uses managed memory.
#[derive(Clone, Copy)]
pub enum ManagedCall {
    Always,
    /// These two make or find a pool, of any type.
    CreatePool,
    GetPool,
    Prefetch {
        form: PrefetchForm,
        is_per_thread: bool,
    },
}

/// How a prefetch call names its memory and its target.
#[derive(Clone, Copy)]
pub enum PrefetchForm {
    ToDevice,
    ToLocation,
    Batch,
}

impl ManagedCall {
    /// `name` is without `_ptsz`.
    pub fn of(name: &str, is_per_thread: bool) -> Option<Self> {
        let form = match name {
            "cuMemAllocManaged" | "cuLibraryGetManaged" | "cuMemAdvise" | "cuMemAdvise_v2" => {
                return Some(Self::Always);
            }
            "cuMemPoolCreate" => return Some(Self::CreatePool),
            "cuMemGetDefaultMemPool" | "cuMemGetMemPool" => return Some(Self::GetPool),
            "cuMemPrefetchAsync" => PrefetchForm::ToDevice,
            "cuMemPrefetchAsync_v2" => PrefetchForm::ToLocation,
            "cuMemPrefetchBatchAsync" | "cuMemDiscardAndPrefetchBatchAsync" => PrefetchForm::Batch,
            _ => return None,
        };
        Some(Self::Prefetch { form, is_per_thread })
    }
}

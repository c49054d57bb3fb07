//! Finds the kernels of a module that can launch or change work from the device. CUPTI gives that
//! work no record, and only the module's call graph shows that there may be some.

use foldhash::{HashMap, HashSet};
use kerntally_collector::event::DeviceCall;
use object::LittleEndian as Le;
use object::elf::{FileHeader64, SHT_SYMTAB};
use object::read::elf::{FileHeader, SectionHeader, Sym};

/// The bit of a symbol's `st_other` that marks a kernel.
const IS_KERNEL: u8 = 0x10;
/// `.nv.callgraph` has pairs of words. A pair with one of these as its second begins a list: of
/// callers and their callees, of the functions whose address is taken, and of those that call
/// through a pointer.
const CALLS: u32 = u32::MAX;
const ADDRESS_TAKEN: u32 = u32::MAX - 1;
const INDIRECT_CALLERS: u32 = u32::MAX - 2;
const LAST_LIST: u32 = u32::MAX - 15;

/// What a function that the driver provides does.
fn device_call(name: &[u8]) -> Option<DeviceCall> {
    match str::from_utf8(name).ok()? {
        "cudaGraphLaunch" => Some(DeviceCall::LaunchGraph),
        "cudaGraphKernelNodeSetEnabled" | "cudaGraphKernelNodeUpdatesApply" => {
            Some(DeviceCall::DisableNode)
        }
        name if name.starts_with("__cuda_syscall_cnp") && name.contains("Launch") => {
            Some(DeviceCall::LaunchKernel)
        }
        _ => None,
    }
}

/// Who may call whom, by the indices of symbols.
#[derive(Default)]
struct CallGraph {
    callers: HashMap<u32, Vec<u32>>,
    address_taken: HashSet<u32>,
    indirect_callers: Vec<u32>,
}

impl CallGraph {
    fn parse(section: &[u8]) -> Self {
        let (mut graph, mut list) = (Self::default(), CALLS);
        for pair in section.as_chunks().0.as_chunks().0 {
            match pair.map(u32::from_le_bytes) {
                [_, next] if next >= LAST_LIST => list = next,
                [caller, callee] if list == CALLS => {
                    graph.callers.entry(callee).or_default().push(caller)
                }
                [function, _] if list == ADDRESS_TAKEN => _ = graph.address_taken.insert(function),
                [function, _] if list == INDIRECT_CALLERS => graph.indirect_callers.push(function),
                _ => {}
            }
        }
        graph
    }

    /// The functions that can reach `callee`. A kernel's address is taken only to launch it.
    fn reaching(&self, callee: u32, is_kernel: impl Fn(u32) -> bool) -> HashSet<u32> {
        let (mut reached, mut next) = (HashSet::default(), vec![callee]);
        while let Some(function) = next.pop() {
            if reached.insert(function) && !is_kernel(function) {
                next.extend(self.callers.get(&function).into_iter().flatten());
                if self.address_taken.contains(&function) {
                    next.extend(&self.indirect_callers);
                }
            }
        }
        reached
    }
}

/// Each such kernel's name, with what it can do. It is empty for nearly all modules.
pub fn device_callers(cubin: &[u8]) -> object::Result<Vec<(&[u8], DeviceCall)>> {
    let sections = FileHeader64::<Le>::parse(cubin)?.sections(Le, cubin)?;
    let symbols = sections.symbols(Le, cubin, SHT_SYMTAB)?;
    let name = |symbol| symbols.symbol_name(Le, symbol);
    let is_kernel = |index: u32| {
        symbols.symbols().get(index as usize).is_some_and(|it| it.st_other().0 & IS_KERNEL != 0)
    };

    let mut found = Vec::new();
    for (index, symbol) in (0..).zip(symbols.iter()).filter(|(_, symbol)| symbol.is_undefined(Le)) {
        let Some(call) = device_call(name(symbol)?) else { continue };
        // Without a call graph, any kernel may be the caller.
        let reaching = match sections.section_by_name(Le, b".nv.callgraph") {
            Some((_, section)) => {
                Some(CallGraph::parse(section.data(Le, cubin)?).reaching(index, is_kernel))
            }
            None => None,
        };
        for (index, symbol) in (0..).zip(symbols.iter()) {
            if is_kernel(index) && reaching.as_ref().is_none_or(|all| all.contains(&index)) {
                found.push((name(symbol)?, call));
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_followed_through_functions_and_pointers_but_not_through_a_launched_kernel() {
        let (launch, helper, by_pointer, kernels) = (1, 2, 3, 10..);
        let pairs = [
            [0, CALLS],
            [helper, launch],
            [by_pointer, helper],
            [10, helper],
            [11, 4],
            [0, ADDRESS_TAKEN],
            [by_pointer, 1],
            [10, 1],
            [0, INDIRECT_CALLERS],
            [12, 1],
            [0, INDIRECT_CALLERS - 1],
            [13, 10],
        ];
        let section: Vec<_> =
            pairs.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect();

        let reaching = CallGraph::parse(&section).reaching(launch, |it| kernels.contains(&it));
        assert_eq!(reaching, HashSet::from_iter([launch, helper, by_pointer, 10, 12]));
    }
}

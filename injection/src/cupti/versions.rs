//! What differs between CUPTI's versions, and the faults of some. `docs/troubleshooting.md` lists
//! them for users.

/// CUPTI's API version. See [`cupti_sys::cupti::Cupti::api_version`].
#[derive(Clone, Copy)]
pub struct Version(pub u32);

const V12_3: u32 = 21;
const V12_8: u32 = 26;
const V12_9: u32 = 27;
const V13_0: u32 = 130_000;
const V13_0_UPDATE_1: u32 = 130_001;
const V13_4: u32 = 130_400;
const V13_4_UPDATE_1: u32 = 130_401;
const V13_5_UPDATE_1: u32 = 130_501;
const V13_6: u32 = 130_600;

impl Version {
    /// Switching was not tried before 12.8.
    pub fn can_switch_timing(self) -> bool {
        self.0 >= V12_8 && !self.may_deadlock_in_disabling()
    }

    /// Later versions have not been through the stress tests.
    pub fn can_detach(self) -> bool {
        self.0 < V13_6
    }

    /// By default.
    pub fn gives_each_thread_a_buffer(self) -> bool {
        self.0 >= V13_0
    }

    /// The first release of 13.0 may also crash in a flush.
    pub fn may_deadlock_in_disabling(self) -> bool {
        (V13_0..V13_0_UPDATE_1).contains(&self.0)
    }

    /// 12.8 never completes the records of a few whole graph launches, which then hold back their
    /// buffers.
    pub fn can_time_whole_graphs(self) -> bool {
        self.0 >= V13_0
    }

    /// Whether the record of a whole graph says where it ended.
    pub fn has_graph_ends(self) -> bool {
        self.0 >= V12_3
    }

    pub fn times_conditional_bodies(self) -> bool {
        self.0 >= V12_8
    }

    /// Earlier versions crash if they ask for a buffer and get none.
    pub fn may_be_refused_a_buffer(self) -> bool {
        self.0 >= V12_9
    }

    /// Once a module has been unloaded, a later kernel's record can have the name of one of its
    /// kernels.
    pub fn has_stale_names(self) -> bool {
        self.0 < V13_4_UPDATE_1
    }

    /// Whether its records are long enough to hold `sourceGraphNodeId`.
    pub fn has_source_nodes(self) -> bool {
        self.0 >= V13_4
    }

    /// Those of peer copies grew later.
    pub fn has_source_nodes_of_peer_copies(self) -> bool {
        self.0 >= V13_5_UPDATE_1
    }
}

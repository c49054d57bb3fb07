//! What a job's launcher or scheduler tells each process through its environment.

/// A program that starts the ranks of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// Also whatever else sets PyTorch's variables, such as a wrapper script.
    Torchrun,
    OpenMpi,
    /// MPICH's Hydra, and others that speak PMI.
    Pmi,
    /// Hydra with `-pmi-port`.
    PmiPort,
    Pmix,
    Slurm,
}

/// Each launcher's variables for the rank and the number of ranks, innermost launcher first. Slurm
/// is last, since the others pass on the rank of the batch script or of the daemon that it started.
const VARIABLES: [(Launcher, &str, &str); 6] = [
    (Launcher::Torchrun, "RANK", "WORLD_SIZE"),
    (Launcher::OpenMpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    (Launcher::Pmi, "PMI_RANK", "PMI_SIZE"),
    (Launcher::PmiPort, "PMI_ID", "PMI_SIZE"),
    (Launcher::Pmix, "PMIX_RANK", "PMIX_SIZE"),
    (Launcher::Slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

/// Set by `kerntally run` for the processes of one attempt. It is not a setting.
pub const ATTEMPT_VARIABLE: &str = "KERNTALLY_ATTEMPT";

/// Set by `kerntally run` for all the processes whose results belong together. It is not a setting.
pub const RUN_VARIABLE: &str = "KERNTALLY_RUN_ID";

/// Holds a rank, such as `3` or `3/8`, for a worker that was started without its launcher's
/// variables. It is not a setting.
pub const INHERITED_VARIABLE: &str = "KERNTALLY_INHERITED_RANK";

/// The rank that one launcher gave this process or an ancestor of it.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub launcher: Launcher,
    pub rank: u32,
    /// How many ranks there are, if the launcher says.
    pub ranks: Option<u32>,
}

/// The value of a launcher's variable.
pub fn variable(name: &str) -> Option<String> {
    // torchrun's run id is `none` unless one is given.
    std::env::var(name).ok().filter(|value| !value.is_empty() && value != "none")
}

fn number(name: &str) -> Option<u32> {
    variable(name)?.trim().parse().ok()
}

/// One for each launcher above this process, innermost first.
pub fn placements() -> Vec<Placement> {
    // `srun --mpi=pmix` sets both kinds of variable, and only Slurm's own have the number of ranks.
    let is_slurms_pmix = variable("SLURM_PROCID").is_some()
        && variable("PMIX_NAMESPACE").is_none_or(|name| name.starts_with("slurm.pmix."));
    let mut placements = Vec::new();
    for (launcher, rank, ranks) in VARIABLES {
        if launcher == Launcher::Pmix && is_slurms_pmix {
            continue;
        }
        if let Some(rank) = number(rank) {
            placements.push(Placement { launcher, rank, ranks: number(ranks) });
        }
    }
    placements
}

/// This process's rank, and how many there are if that is known.
pub fn rank() -> Option<(u32, Option<u32>)> {
    if let Some(placement) = placements().first() {
        return Some((placement.rank, placement.ranks));
    }
    let inherited = variable(INHERITED_VARIABLE)?;
    let mut numbers = inherited.split('/').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next().flatten()))
}

/// The value of [`INHERITED_VARIABLE`] for this process's workers.
pub fn to_inherit() -> Option<String> {
    let (rank, ranks) = rank()?;
    Some(ranks.map_or(rank.to_string(), |ranks| format!("{rank}/{ranks}")))
}

pub fn attempt() -> Option<u32> {
    number(ATTEMPT_VARIABLE)
}

//! What a job's launcher or scheduler tells each process through its environment.

/// The variables for rank and number of ranks. The innermost launcher comes first, since torchrun
/// often runs under Slurm.
const RANKS: [(&str, &str); 5] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMIX_RANK", "PMIX_SIZE"),
];

/// Variables that together name one job, best first.
const JOBS: [&[&str]; 8] = [
    &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    &["TORCHELASTIC_RUN_ID"],
    &["PMIX_NAMESPACE"],
    &["OMPI_MCA_ess_base_jobid"],
    &["PMI_KVSNAME"],
    &["SLURM_JOB_ID"],
    &["PBS_JOBID"],
    &["MASTER_ADDR", "MASTER_PORT"],
];

/// Set by `kerntally run` for the processes of one attempt. It is not a setting.
pub const ATTEMPT_VARIABLE: &str = "KERNTALLY_ATTEMPT";

fn variable(name: &str) -> Option<String> {
    // torchrun's run id is `none` unless one is given.
    std::env::var(name).ok().filter(|value| !value.is_empty() && value != "none")
}

fn number(name: &str) -> Option<u32> {
    variable(name)?.trim().parse().ok()
}

/// This process's rank, and how many there are if that is known.
pub fn rank() -> Option<(u32, Option<u32>)> {
    RANKS.iter().find_map(|(rank, size)| Some((number(rank)?, number(size))))
}

pub fn scheduler_job() -> Option<String> {
    let values =
        |names: &&[&str]| names.iter().map(|name| variable(name)).collect::<Option<Vec<_>>>();
    JOBS.iter().find_map(values).map(|parts| parts.join("."))
}

pub fn attempt() -> Option<u32> {
    number(ATTEMPT_VARIABLE)
}

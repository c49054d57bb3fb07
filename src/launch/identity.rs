//! Which job a `kerntally run` is part of, going by the launcher that gave it its rank.

use super::processes;
use kerntally_collector::environment::ranks::{self, Launcher, Placement};
use kerntally_collector::settings::Settings;

const STORE: [&str; 2] = ["MASTER_ADDR", "MASTER_PORT"];

/// A launcher's job and its place in that.
pub struct Identity {
    /// `None` for a launcher on its own.
    pub job: Option<Job>,
    pub rank: Option<u32>,
    pub ranks: Option<u32>,
}

/// The launchers that share a folder and a table.
pub struct Job {
    /// For the default folder. Without one, the ranks meet only in a folder that the user names.
    pub name: Option<String>,
    /// Equal for all its launchers. It has whatever else tells two jobs of one name apart.
    pub key: String,
    /// Whether an unrelated job may have the same name, as when it is made of a pid or a port.
    pub may_share_name: bool,
}

impl Identity {
    pub fn new(settings: &Settings) -> Self {
        let placements = ranks::placements();
        let job = match &settings.job {
            Some(name) => {
                Some(Job { name: Some(name.clone()), key: name.clone(), may_share_name: false })
            }
            None => launched_job(&placements),
        };
        let own = placements.first();
        Self { job, rank: own.map(|own| own.rank), ranks: own.and_then(|own| own.ranks) }
    }
}

/// Commands that run one after another in a scheduler's allocation are not one job: only ranks are.
fn launched_job(placements: &[Placement]) -> Option<Job> {
    let own = placements.first()?;
    let has_peers = match own.ranks {
        Some(ranks) => ranks > 1,
        None => matches!(own.launcher, Launcher::Pmix | Launcher::PmiPort),
    };
    if !has_peers {
        return None;
    }
    let job = |name: Option<String>, store: Option<String>, may_share_name| {
        let size = own.ranks.map(|ranks| format!("{ranks} ranks"));
        let parts: Vec<_> = [name.clone(), size, store].into_iter().flatten().collect();
        Some(Job { name, key: parts.join(", "), may_share_name })
    };

    // An outer launcher with as many ranks is the one that started them, as when a script copies
    // `SLURM_PROCID` to `RANK`. Any other started only daemons, and not on every host.
    for Placement { launcher, .. } in placements.iter().filter(|outer| outer.ranks == own.ranks) {
        if let Some(name) = name_from(*launcher) {
            // Scripts often give torchrun a fixed id.
            let store = joined(&STORE).filter(|_| *launcher == Launcher::Torchrun);
            return job(Some(name), store, *launcher != Launcher::Slurm);
        }
    }
    let allocation = || ranks::variable("SLURM_JOB_ID").or_else(|| ranks::variable("PBS_JOBID"));
    job(joined(&STORE).or_else(allocation), None, true)
}

fn name_from(launcher: Launcher) -> Option<String> {
    match launcher {
        Launcher::Torchrun => ranks::variable("TORCHELASTIC_RUN_ID"),
        Launcher::OpenMpi | Launcher::Pmix => {
            ranks::variable("PMIX_NAMESPACE").or_else(|| ranks::variable("OMPI_MCA_ess_base_jobid"))
        }
        Launcher::Pmi | Launcher::PmiPort => ranks::variable("PMI_KVSNAME").or_else(hydra_address),
        Launcher::Slurm => joined(&["SLURM_JOB_ID", "SLURM_STEP_ID"]),
    }
}

/// Hydra names its job in no variable. Its proxy on each host is told where the one `mpiexec`
/// listens.
fn hydra_address() -> Option<String> {
    let proxy = processes::ancestors().find(|process| process.name == "hydra_pmi_proxy")?;
    let address =
        proxy.arguments().into_iter().skip_while(|word| word != "--control-port").nth(1)?;
    Some(address.replace(':', "."))
}

/// `None` unless all are set.
fn joined(variables: &[&str]) -> Option<String> {
    let values: Option<Vec<_>> = variables.iter().map(|name| ranks::variable(name)).collect();
    values.map(|values| values.join("."))
}

//! What `srun`, `mpirun` or `torchrun` says about this process, through its environment.

use std::env;
use std::ffi::OsString;

/// Each launcher's variable for the rank, and those for the size of the job. The innermost launcher comes first:
/// torchrun under Slurm sets both of theirs.
const LAUNCHERS: [(&str, &[&str]); 7] = [
    ("RANK", &["WORLD_SIZE"]),
    ("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_SIZE"]),
    ("PMIX_RANK", SLURM_SIZES),
    ("PMI_RANK", &["PMI_SIZE"]),
    ("MV2_COMM_WORLD_RANK", &["MV2_COMM_WORLD_SIZE"]),
    ("PALS_RANKID", &[]),
    ("SLURM_PROCID", SLURM_SIZES),
];
const SLURM_SIZES: &[&str] = &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"];
const JOB_VARIABLES: [&str; 5] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "TORCHELASTIC_RUN_ID"];

#[derive(Clone, Copy)]
pub struct Place {
    pub rank: u32,
    pub world_size: Option<u32>,
}

/// This process's place in its job, if a launcher gave it one.
pub fn place() -> Option<Place> {
    let number = |name: &&str| env::var(name).ok()?.parse().ok();
    // A batch script runs once, although it has the variables of all the tasks that it may start.
    let is_script = env::var("ENVIRONMENT").is_ok_and(|it| it == "BATCH") && env::var_os("SLURM_STEP_ID").is_none();
    LAUNCHERS.iter().find_map(|(rank, sizes)| {
        let world_size = if is_script && *rank == "SLURM_PROCID" { Some(1) } else { sizes.iter().find_map(number) };
        Some(Place { rank: number(rank)?, world_size })
    })
}

pub fn job() -> OsString {
    JOB_VARIABLES.iter().find_map(env::var_os).unwrap_or_else(|| "0".into())
}

pub fn is_rank_variable(name: &str) -> bool {
    LAUNCHERS.iter().any(|(rank, _)| *rank == name)
}

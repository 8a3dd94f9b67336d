//! What the name of a range or kernel says about it.

use regex_lite::Regex;

pub const STEP_MARKER: &str = "ProfilerStep";
const COLLECTIVE_MARKER: &str =
    r"(?i)^P?MPI_(Barrier|Bcast|(All)?(Reduce|Gatherv?)|Alltoall[vw]?|Reduce_scatter(_block)?|Scatterv?|(Ex)?Scan)\b";

/// Which ranges of the host are steps, and which are collectives.
#[derive(Clone)]
pub struct Markers {
    /// A name, which a number may follow; or the start of one, then `*`.
    pub step: String,
    collective: Regex,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Range {
    Step(Option<u64>),
    Collective,
    /// Any other call of MPI.
    Message,
    Other,
}

impl Markers {
    /// The defaults are PyTorch's steps and MPI's collectives.
    pub fn new(step: Option<&str>, collective: Option<Regex>) -> Self {
        let collective = collective.unwrap_or_else(|| Regex::new(COLLECTIVE_MARKER).expect("the pattern is valid"));
        Markers { step: step.unwrap_or(STEP_MARKER).to_owned(), collective }
    }

    pub fn is_step(&self, name: &str) -> bool {
        self.step(name).is_some()
    }

    pub(crate) fn range(&self, name: &str) -> Range {
        match self.step(name) {
            Some(number) => Range::Step(number),
            None if self.collective.is_match(name) => Range::Collective,
            None if name.starts_with("MPI_") => Range::Message,
            None => Range::Other,
        }
    }

    /// `Some` for a step, with its number if the name has one.
    fn step(&self, name: &str) -> Option<Option<u64>> {
        if let Some(start) = self.step.strip_suffix('*') {
            return name.starts_with(start).then_some(None);
        }
        match name.strip_prefix(&self.step)? {
            "" => Some(None),
            rest => rest.trim_start_matches([' ', '#', '_', '-', ':', '=']).parse().ok().map(Some),
        }
    }
}

/// For a kernel of NCCL or RCCL, what it does, such as `AllReduce`. One that can do anything gives its own name.
pub fn kernel_operation(name: &str) -> Option<&str> {
    let function = name.strip_prefix("void ").unwrap_or(name).split(['(', '<']).next()?;
    let is_library = ["nccl", "rccl", "msccl"].iter().any(|start| function.starts_with(start));
    let operation = function.split_once("Kernel_").and_then(|(_, rest)| rest.split('_').next());
    is_library.then(|| operation.filter(|it| *it != "Generic").unwrap_or(function))
}

fn letters(operation: &str) -> String {
    operation.chars().filter(char::is_ascii_alphabetic).map(|letter| letter.to_ascii_lowercase()).collect()
}

pub fn is_point_to_point(operation: &str) -> bool {
    let letters = letters(operation);
    letters.contains("send") || letters.contains("recv")
}

/// Whether no rank can leave before all have come. The root of a broadcast can, and so can the leaves of a reduction.
pub fn is_synchronizing(operation: &str) -> bool {
    let rest =
        ["allreduce", "allgather", "reducescatter"].iter().fold(letters(operation), |rest, all| rest.replace(all, ""));
    !["bcast", "broadcast", "reduce", "gather", "scatter", "scan"].iter().any(|rooted| rest.contains(rooted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_known_by_their_names() {
        for (step, name, range) in [
            (STEP_MARKER, "ProfilerStep#12", Range::Step(Some(12))),
            ("step", "step", Range::Step(None)),
            ("step", "step: 3", Range::Step(Some(3))),
            ("step", "stepper", Range::Other),
            ("step[*", "step[DECODE bs=32]", Range::Step(None)),
            ("step", "MPI_Allreduce()", Range::Collective),
            ("step", "MPI_Reduce_scatter_block", Range::Collective),
            ("step", "MPI_Iallreduce", Range::Message),
            ("step", "MPI_Sendrecv", Range::Message),
        ] {
            assert_eq!(Markers::new(Some(step), None).range(name), range, "{name}");
        }
    }

    #[test]
    fn kernels_say_what_they_do() {
        let names = ["ncclDevKernel_AllGather_RING_LL(Args<4096ul>)", "void rccl_main_kernel<true>(int)", "gemm_nccl"];
        assert_eq!(names.map(kernel_operation), [Some("AllGather"), Some("rccl_main_kernel"), None]);
        let operations = ["_allgather_base", "MPI_Reduce_scatter", "all_to_all", "MPI_Reduce", "Broadcast"];
        assert_eq!(operations.map(is_synchronizing), [true, true, true, false, false]);
    }
}

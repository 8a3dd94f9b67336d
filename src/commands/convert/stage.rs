//! Reads each input into a capture of its own, and keeps those that have a chosen rank.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tracebus_analysis::{Detail, Markers};
use tracebus_plugin_api::{Input, Role, Sink, TrackId};

use super::inputs::Recognized;
use super::selection::Selection;
use super::survey::{Survey, Surveyor};
use crate::bus::Bus;
use crate::roster::Roster;
use crate::{capture, text};

pub struct Staged {
    pub label: String,
    pub capture: PathBuf,
    pub survey: Survey,
    /// The hosts that are kept.
    pub ranks: BTreeMap<TrackId, Option<u32>>,
    /// That of its first host.
    pub origin_ns: Option<i64>,
    pub kinds: Vec<String>,
    pub shift_ns: i64,
}

pub fn stage_all(
    inputs: Vec<Recognized>,
    selection: &Selection,
    markers: &Markers,
    scratch: &Path,
    sink: &mut Sink,
) -> Result<Vec<Staged>> {
    let detail = if inputs.len() > 1 && !selection.no_align { Detail::Collectives } else { Detail::Steps };
    let is_wanted =
        |rank: Option<u32>| selection.ranks.as_ref().is_none_or(|all| rank.is_some_and(|it| all.contains(&it)));
    // Two ranks of hundreds should not cost the reading of all. A name can be wrong, so the others come next.
    let (likely, unlikely): (Vec<_>, Vec<_>) =
        inputs.into_iter().zip(0..).partition(|(it, _)| it.input.named_rank().is_none_or(|rank| is_wanted(Some(rank))));
    let (mut staged, mut roster) = (Vec::new(), Roster::default());
    for inputs in [likely, unlikely] {
        for (input, number) in inputs {
            let surveyor = Surveyor::new(markers.clone(), detail);
            let mut input = stage(input, scratch.join(format!("{number}.tbus")), surveyor, &mut roster)?;
            input.ranks.retain(|_, rank| is_wanted(*rank));
            if input.ranks.is_empty() && selection.ranks.is_some() {
                std::fs::remove_file(input.capture)?;
            } else {
                staged.push(input);
            }
        }
        if selection.ranks.as_ref().is_none_or(|wanted| wanted.is_subset(&roster.present())) {
            break;
        }
    }
    roster.oddities().into_iter().for_each(|note| sink.note(note));
    selection.ranks.as_ref().map_or(Ok(()), |wanted| check_ranks(wanted, &roster.present(), sink))?;
    Ok(staged)
}

fn stage(input: Recognized, capture: PathBuf, surveyor: Surveyor, roster: &mut Roster) -> Result<Staged> {
    let (label, mut bus) = (input.label(), Bus::default());
    let (writer, surveyor) = (bus.tap(capture::Writer::start(File::create_new(&capture)?)?), bus.tap(surveyor));
    let ((), catalog) = bus.run(|sink| input.read(sink))?;
    writer.into_inner().finish()?;
    roster.add(&catalog, Some(&label));
    let hosts = || catalog.tracks().filter(|(_, track)| track.parent.is_none());
    let origin = |role: &Role| if let Role::Host { origin_ns, .. } = role { *origin_ns } else { None };
    Ok(Staged {
        label,
        capture,
        survey: surveyor.into_inner().finish(),
        ranks: hosts().map(|(id, track)| (id, track.rank())).collect(),
        origin_ns: hosts().find_map(|(_, track)| origin(&track.role)),
        kinds: catalog.kinds().map(|(_, kind)| kind.name.clone()).collect(),
        shift_ns: 0,
    })
}

fn check_ranks(wanted: &BTreeSet<u32>, present: &BTreeSet<u32>, sink: &mut Sink) -> Result<()> {
    let list = |ranks: &mut dyn Iterator<Item = &u32>| text::some_of(&ranks.map(u32::to_string).collect::<Vec<_>>());
    ensure!(!present.is_empty(), "--ranks: no input says which rank it is; put `rank-N` into their names");
    ensure!(!wanted.is_disjoint(present), "--ranks: the inputs have only the ranks {}", list(&mut present.iter()));
    if !wanted.is_subset(present) {
        sink.speak_for("convert");
        sink.gap(format!("no input has the ranks {}", list(&mut wanted.difference(present))), 0, None);
    }
    Ok(())
}

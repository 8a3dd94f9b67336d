//! The sampling of one CUDA context.

use std::ffi::CStr;
use std::ptr::from_mut;

use foldhash::HashMap;

use super::api::*;
use crate::clock::boottime_ns;
use crate::gpu::cuda::cupti::Cupti;
use crate::gpu::cuda::parameters::Handle;
use crate::gpu::intern;

/// What is left at the end must fit one buffer.
const PLACES_IN_BUFFER: usize = 20_000;
const REASON_PREFIX: &str = "smsp__pcsamp_warps_issue_stalled_";
const NOT_ISSUED: &str = "_not_issued";

/// Memory that CUPTI fills. It is never freed, since CUPTI's threads may outlive the context.
fn new_buffer(reasons: usize) -> *mut Data {
    let lists = vec![[0; 2]; PLACES_IN_BUFFER * reasons].leak().chunks_mut(reasons.max(1));
    let place = |list: &mut [_]| Place { bytes: size_of::<Place>(), reasons: list.as_mut_ptr(), ..Place::default() };
    let places = lists.map(place).collect::<Vec<_>>().leak();
    let (capacity, places) = (places.len(), places.as_mut_ptr());
    Box::into_raw(Box::new(Data { bytes: size_of::<Data>(), capacity, places, ..Data::default() }))
}

/// The samples at one place for one reason.
#[derive(Clone, Copy)]
pub struct Tally {
    /// A dictionary entry.
    pub reason: u32,
    pub count: u32,
    pub not_issued: u32,
}

/// What came of reading.
#[derive(Default)]
pub struct Totals {
    pub samples: u64,
    /// Further ones, in code of the driver and of CUPTI, of which no more is told.
    pub of_the_driver: u64,
    pub dropped: u64,
    pub overflowed: bool,
}

pub struct Context {
    api: &'static Cupti,
    context: Handle,
    pub device: u32,
    pub running: bool,
    /// When the samples that are yet to be read began.
    pub since_ns: Option<u64>,
    /// By CUPTI's index: the dictionary entry, and whether it is the twin that counts a part of the other's samples.
    reasons: HashMap<u32, (u32, bool)>,
    /// CUPTI's own, and the one that it is asked to fill.
    buffers: [*mut Data; 2],
    pub totals: Totals,
}

// SAFETY: CUPTI's objects belong to no thread.
unsafe impl Send for Context {}

impl Context {
    /// The period is 2 to the power of `exponent` cycles.
    pub fn enable(api: &'static Cupti, context: Handle, exponent: u32, mode: u64) -> Result<Self, String> {
        let (device, mut count) = (api.device_of(context)?, 0);
        // SAFETY: the context is live, and each list has the length that CUPTI asked for.
        unsafe {
            api.call(Enable { context })?;
            api.call(ReasonCount { context, count: &mut count })?;
            let (mut indices, mut names) = (vec![0; count], vec![[0; REASON_BYTES]; count]);
            let pointers: Vec<_> = names.iter_mut().map(|name| name.as_mut_ptr()).collect();
            api.call(Reasons { context, count, indices: indices.as_mut_ptr(), names: pointers.as_ptr() })?;
            let buffers = [new_buffer(count), new_buffer(count)];
            let mut attributes = [
                (PERIOD, [exponent.into(), 0, 0]),
                (REASONS, [count as u64, indices.as_ptr() as u64, 0]),
                (COLLECTION_MODE, [mode, 0, 0]),
                (START_STOP_CONTROL, [1, 0, 0]),
                (DATA_BUFFER, [buffers[0] as u64, 0, 0]),
            ]
            .map(|(which, value)| Attribute { which, status: 0, value });
            api.call(Configure { context, count: attributes.len(), attributes: from_mut(&mut attributes).cast() })?;
            if let Some(Attribute { which, status, .. }) = attributes.iter().find(|it| it.status != 0) {
                return Err(format!("CUPTI refused setting {which} of PC sampling, with the status {status}"));
            }
            let reasons =
                indices.into_iter().zip(&names).filter_map(|(index, name)| Some((index, reason(name)?))).collect();
            Ok(Context {
                api,
                context,
                device,
                running: false,
                since_ns: None,
                reasons,
                buffers,
                totals: Totals::default(),
            })
        }
    }

    pub fn switch(&mut self, on: bool) -> Result<(), String> {
        let context = self.context;
        self.since_ns.get_or_insert_with(boottime_ns);
        // SAFETY: sampling is enabled in this context.
        unsafe {
            match std::mem::replace(&mut self.running, on) {
                false if on => self.api.call(Start { context }).map(drop),
                true if !on => self.api.call(Stop { context }).map(drop),
                _ => Ok(()),
            }
        }
    }

    /// Takes what CUPTI has decoded.
    pub fn read(&mut self, take: &mut impl FnMut(&Place, &[Tally])) -> Result<(), String> {
        let (context, data) = (self.context, self.buffers[1]);
        loop {
            // SAFETY: the buffer is ours, and CUPTI writes to it only during the call.
            unsafe {
                *data = Data {
                    bytes: (*data).bytes,
                    capacity: (*data).capacity,
                    places: (*data).places,
                    ..Data::default()
                };
                let called = self.api.drain(GetData { context, data });
                self.tally(&*data, take);
                self.totals.overflowed |= called?.1;
                if (*data).count == 0 || (*data).remaining == 0 && (self.running || (*self.buffers[0]).count == 0) {
                    return Ok(());
                }
            }
        }
    }

    /// Takes the rest.
    pub fn disable(&mut self, take: &mut impl FnMut(&Place, &[Tally])) -> Result<(), String> {
        let read = self.switch(false).and_then(|()| self.read(take));
        // SAFETY: once sampling is disabled, CUPTI no longer writes to its buffer.
        unsafe {
            self.api.call(Disable { context: self.context })?;
            let last = &*self.buffers[0];
            if last.count > 0 {
                self.tally(last, take);
                self.totals.overflowed |= last.remaining > 0;
            }
        }
        read
    }

    unsafe fn tally(&mut self, data: &Data, take: &mut impl FnMut(&Place, &[Tally])) {
        self.totals.dropped += data.dropped;
        self.totals.of_the_driver += data.samples_of_the_driver;
        self.totals.overflowed |= data.hardware_full != 0;
        let mut tallies: Vec<Tally> = Vec::new();
        // SAFETY: CUPTI has filled this many places, and in each this many reasons.
        for place in unsafe { std::slice::from_raw_parts(data.places, data.count.min(data.capacity)) } {
            tallies.clear();
            // SAFETY: as above.
            for &[index, samples] in unsafe { std::slice::from_raw_parts(place.reasons, place.count) } {
                let Some(&(reason, is_twin)) = self.reasons.get(&index).filter(|_| samples > 0) else { continue };
                let at = tallies.iter().position(|tally| tally.reason == reason).unwrap_or_else(|| {
                    tallies.push(Tally { reason, count: 0, not_issued: 0 });
                    tallies.len() - 1
                });
                *(if is_twin { &mut tallies[at].not_issued } else { &mut tallies[at].count }) += samples;
            }
            self.totals.samples += tallies.iter().map(|tally| u64::from(tally.count)).sum::<u64>();
            take(place, &tallies);
        }
    }
}

/// `None` for the entries that are totals.
fn reason(name: &[u8]) -> Option<(u32, bool)> {
    let name = CStr::from_bytes_until_nul(name).ok()?.to_str().ok()?.strip_prefix(REASON_PREFIX)?;
    let plain = name.trim_end_matches(NOT_ISSUED);
    Some((intern(if plain == "selected" { "issued" } else { plain }.as_bytes()), plain != name))
}

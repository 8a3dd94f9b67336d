//! Ranges and marks: a front for each library, and the records that both write.

pub mod nvtx;
pub mod nvtx_payloads;
pub mod roctx;

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::config::{self, Config};
use crate::protocol::markers::{END, MARK, MAX_TEXT_BYTES, Marker, POP, PUSH, Payload, START};
use crate::protocol::{Head, channel, threads};
use crate::transport::{Thread, intern};
use crate::{sys, window};

/// The dictionary entry of a domain's name; 0 for the default domain.
type Domain = u32;

/// `NVTX_NO_PUSH_POP_TRACKING`.
const UNKNOWN_DEPTH: i32 = -2;

pub struct ThreadState {
    /// Each domain has a depth of its own. A place is free while its depth is 0.
    depths: [(Cell<Domain>, Cell<i32>); 8],
    /// Inside the range that the profile names: the pops in its domain until it ends. Else 0.
    pops_left: Cell<u32>,
    domain: Cell<Domain>,
    token: Cell<u32>,
}

impl ThreadState {
    /// `None` while too many other domains have open ranges.
    #[inline(always)]
    fn depth(&self, domain: Domain) -> Option<&Cell<i32>> {
        let known = self.depths.iter().find(|(owner, _)| owner.get() == domain);
        let (owner, depth) = known.or_else(|| self.depths.iter().find(|(_, depth)| depth.get() == 0))?;
        owner.set(domain);
        Some(depth)
    }
}

#[inline(always)]
fn write(config: &Config, op: u8, domain: Domain, id: u64, text: &[u8], payload: Payload) {
    if config.markers {
        let marker = Marker { ticks: config.clock.ticks(), id, payload, text: &text[..text.len().min(MAX_TEXT_BYTES)] };
        let head = Head { channel: channel::MARKERS, op, small: domain };
        Thread::current().write_with(head, marker.body_words(), 1, |body| marker.encode(body));
    }
}

#[inline(always)]
fn write_end(config: &Config, op: u8, domain: Domain, id: u64) {
    if config.markers {
        Thread::current().write(Head { channel: channel::MARKERS, op, small: domain }, &[config.clock.ticks(), id], 0);
    }
}

fn mark(domain: Domain, text: &[u8], payload: Payload) {
    config::get().into_iter().for_each(|config| write(config, MARK, domain, 0, text, payload));
}

/// Returns the depth of the new range, from 0.
#[inline(always)]
fn push(domain: Domain, text: &[u8], payload: Payload) -> i32 {
    let (Some(config), state) = (config::get(), &Thread::current().markers) else { return 0 };
    if state.pops_left.get() > 0 {
        state.pops_left.set(state.pops_left.get() + u32::from(domain == state.domain.get()));
    } else if config.range == Some(text) {
        state.pops_left.set(1);
        state.domain.set(domain);
        state.token.set(window::range_began(config));
    }
    write(config, PUSH, domain, 0, text, payload);
    state.depth(domain).map_or(UNKNOWN_DEPTH, |depth| depth.replace(depth.get().saturating_add(1)))
}

/// Returns the depth of the range that ended; negative if there was none.
#[inline(always)]
fn pop(domain: Domain) -> i32 {
    let (Some(config), state) = (config::get(), &Thread::current().markers) else { return 0 };
    write_end(config, POP, domain, 0);
    let pops_left = state.pops_left.get();
    if pops_left > 0 && domain == state.domain.get() && state.pops_left.replace(pops_left - 1) == 1 {
        window::range_ended(config, state.token.get());
    }
    state.depth(domain).map_or(UNKNOWN_DEPTH, |depth| depth.replace((depth.get() - 1).max(0)) - 1)
}

/// A range that any thread may end. The high half of its id is its token, if the profile names it.
fn start(domain: Domain, text: &[u8], payload: Payload) -> u64 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let Some(config) = config::get() else { return 0 };
    let token = if config.range == Some(text) { window::range_began(config) } else { 0 };
    let id = u64::from(NEXT.fetch_add(1, Relaxed)) | (u64::from(token) << 32);
    write(config, START, domain, id, text, payload);
    id
}

fn end(id: u64) {
    let Some(config) = config::get().filter(|_| id != 0) else { return };
    write_end(config, END, 0, id);
    if id >> 32 != 0 {
        window::range_ended(config, (id >> 32) as u32);
    }
}

fn name_thread(tid: u32, name: &[u8]) {
    let head = Head { channel: channel::THREADS, op: threads::LABEL, small: tid };
    Thread::current().write(head, &[entry(name).into(), 0, 0], 0);
}

fn entry(text: &[u8]) -> u32 {
    sys::keeping_errno(|| Thread::current().as_tool(|| intern(text)))
}

//! A process's connection to the recorder.

use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use crate::clock::boottime_ns;
use crate::config::{self, Config};
use crate::protocol::{Announcement, Geometry, MAX_TEXT_BYTES, News, Region};
use crate::sys::{self, Fd};

pub struct Link {
    pub region: Region,
    pub config: &'static Config,
    pub pid: i32,
    /// The heartbeat at which the recorder was given up for dead, plus one.
    pub(super) abandoned_at: AtomicU64,
}

/// Lives in a page that the kernel zeroes in a forked child, however it was forked.
pub(crate) struct Slot {
    state: AtomicU32,
    link: AtomicPtr<Link>,
}

/// Each live thread holds a chunk. Room for more would strain an address-space limit that is set later.
const MAX_THREADS: usize = 16 << 10;

const UNCONNECTED: u32 = 0;
const CONNECTING: u32 = 1;
const SETTLED: u32 = 2;

static NO_SLOT: Slot = Slot { state: AtomicU32::new(UNCONNECTED), link: AtomicPtr::new(null_mut()) };
pub(crate) static SLOT: AtomicPtr<Slot> = AtomicPtr::new((&raw const NO_SLOT).cast_mut());
/// The last link made. A forked child finds its parent's here, still mapped.
static LATEST: AtomicPtr<Link> = AtomicPtr::new(null_mut());

fn slot() -> &'static Slot {
    // SAFETY: points to `NO_SLOT`, or to a page that is never freed.
    unsafe { &*SLOT.load(Acquire) }
}

impl Link {
    pub const OFFSET_IN_SLOT: usize = std::mem::offset_of!(Slot, link);

    /// This process's link, if it has been made. Links are never freed, so a child's has another address.
    #[inline(always)]
    pub fn existing() -> Option<&'static Link> {
        // SAFETY: null, or a link that is never freed.
        unsafe { slot().link.load(Acquire).as_ref() }
    }

    /// The link, unless the caller is a `vfork` child that merely shares its owner's memory.
    pub fn owned() -> Option<&'static Link> {
        Link::existing().filter(|link| link.pid == sys::pid())
    }

    /// Connects on first use. The caller must be marked busy, so that a signal handler cannot re-enter.
    pub(super) fn get() -> Option<&'static Link> {
        if let Some(link) = Link::existing() {
            return Some(link);
        }
        let config = config::get()?;
        if ptr::eq(slot(), &NO_SLOT) {
            _ = SLOT.compare_exchange((&raw const NO_SLOT).cast_mut(), sys::allocate(true)?, AcqRel, Acquire);
        }
        let slot = slot();
        if slot.state.compare_exchange(UNCONNECTED, CONNECTING, Acquire, Acquire).is_ok() {
            // SAFETY: null, or a link that is never freed.
            let parent = unsafe { LATEST.load(Relaxed).as_ref() };
            match (connect(config, parent), parent) {
                (Some(link), _) => [&LATEST, &slot.link].iter().for_each(|place| place.store(link, Release)),
                (None, Some(parent)) => _ = parent.region.header().lost_children.fetch_add(1, Relaxed),
                (None, None) => {}
            }
            slot.state.store(SETTLED, Release);
        }
        while slot.state.load(Acquire) == CONNECTING {
            sys::sleep_us(50);
        }
        Link::existing()
    }

    /// In a forked child, forgets the parent's link where the kernel has not already done so.
    pub fn forget_parent() {
        slot().link.store(null_mut(), Relaxed);
        slot().state.store(UNCONNECTED, Relaxed);
    }

    /// Adds a dictionary entry and returns its number; 0, and counted as lost, if there is no room.
    pub fn add_entry(&self, bytes: &[u8]) -> u32 {
        let header = self.region.header();
        let words = 1 + bytes.len().div_ceil(8) as u64;
        let capacity = self.region.geometry.dictionary_words() as u64;
        let claimed = header
            .dictionary_words
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(words).filter(|&end| end <= capacity));
        // SAFETY: the claimed words lie in the dictionary, and no one else has them.
        let entry = claimed.ok().and_then(|at| unsafe {
            let entry = self.region.dictionary().add(at as usize);
            sys::keeping_errno(|| sys::commit(entry.cast(), words as usize * 8))?;
            entry.write(bytes.len() as u64);
            ptr::copy_nonoverlapping(bytes.as_ptr(), entry.add(1).cast(), bytes.len());
            Some(at as u32 + 1)
        });
        entry.unwrap_or_else(|| {
            header.lost_names.fetch_add(1, Relaxed);
            0
        })
    }
}

fn connect(config: &'static Config, parent: Option<&Link>) -> Option<*mut Link> {
    // Take a small share of a limited address space, and never trip the file-size signal.
    let wanted = Geometry { chunks: MAX_THREADS + 2 * config.backlog_chunks as usize + 128 }.size_bytes() as u64;
    let geometry = Geometry::within(wanted.min(sys::limit(libc::RLIMIT_AS) / 32).min(sys::limit(libc::RLIMIT_FSIZE)))?;
    let file = sys::sealed_memory(geometry.size_bytes())?;
    let base = sys::reserve(&file, geometry.size_bytes())?;
    // SAFETY: the mapping is never removed. The header is committed here, and other parts as they are taken.
    let region = unsafe {
        sys::commit(base, size_of::<crate::protocol::Header>())?;
        Region::new(base, geometry)
    };
    if let Some(parent) = parent {
        inherit_dictionary(&parent.region, &region)?;
    }
    let mut command = [0; MAX_TEXT_BYTES];
    let command = sys::read_file(c"/proc/thread-self/cmdline", &mut command).unwrap_or_default();
    let link = sys::allocate::<Link>(false)?;
    send(config, News::Hello, sys::pid(), command, Some(&file))?;
    // SAFETY: fresh memory of the right size and alignment.
    unsafe { link.write(Link { region, config, pid: sys::pid(), abandoned_at: AtomicU64::new(0) }) };
    Some(link)
}

/// A child's memory holds the entry numbers that its parent handed out, so they must stay valid.
fn inherit_dictionary(parent: &Region, child: &Region) -> Option<()> {
    let room = parent.geometry.dictionary_words().min(child.geometry.dictionary_words());
    let words = (parent.header().dictionary_words.load(Relaxed) as usize).min(room);
    if words > 0 {
        // SAFETY: both ranges lie in their dictionaries. The parent's may have grown since the fork.
        unsafe {
            sys::commit(parent.dictionary().cast(), words * 8)?;
            sys::commit(child.dictionary().cast(), words * 8)?;
            ptr::copy_nonoverlapping(parent.dictionary(), child.dictionary(), words);
        }
        child.header().dictionary_words.store(words as u64, Relaxed);
    }
    Some(())
}

fn send(config: &Config, news: News, pid: i32, text: &[u8], file: Option<&Fd>) -> Option<()> {
    let head = Announcement { news, pid, parent_pid: sys::parent_pid(), time_ns: boottime_ns() }.encode();
    sys::send(&config.socket, [head.as_flattened(), &text[..text.len().min(MAX_TEXT_BYTES)]], file)
}

/// Tells the recorder about another program. Touches only the stack and shared memory, so it is safe after `vfork`.
pub fn announce(news: News, pid: i32, program: &[u8]) {
    let Some(config) = config::get() else { return };
    if let (None, Some(link)) = (sys::keeping_errno(|| send(config, news, pid, program, None)), Link::existing()) {
        let count = |lost: u64| Some(if news == News::ExecFailed { lost.saturating_sub(1) } else { lost + 1 });
        _ = link.region.header().lost_programs.fetch_update(Relaxed, Relaxed, count);
    }
}

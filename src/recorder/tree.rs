//! The processes of the recording: who has connected, who was expected to, and who has ended.

use std::path::Path;

use foldhash::HashMap;
use indexmap::IndexMap;
use tracebus_agent::protocol::{CHUNK_WORDS, News};
use tracebus_plugin_api::{Role, Tasks, TrackId};

use super::Context;
use super::clock::now_ns;
use super::image::Image;
use super::inbox::{Inbox, Letter};
use crate::sys::Mapping;
use crate::{procfs, text};

/// A process that is not our child is polled for its end: often while young, and at least this often.
const MAX_CHECK_PERIOD_NS: i64 = 50_000_000;
const YOUNG_NS: i64 = 100_000_000;
/// A parent announces a spawned child after the fact, perhaps after that child has come and gone.
const REMEMBER_ENDED_NS: i64 = 10_000_000_000;

#[derive(Default)]
struct Process {
    track: Option<TrackId>,
    image: Option<Image>,
    /// A program that it is starting, and since when. If that never connects, it went unrecorded.
    expected: Option<(String, i64)>,
    first_seen_ns: i64,
    next_check_ns: i64,
    end_ns: Option<i64>,
}

pub struct Tree {
    tasks: Tasks,
    processes: IndexMap<i32, Process>,
    recently_ended: HashMap<i32, i64>,
    /// Pids by program.
    unrecorded: IndexMap<String, Vec<String>>,
    buffer: Box<[u64; CHUNK_WORDS]>,
    stalled_ns: u64,
    words_last_pass: usize,
}

impl Tree {
    pub fn new(tasks: Tasks) -> Self {
        Tree {
            tasks,
            processes: IndexMap::new(),
            recently_ended: HashMap::default(),
            unrecorded: IndexMap::new(),
            buffer: Box::new([0; CHUNK_WORDS]),
            stalled_ns: 0,
            words_last_pass: 0,
        }
    }

    fn process(&mut self, pid: i32) -> &mut Process {
        self.tasks.begin_process(pid);
        self.processes.entry(pid).or_insert_with(|| Process { first_seen_ns: now_ns(), ..Process::default() })
    }

    pub fn expect(&mut self, pid: i32, program: String, time_ns: i64) {
        self.process(pid).expected = Some((program, time_ns));
    }

    pub fn mark_ended(&mut self, pid: i32, time_ns: i64) {
        self.process(pid).end_ns.get_or_insert(time_ns);
    }

    /// How long the recorder may sleep before the next pass. Each wake-up can take a processor from the
    /// program, but chunks that are read soon are reused while they are still in the cache.
    pub fn patience_ms(&self) -> u8 {
        let young = |process: &Process| now_ns() - process.first_seen_ns < YOUNG_NS;
        match self.words_last_pass / CHUNK_WORDS {
            64.. => 0,
            16.. => 1,
            _ if self.processes.values().next_back().is_some_and(young) => 1,
            _ => 8,
        }
    }

    pub fn has_runtime_in(&self, state: u64) -> bool {
        self.processes.values().filter_map(|process| process.image.as_ref()).any(|image| image.has_runtime_in(state))
    }

    /// Looks for ends first and reads letters next, so that a process is closed only after all that it sent.
    pub fn pass(&mut self, inbox: &Inbox, context: &mut Context) {
        let start_ns = now_ns();
        for (&pid, process) in
            self.processes.iter_mut().filter(|(_, it)| it.end_ns.is_none() && start_ns >= it.next_check_ns)
        {
            process.next_check_ns =
                start_ns + ((start_ns - process.first_seen_ns) / 32).clamp(500_000, MAX_CHECK_PERIOD_NS);
            process.end_ns = (!procfs::is_running(pid)).then(now_ns);
        }
        while let Some(letter) = inbox.receive() {
            self.read_letter(letter, context);
        }
        for (pid, process) in self.processes.extract_if(.., |_, it| it.end_ns.is_some()).collect::<Vec<_>>() {
            self.close(pid, process, context);
        }
        let images = self.processes.values_mut().filter_map(|process| process.image.as_mut());
        self.words_last_pass = images.map(|image| image.drain(&mut self.buffer, context)).sum();
    }

    fn read_letter(&mut self, letter: Letter, context: &mut Context) {
        let (head, text) = (letter.announcement, String::from_utf8_lossy(&letter.text).into_owned());
        match head.news {
            News::Hello => self.connect(letter, &text, context),
            News::Exec => self.expect(letter.pid, text, head.time_ns as i64),
            News::ExecFailed => self.process(letter.pid).expected = None,
            News::Spawned if head.pid == 0 => {
                self.unrecorded.entry(text).or_default().push(format!("unknown, under {}", letter.pid))
            }
            News::Spawned => {
                let seen = self.processes.get(&head.pid).is_some_and(|it| it.track.is_some())
                    || self.recently_ended.get(&head.pid).is_some_and(|end_ns| now_ns() - end_ns < REMEMBER_ENDED_NS);
                if !seen {
                    self.expect(head.pid, text, head.time_ns as i64);
                }
            }
        }
    }

    /// A second greeting from one pid is the same process after exec, and keeps its tracks.
    fn connect(&mut self, letter: Letter, command_line: &str, context: &mut Context) {
        let (pid, head) = (letter.pid, letter.announcement);
        let arguments: Vec<_> = command_line.trim_end_matches('\0').split('\0').collect();
        let name = Path::new(arguments[0]).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let role = Role::Process {
            pid: head.pid.into(),
            parent_pid: Some(head.parent_pid.into()),
            command: arguments.join(" "),
        };
        let process = self.process(pid);
        let (earlier, expected) = (process.image.take(), process.expected.take());
        let start_ns = Some(head.time_ns as i64);
        let track = *process.track.get_or_insert_with(|| context.tasks.process_track(pid, context.sink));
        // The new program has read the clock before it greets us.
        let exec_ns = expected.map(|(_, time_ns)| time_ns);
        let main_thread = earlier.and_then(|mut image| {
            image.drain(&mut self.buffer, context);
            let main_thread = image.main_thread;
            self.stalled_ns += image.finish(exec_ns.or(start_ns), true, &mut self.buffer, context);
            main_thread
        });
        context.sink.update_track(track, |track| {
            (track.name, track.role, track.start_ns) = (name, role, track.start_ns.or(start_ns));
        });
        match letter
            .memory
            .ok_or(anyhow::anyhow!("the recorder is out of descriptors"))
            .and_then(|file| Mapping::new(&file))
        {
            Ok(mapping) => self.process(pid).image = Some(Image::new(mapping, track, head.pid as u32, main_thread)),
            Err(error) => context.own_sink().gap(format!("process {pid} is not recorded: {error:#}"), 0, start_ns),
        }
    }

    fn close(&mut self, pid: i32, process: Process, context: &mut Context) {
        self.tasks.end_process(pid);
        if let Some(image) = process.image {
            let exec_ns = process.expected.as_ref().map(|(_, time_ns)| *time_ns);
            self.stalled_ns += image.finish(exec_ns.or(process.end_ns), exec_ns.is_some(), &mut self.buffer, context);
            let time_ns = now_ns();
            if self.recently_ended.len() == self.recently_ended.capacity() {
                self.recently_ended.retain(|_, end_ns| time_ns - *end_ns < REMEMBER_ENDED_NS);
            }
            self.recently_ended.insert(pid, time_ns);
        }
        if let Some((program, _)) = process.expected {
            self.unrecorded.entry(program).or_default().push(pid.to_string());
        }
    }

    pub fn finish(mut self, inbox: &Inbox, context: &mut Context) {
        self.processes.values_mut().for_each(|process| process.next_check_ns = 0);
        self.pass(inbox, context);
        for (pid, mut process) in std::mem::take(&mut self.processes) {
            process.end_ns = (!procfs::is_running(pid)).then(now_ns);
            self.close(pid, process, context);
        }
        let sink = context.own_sink();
        for (program, pids) in &self.unrecorded {
            // Python and Triton run this static tool to find libraries. It has no thread, lock or GPU work to miss.
            if Path::new(program).file_stem().is_some_and(|name| name == "ldconfig") {
                sink.note(format!("{program} is static, and was not recorded"));
                continue;
            }
            let cause = "it is static or set-user-ID, failed to load or was killed as it loaded, ran as another user, or was started without LD_PRELOAD and the TRACEBUS_AGENT variables";
            sink.gap(format!("{program} (pid {}) was not recorded: {cause}", text::some_of(pids)), 0, None);
        }
        if self.stalled_ns > 0 {
            let waited = text::duration(self.stalled_ns);
            sink.note(format!(
                "threads waited {waited} in all for the recorder; a larger capture.buffer absorbs longer bursts"
            ));
        }
    }
}

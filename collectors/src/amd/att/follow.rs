//! Follows one gfx9 wave through the listing. The trace gives only its entry, which branches it took, and the
//! targets of its computed jumps.

use std::collections::VecDeque;

use super::code::{Category, Executed, Flow};
use super::issue::Entry;
use super::timeline::{Timeline, Trail};

/// More than the instructions that can wait to be followed.
const MAX_TARGETS: usize = 1024;

pub struct Follower {
    trail: Trail,
    /// The line of the next instruction. Once it is lost, only a computed jump brings it back.
    next: Option<usize>,
    /// The lines of INST_PC tokens that no instruction has used yet.
    targets: VecDeque<Option<usize>>,
    /// The last instruction jumped to a computed address, or into the trap handler.
    awaits_target: bool,
    /// The first half of a barrier, and its line.
    signal: Option<(Executed, usize)>,
    last_end: Option<i64>,
}

impl Follower {
    pub fn new(trail: Trail, entry: Option<usize>) -> Self {
        Follower { trail, next: entry, targets: VecDeque::new(), awaits_target: false, signal: None, last_end: None }
    }

    pub fn add_target(&mut self, line: Option<usize>) {
        if self.targets.len() < MAX_TARGETS {
            self.targets.push_back(line);
        }
    }

    pub fn lose_place(&mut self) {
        (self.next, self.awaits_target) = (None, false);
        self.targets.clear();
    }

    #[inline(always)]
    pub fn take(&mut self, Entry { mut executed, sets_pc }: Entry, timeline: &mut Timeline) {
        let line = match self.signal.take() {
            // `s_barrier` shows as a message and then a wait.
            Some((signal, line)) if executed.category == Category::Immed => {
                let duration = executed.end() - signal.start;
                executed = Executed { start: signal.start, duration, stall: duration, ..executed };
                Some(line)
            }
            signal => {
                self.write_signal(signal, timeline);
                let line = self.step(&mut executed, sets_pc, timeline);
                if self.signal.is_some() {
                    return;
                }
                line
            }
        };
        self.last_end = Some(executed.end());
        timeline.instruction(&mut self.trail, executed, line);
    }

    /// Returns the line of an instruction, and moves past it.
    #[inline(always)]
    fn step(&mut self, executed: &mut Executed, sets_pc: bool, timeline: &Timeline) -> Option<usize> {
        if std::mem::replace(&mut self.awaits_target, sets_pc || executed.category == Category::Context) {
            self.next = self.targets.pop_front().unwrap_or(self.next);
        }
        let line = self.next.take()?;
        let flow = timeline.stream.program.steps.get(line)?.flow;
        self.next = (!sets_pc).then_some(line + 1);
        match (flow, executed.category) {
            (Flow::Branch(target), Category::Jump) => self.next = target,
            // The listing is of other code, or tokens are missing.
            (_, Category::Jump) => {
                self.next = None;
                return None;
            }
            // An interrupt, and no instruction of the kernel.
            (_, Category::Context) if flow != Flow::Trap => {
                self.next = Some(line);
                return None;
            }
            (Flow::Barrier, Category::Message) => self.signal = Some((*executed, line)),
            (Flow::End, _) => {
                let start = self.last_end.unwrap_or(executed.start).min(executed.start);
                *executed = Executed { start, duration: executed.end() - start, stall: 0, ..*executed };
            }
            _ => {}
        }
        Some(line)
    }

    #[inline(always)]
    fn write_signal(&mut self, signal: Option<(Executed, usize)>, timeline: &mut Timeline) {
        #[cold]
        fn write(trail: &mut Trail, (signal, line): (Executed, usize), timeline: &mut Timeline) {
            timeline.instruction(trail, signal, Some(line));
        }
        signal.into_iter().for_each(|signal| write(&mut self.trail, signal, timeline));
    }

    pub fn finish(mut self, timeline: &mut Timeline) {
        self.write_signal(self.signal, timeline);
        timeline.leave(self.trail);
    }
}

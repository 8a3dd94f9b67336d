//! What the register writes in a gfx9 stream say: kernels' entries, code objects and the realtime clock.

use std::collections::BTreeMap;

use super::clock::Realtime;
use super::code::Address;
use crate::amd::bits;

const ENTRY_LOW: u64 = 0xc;
const ENTRY_HIGH: u64 = 0xd;
/// The two registers through which rocprofiler-sdk sends its own messages.
const MESSAGES: u64 = 0xc342;
const REALTIME: u64 = 0xc343;
/// "\0ROC". Other tools use the same register for other things.
const ENABLE: u64 = 0x434f_5200;
const REALTIME_FOLLOWS: u64 = 5;

#[derive(Default)]
pub struct Registers {
    /// By micro-engine and pipe: the low and the high word.
    entries: [[[u64; 2]; 4]; 2],
    enabled: bool,
    /// The type of the payload that comes next.
    expected: Option<usize>,
    /// By type.
    payloads: [u64; 7],
    /// By load address: the size and the id.
    code_objects: BTreeMap<u64, (u64, u64)>,
    /// The words so far of a realtime record.
    realtime_words: Option<Vec<u64>>,
    pub realtime: Realtime,
    pub counter_interval: Option<u64>,
}

impl Registers {
    /// Takes a REG_CS token.
    pub fn write_compute(&mut self, token: u64) {
        let entry = &mut self.entries[(bits(token, 8, 7) as usize + 1) & 1][bits(token, 6, 5) as usize];
        match bits(token, 15, 9) {
            ENTRY_LOW => entry[0] = bits(token, 47, 16),
            ENTRY_HIGH => entry[1] = bits(token, 47, 16),
            _ => {}
        }
    }

    /// Where the wave of a WAVE_START token begins.
    pub fn entry(&self, token: u64) -> Address {
        let [low, high] = self.entries[bits(token, 18, 18) as usize][bits(token, 17, 16) as usize];
        self.locate(bits((high << 32 | low) << 8, 47, 0))
    }

    pub fn locate(&self, pc: u64) -> Address {
        match self.code_objects.range(..=pc).next_back() {
            Some((start, &(size, code_object))) if pc - start < size => Address { code_object, offset: pc - start },
            _ => Address { code_object: 0, offset: pc },
        }
    }

    /// Takes a REG token.
    #[inline(never)]
    pub fn write(&mut self, cycle: i64, token: u64) {
        let word = bits(token, 63, 32);
        match bits(token, 31, 16) {
            MESSAGES if self.enabled => self.message(word),
            MESSAGES => self.enabled = word == ENABLE,
            REALTIME => match self.realtime_words.take() {
                None => self.realtime_words = (word == REALTIME_FOLLOWS).then(Vec::new),
                Some(words) => match words[..] {
                    // The low word is read twice, in case it wrapped after the high one was read.
                    [low, high] => self.realtime.add(cycle, (high + u64::from(word < low)) << 32 | word),
                    _ => self.realtime_words = Some([&words[..], &[word]].concat()),
                },
            },
            _ => {}
        }
    }

    fn message(&mut self, word: u64) {
        match (self.expected.take(), bits(word, 7, 0), bits(word, 11, 8), bits(word, 31, 12)) {
            (Some(0), ..) => self.commit(word),
            (Some(kind), ..) => self.payloads.get_mut(kind).into_iter().for_each(|payload| *payload = word),
            (None, 4, kind, 0) => self.expected = Some(kind as usize),
            (None, 6, 0, kilohertz) => self.realtime.hertz = Some(kilohertz * 1000),
            (None, 6, 1, interval) => self.counter_interval = Some(interval),
            _ => {}
        }
    }

    fn commit(&mut self, word: u64) {
        let [_, size_low, address_low, address_high, size_high, id_low, id_high] = self.payloads;
        let id = if word >> 2 == 0 { id_high << 32 | id_low } else { word >> 2 };
        if word & 1 == 1 {
            self.code_objects.retain(|_, loaded| loaded.1 != id);
        } else {
            self.code_objects.insert(address_high << 32 | address_low, (size_high << 32 | size_low, id));
        }
    }
}

//! The innermost part of a thread's stack, for the recorder to unwind: a head, then the words from `sp` up.

#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    /// The frame pointer.
    pub fp: u64,
    /// The link register, on processors that have one.
    pub lr: u64,
}

pub struct StackCopy<'a> {
    /// The dictionary entry with the executable lines of the process's `/proc/PID/maps`; 0 if there is none.
    pub maps: u32,
    pub registers: Registers,
    pub words: &'a [u64],
}

impl<'a> StackCopy<'a> {
    pub const HEAD_WORDS: usize = 5;

    pub fn head(maps: u32, Registers { ip, sp, fp, lr }: Registers) -> [u64; 5] {
        [maps.into(), ip, sp, fp, lr]
    }

    pub fn read(record: &'a [u64]) -> Option<Self> {
        let (&[maps, ip, sp, fp, lr], words) = record.split_first_chunk()?;
        Some(StackCopy { maps: maps as u32, registers: Registers { ip, sp, fp, lr }, words })
    }
}

/// A line of `/proc/PID/maps` that is executable.
pub struct CodeMapping<'a> {
    pub addresses: std::ops::Range<u64>,
    pub file_offset: u64,
    pub inode: u64,
    pub path: &'a [u8],
}

impl<'a> CodeMapping<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (range, permissions, offset, _, inode) = (text()?, text()?, text()?, text()?, text()?);
        let (start, end) = range.split_once('-').filter(|_| permissions.contains('x'))?;
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let path = fields.next().unwrap_or_default().trim_ascii();
        Some(CodeMapping {
            addresses: hex(start)?..hex(end)?,
            file_offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path,
        })
    }
}

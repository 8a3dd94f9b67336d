//! The code that one process has mapped.

use std::collections::BTreeMap;

use tracebus_agent::protocol::stack::CodeMapping;

use super::binary::Binary;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    /// An address as the file gives it.
    File(&'static Binary, u64),
    /// Code that a process made at run time.
    Generated { pid: i32, address: u64 },
    /// A frame that stands for something, such as `[kernel]`.
    Label(&'static str),
}

#[derive(Clone, Copy)]
enum Code {
    File { binary: &'static Binary, offset: u64 },
    Generated,
    Vdso,
}

#[derive(Clone)]
pub struct AddressSpace {
    pub pid: i32,
    /// The process that it is a copy of, until it calls exec.
    pub forked_from: Option<i32>,
    /// The end and the contents of each mapping, by its start.
    mappings: BTreeMap<u64, (u64, Code)>,
}

impl AddressSpace {
    pub fn new(pid: i32) -> Self {
        AddressSpace { pid, forked_from: None, mappings: BTreeMap::new() }
    }

    /// Takes in the text of `/proc/PID/maps`.
    pub fn add_all(&mut self, maps: &[u8]) {
        maps.split(|&byte| byte == b'\n').filter_map(CodeMapping::parse).for_each(|mapping| self.add(mapping));
    }

    /// The mapping replaces whatever it overlaps.
    pub fn add(&mut self, CodeMapping { addresses, file_offset, inode, path }: CodeMapping) {
        let code = match path {
            b"[vdso]" => Code::Vdso,
            _ if inode == 0 || path.starts_with(b"/memfd:") || path.starts_with(b"/dev/zero") => Code::Generated,
            _ => Code::File { binary: Binary::get(path, inode), offset: file_offset },
        };
        while let Some((&start, &(end, old))) =
            self.mappings.range(..addresses.end).next_back().filter(|(_, (end, _))| *end > addresses.start)
        {
            self.mappings.remove(&start);
            if start < addresses.start {
                self.mappings.insert(start, (addresses.start, old));
            }
            if end > addresses.end {
                let mut rest = old;
                if let Code::File { offset, .. } = &mut rest {
                    *offset = offset.wrapping_add(addresses.end - start);
                }
                self.mappings.insert(addresses.end, (end, rest));
            }
        }
        if !addresses.is_empty() {
            self.mappings.insert(addresses.start, (addresses.end, code));
        }
    }

    /// `None` if no code has this address.
    pub fn code_at(&self, address: u64) -> Option<Place> {
        let (start, &(_, code)) = self.mappings.range(..=address).next_back().filter(|(_, (end, _))| address < *end)?;
        Some(match code {
            Code::File { binary, offset } => {
                let offset = offset.wrapping_add(address - start);
                Place::File(binary, binary.address_of(offset).unwrap_or(offset))
            }
            Code::Generated => Place::Generated { pid: self.pid, address },
            Code::Vdso => Place::Label("[vdso]"),
        })
    }

    /// The static variable at an address. A file's data lies after its code, at the distance that the file says.
    pub fn data_at(&self, address: u64) -> Option<Place> {
        let mut below = self.mappings.range(..=address).rev().map(|(&start, _)| (start, self.code_at(start)));
        let (mapped, binary, own) = below.find_map(|(start, place)| match place? {
            Place::File(binary, own) => Some((start, binary, own)),
            _ => None,
        })?;
        Some(own.wrapping_add(address - mapped)).filter(|&it| binary.has(it)).map(|it| Place::File(binary, it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_in_the_middle_of_another_leaves_both_ends() {
        let mut space = AddressSpace::new(7);
        space.add_all(b"1000-5000 r-xp 00000000 08:01 5 /no/such file\n2000-3000 rwxp 00000000 00:00 0 \n6000-7000 rw-p 00000000 00:00 0\n");
        let file = Binary::get(b"/no/such file", 5);
        let expected = [
            Some(Place::File(file, 0xfff)),
            Some(Place::Generated { pid: 7, address: 0x2000 }),
            Some(Place::File(file, 0x2000)),
            None,
        ];
        assert!([0x1fff, 0x2000, 0x3000, 0x6000].map(|address| space.code_at(address)) == expected);
    }
}

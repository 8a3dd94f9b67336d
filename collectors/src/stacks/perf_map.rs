//! `/tmp/perf-PID.map`, in which Python and JIT compilers name their code: a line `START SIZE NAME` for each piece.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

#[derive(Default)]
pub struct PerfMap {
    /// The end and the name of each piece, by its start.
    pieces: BTreeMap<u64, (u64, String)>,
    read_bytes: u64,
}

impl PerfMap {
    pub fn name(&mut self, pid: i32, address: u64) -> Option<&str> {
        _ = self.read_more(pid);
        let (end, name) = self.pieces.range(..=address).next_back()?.1;
        (address < *end).then_some(name)
    }

    fn read_more(&mut self, pid: i32) -> std::io::Result<()> {
        let path = format!("/tmp/perf-{pid}.map");
        // Anyone can put something there, and opening a pipe would block.
        if !std::fs::symlink_metadata(&path).map(|file| file.is_file() && file.len() > self.read_bytes)? {
            return Ok(());
        }
        let (mut file, mut line) = (BufReader::new(File::open(path)?), Vec::new());
        file.seek(SeekFrom::Start(self.read_bytes))?;
        // The last line may be half written.
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.read_bytes += line.len() as u64;
            self.pieces.extend(parse(String::from_utf8_lossy(&line).trim_end()));
            line.clear();
        }
        Ok(())
    }
}

fn parse(line: &str) -> Option<(u64, (u64, String))> {
    let mut fields = line.splitn(3, ' ');
    let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, number()?);
    Some((start, (start.checked_add(size)?, fields.next()?.to_owned())))
}

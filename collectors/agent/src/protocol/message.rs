//! Datagrams from a process to the recorder: an [`Announcement`], then text.

/// Text past this length is cut.
pub const MAX_TEXT_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    /// The sender's shared memory is attached. The text is its command line.
    Hello,
    /// The sender is about to run the program named in the text.
    Exec,
    /// That failed, and the sender goes on as before.
    ExecFailed,
    /// The sender started the program named in the text, as `pid`; 0 if that is unknown.
    Spawned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Announcement {
    pub news: News,
    /// As the sender's pid namespace counts; the recorder gets the sender's real pid from the kernel.
    pub pid: i32,
    pub parent_pid: i32,
    pub time_ns: u64,
}

impl Announcement {
    pub const BYTES: usize = 32;

    pub fn encode(&self) -> [[u8; 8]; 4] {
        [self.news as u64, self.pid as u64, self.parent_pid as u64, self.time_ns].map(u64::to_ne_bytes)
    }

    /// The announcement and its text.
    pub fn decode(datagram: &[u8]) -> Option<(Self, &[u8])> {
        let (head, text) = datagram.split_at_checked(Self::BYTES)?;
        let [news, pid, parent_pid, time_ns] =
            <[[u8; 8]; 4]>::try_from(head.as_chunks().0).ok()?.map(u64::from_ne_bytes);
        let news = *[News::Hello, News::Exec, News::ExecFailed, News::Spawned].get(news as usize)?;
        Some((Announcement { news, pid: pid as i32, parent_pid: parent_pid as i32, time_ns }, text))
    }
}

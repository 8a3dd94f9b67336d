//! Records of the `threads` channel. The first two have the body `[ticks, name, name]`: 16 bytes padded with NULs.

/// The writing thread began. The head's own bits are 1 for a process's first thread.
pub const START: u8 = 0;
/// The thread whose tid is in the head has this name.
pub const NAME: u8 = 1;
/// A marker library gave that thread a name, which outranks the system's. The body starts with its dictionary entry.
pub const LABEL: u8 = 2;

pub fn pack_name(name: [u8; 16]) -> [u64; 2] {
    let name = u128::from_le_bytes(name);
    [name as u64, (name >> 64) as u64]
}

pub fn unpack_name([low, high]: [u64; 2]) -> String {
    let bytes = (u128::from(low) | (u128::from(high) << 64)).to_le_bytes();
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

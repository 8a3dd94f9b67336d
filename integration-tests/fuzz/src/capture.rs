//! Checksums and compression would hide a capture's contents from the fuzzer. So it works on a plain form, in which
//! each frame is `type:u8 length:u16 payload`.

const HEADER: &[u8] = b"TRACEBUS\x01\0\0\0";

pub fn pack(mut plain: &[u8]) -> Vec<u8> {
    let mut file = HEADER.to_vec();
    if plain.starts_with(b"TRACEBUS") {
        return plain.into();
    }
    while let Some((&[frame_type, low, high], rest)) = plain.split_first_chunk() {
        let payload;
        (payload, plain) = rest.split_at(usize::from(u16::from_le_bytes([low, high])).min(rest.len()));
        let stored = zstd::bulk::compress(payload, -50).unwrap();
        let sizes = [frame_type.into(), stored.len() as u32, payload.len() as u32].map(u32::to_le_bytes);
        let frame = [sizes.as_flattened(), &[0; 16], &stored].concat();
        file.extend(crc32fast::hash(&frame).to_le_bytes().into_iter().chain(frame));
    }
    file
}

/// Adds the plain form of `corpus/seed.tbus`, if that is there.
pub fn unpack_seeds() {
    let Ok(file) = std::fs::read("corpus/seed.tbus") else { return };
    let (mut rest, mut plain) = (&file[HEADER.len()..], Vec::new());
    while let Some((head, after)) = rest.split_first_chunk::<32>() {
        let stored;
        (stored, rest) = after.split_at(u32::from_le_bytes(head.as_chunks().0[2]) as usize);
        let payload = zstd::decode_all(stored).unwrap();
        plain.push(head[4]);
        plain.extend(u16::try_from(payload.len()).unwrap().to_le_bytes().into_iter().chain(payload));
    }
    std::fs::write("corpus/seed", plain).unwrap();
}

//! C's `printf` writes `inf` and `nan`, where the parser takes only `Infinity` and `NaN`.

pub enum Respelled {
    /// The object in the parser's spelling, and its length in the file.
    Object(Vec<u8>, usize),
    /// It goes on past the bytes given.
    Incomplete,
    /// It has no such word, or another fault too.
    No,
}

/// Looks at the object that `bytes` start with.
#[cold]
pub fn respell(bytes: &[u8]) -> Respelled {
    let (mut copy, mut at, mut depth, mut in_text, mut changed) = (Vec::new(), 0, 0i32, false, false);
    while let Some(&byte) = bytes.get(at) {
        let mut length = 1;
        match byte {
            b'\n' if in_text => return Respelled::No,
            b'\\' if in_text => length = 2,
            b'"' => in_text = !in_text,
            _ if in_text => {}
            b'{' => depth += 1,
            b'}' => depth -= 1,
            _ if byte.is_ascii_alphabetic() => {
                length = bytes[at..].iter().take_while(|it| it.is_ascii_alphabetic()).count()
            }
            _ => {}
        }
        let Some(piece) = bytes.get(at..at + length) else { break };
        at += length;
        let spelled: &[u8] = match piece {
            _ if in_text || !byte.is_ascii_alphabetic() => piece,
            b"true" | b"false" | b"null" | b"NaN" | b"Infinity" | b"e" | b"E" => piece,
            b"inf" => b"Infinity",
            b"nan" => {
                copy.pop_if(|sign| *sign == b'-');
                b"NaN"
            }
            _ if at == bytes.len() => return Respelled::Incomplete,
            _ => return Respelled::No,
        };
        changed |= spelled != piece;
        copy.extend_from_slice(spelled);
        if depth <= 0 {
            return if changed { Respelled::Object(copy, at) } else { Respelled::No };
        }
    }
    if changed { Respelled::Incomplete } else { Respelled::No }
}

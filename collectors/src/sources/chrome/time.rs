//! Microseconds as decimal text, to whole nanoseconds. Going through a float would lose the last digits.

/// Rounds to the nearest nanosecond; `None` if that does not fit, or if the text is no number.
#[inline]
pub fn nanoseconds(text: &[u8]) -> Option<i64> {
    let (negative, text) = text.strip_prefix(b"-").map_or((false, text), |rest| (true, rest));
    let (mantissa, exponent) = match text.iter().position(|byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], std::str::from_utf8(&text[at + 1..]).ok()?.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let point = mantissa.iter().position(|&byte| byte == b'.');
    let (whole, fraction) = point.map_or((mantissa, &[][..]), |at| (&mantissa[..at], &mantissa[at + 1..]));
    // How many of the digits are left of the point, once the unit is nanoseconds.
    let mut wanted = whole.len() as i64 + i64::from(exponent) + 3;
    let (mut value, mut round_up) = (0i64, false);
    for part in [whole, fraction] {
        for digit in part.iter().map(|byte| byte.wrapping_sub(b'0')) {
            match (digit, wanted) {
                (10.., _) => return None,
                (_, 1..) => value = value.checked_mul(10)?.checked_add(digit.into())?,
                (_, 0) => round_up = digit >= 5,
                _ => {}
            }
            wanted -= 1;
        }
    }
    if wanted > 0 && value != 0 {
        value = value.checked_mul(10i64.checked_pow(wanted as u32)?)?;
    }
    let value = value.checked_add(round_up.into()).filter(|_| !whole.is_empty())?;
    Some(if negative { -value } else { value })
}

#[cfg(test)]
mod tests {
    use super::nanoseconds;

    #[test]
    fn keeps_every_digit_and_rounds_the_rest() {
        for (text, expected) in [
            ("1695835542514261", Some(1_695_835_542_514_261_000)),
            ("4458676522690.655", Some(4_458_676_522_690_655)),
            ("992.29999999999995", Some(992_300)),
            ("0.0004", Some(0)),
            ("-1.5", Some(-1500)),
            ("1.25e3", Some(1_250_000)),
            ("5E-4", Some(1)),
            ("0e99", Some(0)),
            ("18446744073709551615", None),
            ("1e30", None),
            ("NaN", None),
            ("", None),
        ] {
            assert_eq!(nanoseconds(text.as_bytes()), expected, "{text}");
        }
    }
}

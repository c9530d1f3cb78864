//! The spellings of a DSCP.

const MAX: u8 = 63;
const EXPEDITED_FORWARDING: u8 = 46;
const EXPECTED: &str =
    "a number from 0 to 63 with no leading zero, or a name such as cs6, af41 or ef";

/// Reads `iba_dscp`. A leading zero is refused, since `ip_dscp` would take it to mean octal.
pub(super) fn parse(value: &str) -> Result<u8, &'static str> {
    let value = value.to_ascii_lowercase();
    let dscp = match *value.as_bytes() {
        [b'e', b'f'] => Some(EXPEDITED_FORWARDING),
        [b'c', b's', class @ b'0'..=b'7'] => Some(8 * (class - b'0')),
        [b'a', b'f', class @ b'1'..=b'4', drop @ b'1'..=b'3'] => {
            Some(8 * (class - b'0') + 2 * (drop - b'0'))
        }
        [b'0', b'x', ..] => u8::from_str_radix(&value[2..], 16).ok(),
        [b'0', _, ..] => None,
        _ => value.parse().ok(),
    };
    dscp.filter(|&dscp| dscp <= MAX).ok_or(EXPECTED)
}

/// Reads `ip_dscp` as corosync does.
pub(super) fn parse_hosts(value: &str) -> Result<u8, &'static str> {
    let octal = value.strip_prefix('0');
    let octal = octal.and_then(|digits| u8::from_str_radix(digits, 8).ok());
    octal
        .filter(|&dscp| dscp <= MAX)
        .map_or_else(|| parse(value), Ok)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_have_their_standard_values() {
        for (text, dscp) in [
            ("0", 0),
            ("63", 63),
            ("0x2E", 46),
            ("cs0", 0),
            ("CS6", 48),
            ("cs7", 56),
            ("af11", 10),
            ("af23", 22),
            ("AF41", 34),
            ("af43", 38),
            ("ef", 46),
        ] {
            assert_eq!((parse(text), parse_hosts(text)), (Ok(dscp), Ok(dscp)));
        }
        for text in [
            "", "64", "-1", "0x", "0x40", "0100", "08", "cs8", "af10", "af14", "af51", "é",
        ] {
            assert!(parse(text).or(parse_hosts(text)).is_err(), "{text}");
        }
    }

    #[test]
    fn only_the_hosts_key_may_be_octal() {
        assert_eq!(parse_hosts("056"), Ok(46));
        assert!(parse("056").is_err());
    }
}

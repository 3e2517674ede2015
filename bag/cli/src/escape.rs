//! Stored bytes as text that cannot drive a terminal, and back.

use std::fmt::{self, Write};

/// Whether a character could move the cursor, start an escape sequence or reorder a line.
pub(crate) fn is_hazard(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
}

/// Shows bytes on one line. [`undo`] reads them back.
pub(crate) fn line(bytes: &[u8]) -> Escaped<'_> {
    Escaped { bytes, spared: &[] }
}

/// Shows bytes for a person to read, with their lines, tabs and backslashes as they are.
pub(crate) fn text(bytes: &[u8]) -> Escaped<'_> {
    Escaped { bytes, spared: &['\n', '\t', '\\'] }
}

pub(crate) struct Escaped<'a> {
    bytes: &'a [u8],
    spared: &'static [char],
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                if (is_hazard(character) || character == '\\') && !self.spared.contains(&character)
                {
                    character.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii().fmt(f)?;
                } else {
                    f.write_char(character)?;
                }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}

/// Reads what [`line`] wrote. `None` if a backslash starts no escape.
pub(crate) fn undo(mut escaped: &[u8]) -> Option<Vec<u8>> {
    let digit = |digit: &u8| u8::try_from(char::from(*digit).to_digit(16)?).ok();
    let mut bytes = Vec::with_capacity(escaped.len());
    loop {
        let (byte, rest) = match escaped {
            [] => return Some(bytes),
            [b'\\', b'x', high, low, rest @ ..] => (digit(high)? << 4 | digit(low)?, rest),
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', b'r', rest @ ..] => (b'\r', rest),
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', ..] => return None,
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        escaped = rest;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn text_is_kept_and_controls_are_spelled_out() {
        let stored = "é\x1b[2J\u{9b}\u{202e}\\\n\x7f".as_bytes();
        assert_eq!(line(stored).to_string(), r"é\x1b[2J\xc2\x9b\xe2\x80\xae\\\n\x7f");
        assert_eq!(text(b"a\\b\r\n\xff").to_string(), "a\\b\\r\n\\xff");
    }

    #[test]
    fn a_stray_backslash_is_refused() {
        for typed in [r"\", r"\q", r"\x1", r"\x+1"] {
            assert_eq!(undo(typed.as_bytes()), None, "{typed}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_bytes_are_shown_harmlessly_and_read_back(
            bytes in prop_oneof![any::<Vec<u8>>(), any::<Vec<char>>().prop_map(|characters| {
                String::from_iter(characters).into_bytes()
            })]
        ) {
            let shown = line(&bytes).to_string();
            prop_assert!(!shown.chars().any(is_hazard));
            prop_assert_eq!(undo(shown.as_bytes()), Some(bytes));
        }
    }
}

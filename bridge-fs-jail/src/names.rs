//! Paths as text, both ways, for names that are not UTF-8.
//!
//! Such a byte is written as `�` and two hex digits. Nothing else is changed, trimmed or normalised.

use std::{
    borrow::Cow,
    ffi::OsString,
    fmt::Write,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

const MARK: char = char::REPLACEMENT_CHARACTER;

/// Text that [`parse`] turns back into the same path.
pub fn show(path: &Path) -> Cow<'_, str> {
    if let Some(text) = path.to_str().filter(|text| !text.contains(MARK)) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        text += &chunk.valid().replace(MARK, "\u{FFFD}EF\u{FFFD}BF\u{FFFD}BD");
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "{MARK}{byte:02X}"));
    }
    text.into()
}

/// The path that `text` names.
pub fn parse(text: &str) -> PathBuf {
    let mut pieces = text.split(MARK);
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()).filter(|byte| !byte.is_ascii())
        {
            Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[2..])),
            None => bytes.extend(format!("{MARK}{piece}").bytes()),
        }
    }
    OsString::from_vec(bytes).into()
}

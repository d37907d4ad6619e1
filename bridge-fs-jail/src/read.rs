//! A page of a text file.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter};

use crate::ErrorKind;

/// Counting lines means reading to the end.
const MAX_COUNTED_BYTES: u64 = 8 << 20;

/// A place in a file. Both count from 1, and the column counts characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The line.
    pub line: u64,
    /// The character in that line.
    pub column: u64,
}

/// Which page to read.
#[derive(Clone, Copy, Debug)]
pub struct PageRequest {
    /// Where it starts.
    pub start: Position,
    /// The most lines that it may have.
    pub lines: usize,
    /// The most that it may cost. It always has at least one character.
    pub room: usize,
    /// What text costs: the sum over its characters, each at least 1. The cost of `"\n"` is that of each line itself.
    pub cost: fn(&str) -> usize,
}

impl Default for PageRequest {
    /// The first 400 lines, within 30,000 characters.
    fn default() -> Self {
        Self {
            start: Position { line: 1, column: 1 },
            lines: 400,
            room: 30_000,
            cost: |text| text.chars().count(),
        }
    }
}

/// Lines of a file, decoded as its byte order mark says or else as UTF-8.
#[derive(Clone, Debug)]
pub struct Page {
    /// The file's real path.
    pub path: PathBuf,
    /// The lines, without their LF, CRLF or CR. Only a line that is too long for a page of its own is cut.
    pub lines: Vec<String>,
    /// Where the next page starts, if there is more.
    pub next: Option<Position>,
    /// How many lines the file has, if it is at most 8 MiB.
    pub total_lines: Option<u64>,
}

pub(crate) fn page(file: File, request: PageRequest, path: PathBuf) -> Result<Page, ErrorKind> {
    let (size, start) = (file.metadata()?.len(), request.start);
    let utf16 = is_utf16(&file);
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut text = BufReader::with_capacity(
        size.clamp(4096, 64 << 10) as usize,
        LineEnds { text: decoded, after_cr: false },
    );

    let passed = skip_lines(&mut text, start.line.saturating_sub(1), OnNul::Refuse)?;
    if start.line > 1 && text.fill_buf()?.is_empty() {
        return Err(ErrorKind::PastTheEnd(passed));
    }
    skip_chars(&mut text, start.column.saturating_sub(1))?;
    // Enough for a full page of the widest characters, and to see what comes after it.
    let mut window = Vec::with_capacity(size.min(128 << 10) as usize + 1);
    text.by_ref()
        .take((request.room as u64).saturating_mul(4).saturating_add(16))
        .read_to_end(&mut window)?;

    let (lines, next) = split(&window, request)?;
    // The decoder replaces what it cannot read.
    if utf16 && lines.iter().any(|line| line.contains(char::REPLACEMENT_CHARACTER)) {
        return Err(ErrorKind::Utf16);
    }
    let total_lines =
        (size <= MAX_COUNTED_BYTES).then(|| skip_lines(&mut window.chain(text), u64::MAX, OnNul::Ignore));
    let total_lines = total_lines.transpose()?.map(|rest| passed + rest.max(u64::from(start.column > 1)));
    Ok(Page { path, lines, next, total_lines })
}

pub(crate) fn is_utf16(file: &File) -> bool {
    let mut mark = [0; 2];
    file.read_exact_at(&mut mark, 0).is_ok() && matches!(mark, [0xFF, 0xFE] | [0xFE, 0xFF])
}

/// Turns CRLF and CR into LF.
struct LineEnds<R> {
    text: R,
    after_cr: bool,
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let size = self.text.read(buffer)?;
            if !self.after_cr && memchr(b'\r', &buffer[..size]).is_none() {
                return Ok(size);
            }
            let mut kept = 0;
            for at in 0..size {
                let byte = buffer[at];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!(self.after_cr && byte == b'\n'));
                self.after_cr = byte == b'\r';
            }
            if kept > 0 || size == 0 {
                return Ok(kept);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OnNul {
    /// Stop there, so that a huge binary file is refused at once.
    Refuse,
    Ignore,
}

/// Returns how many lines it passed, an unfinished last one included.
fn skip_lines(text: &mut impl BufRead, count: u64, on_nul: OnNul) -> Result<u64, ErrorKind> {
    let (mut passed, mut mid_line) = (0, false);
    while passed < count {
        let chunk = text.fill_buf()?;
        let Some(last) = chunk.last() else { return Ok(passed + u64::from(mid_line)) };
        let ends = (memchr_iter(b'\n', chunk).count() as u64).min(count - passed);
        passed += ends;
        let last_end = if passed == count { memchr_iter(b'\n', chunk).nth(ends as usize - 1) } else { None };
        let used = last_end.map_or(chunk.len(), |end| end + 1);
        if on_nul == OnNul::Refuse && memchr(0, &chunk[..used]).is_some() {
            return Err(ErrorKind::Binary);
        }
        mid_line = *last != b'\n';
        text.consume(used);
    }
    Ok(passed)
}

fn skip_chars(text: &mut impl BufRead, mut count: u64) -> Result<(), ErrorKind> {
    if count == 0 {
        return Ok(());
    }
    loop {
        let chunk = text.fill_buf()?;
        if chunk.is_empty() {
            return Err(ErrorKind::PastTheLine);
        }
        for (at, byte) in chunk.iter().enumerate().filter(|(_, byte)| *byte & 0xC0 != 0x80) {
            match (count, byte) {
                (_, b'\n') => return Err(ErrorKind::PastTheLine),
                (_, 0) => return Err(ErrorKind::Binary),
                (0, _) => {
                    text.consume(at);
                    return Ok(());
                }
                _ => count -= 1,
            }
        }
        let used = chunk.len();
        text.consume(used);
    }
}

fn split(window: &[u8], request: PageRequest) -> Result<(Vec<String>, Option<Position>), ErrorKind> {
    if memchr(0, window).is_some() {
        return Err(ErrorKind::Binary);
    }
    let (mut lines, mut room, line_cost) = (Vec::new(), request.room, (request.cost)("\n"));
    for (line, bytes) in (request.start.line.max(1)..).zip(window.split_inclusive(|byte| *byte == b'\n')) {
        if lines.len() >= request.lines.max(1) {
            return Ok((lines, Some(Position { line, column: 1 })));
        }
        let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        // The window may end inside a character, but only beyond what fits.
        let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let cost = line_cost + (request.cost)(valid);
        if cost > room && !lines.is_empty() {
            return Ok((lines, Some(Position { line, column: 1 })));
        }
        let mut used = line_cost;
        let is_past_room = |&(at, c): &(usize, char)| {
            used += (request.cost)(&valid[at..at + c.len_utf8()]);
            used > room && at > 0
        };
        let cut_at = if cost > room { valid.char_indices().find(is_past_room) } else { None };
        match cut_at {
            Some((end, _)) => {
                let column = request.start.column.max(1) + valid[..end].chars().count() as u64;
                return Ok((vec![valid[..end].to_owned()], Some(Position { line, column })));
            }
            None if valid.len() < bytes.len() => return Err(ErrorKind::NotUtf8(line)),
            None => lines.push(valid.to_owned()),
        }
        room = room.saturating_sub(cost);
    }
    Ok((lines, None))
}

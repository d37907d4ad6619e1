//! A log's bytes as batches of whole rows, in bounded memory.
//!
//! A compressed log is a chain of independent zstd frames, each of whole rows and with a checksum. So a
//! reader can go on from the end of any whole frame, and a bad frame costs only its own rows.

use std::{fs::File, io, ops::ControlFlow, os::unix::fs::FileExt};

use memchr::{memchr_iter, memmem, memrchr};
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective};

const MAGIC: [u8; 4] = 0xFD2F_B528_u32.to_le_bytes();
const READ_SIZE: usize = 128 << 10;
/// A frame that decodes to more is handed on in pieces, ahead of its checksum.
const BATCH_SIZE: usize = 4 << 20;
/// A longer row counts as damage.
const MAX_ROW_SIZE: usize = 128 << 20;

pub struct Batch<'a> {
    text: &'a [u8],
    /// Where reading can go on later, if these rows end a whole frame. Rows of a torn tail have none:
    /// Harness keeps them, but will cut the frame off and write them again.
    pub end: Option<u64>,
    /// Whether something was lost right after these rows.
    pub damaged: bool,
}

impl Batch<'_> {
    pub fn rows(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        let ends = memchr_iter(b'\n', self.text).chain([self.text.len()]);
        ends.map(move |end| self.text[std::mem::replace(&mut start, end + 1)..end].trim_ascii())
            .filter(|row| !row.is_empty())
    }

    pub fn size(&self) -> usize {
        self.text.len()
    }
}

/// Holds the buffers, so that one reader serves many logs.
pub struct Reader {
    decoder: DCtx<'static>,
    input: Vec<u8>,
    text: Vec<u8>,
}

impl Default for Reader {
    fn default() -> Self {
        Self { decoder: DCtx::create(), input: vec![0; READ_SIZE], text: Vec::new() }
    }
}

enum Ending {
    /// The log has ended, or the caller has had enough.
    Done,
    /// The frame that starts here is cut short.
    Torn(u64),
    Bad(u64),
}

impl Reader {
    /// Hands `take` the batches from the offset `from` on, until it breaks or the log ends.
    pub fn read(
        &mut self,
        file: &File,
        compressed: bool,
        mut from: u64,
        mut take: impl FnMut(Batch<'_>) -> ControlFlow<()>,
    ) -> io::Result<()> {
        if !compressed {
            return self.read_plain(file, from, take);
        }
        loop {
            let ending = self.read_frames(file, from, &mut take)?;
            let (Ending::Torn(start) | Ending::Bad(start)) = ending else { return Ok(()) };
            let next = self.find_frame(file, start + 1)?;
            let kept =
                if next.is_none() && matches!(ending, Ending::Torn(_)) { whole_rows(&self.text) } else { 0 };
            let flow = take(Batch { text: &self.text[..kept], end: None, damaged: true });
            match next {
                Some(next) if flow.is_continue() => from = next,
                _ => return Ok(()),
            }
        }
    }

    fn read_frames(
        &mut self,
        file: &File,
        from: u64,
        take: &mut impl FnMut(Batch<'_>) -> ControlFlow<()>,
    ) -> io::Result<Ending> {
        self.decoder
            .reset(ResetDirective::SessionOnly)
            .map_err(|_| io::Error::other("cannot reset the decoder"))?;
        self.text.clear();
        let (mut frame_start, mut offset) = (from, from);
        loop {
            let size = file.read_at(&mut self.input, offset)?;
            if size == 0 {
                return Ok(if offset == frame_start { Ending::Done } else { Ending::Torn(frame_start) });
            }
            let (mut input, mut output_full) = (InBuffer::around(&self.input[..size]), false);
            while input.pos() < size || output_full {
                self.text.reserve(READ_SIZE);
                let filled = self.text.len();
                let mut output = OutBuffer::around_pos(&mut self.text, filled);
                let Ok(wanted) = self.decoder.decompress_stream(&mut output, &mut input) else {
                    return Ok(Ending::Bad(frame_start));
                };
                output_full = wanted != 0 && self.text.len() == self.text.capacity();
                let (ready, end) = match wanted {
                    0 => (self.text.len(), Some(offset + input.pos() as u64)),
                    _ if self.text.len() < BATCH_SIZE => continue,
                    _ if self.text.len() > MAX_ROW_SIZE => return Ok(Ending::Bad(frame_start)),
                    _ => match whole_rows(&self.text[filled..]) {
                        0 => continue,
                        fresh => (filled + fresh, None),
                    },
                };
                if take(Batch { text: &self.text[..ready], end, damaged: false }).is_break() {
                    return Ok(Ending::Done);
                }
                self.text.drain(..ready);
                frame_start = end.unwrap_or(frame_start);
            }
            offset += size as u64;
        }
    }

    fn find_frame(&mut self, file: &File, mut offset: u64) -> io::Result<Option<u64>> {
        // A small window, so that a run of false starts does not read the same bytes over and over.
        let window = &mut self.input[..4096];
        loop {
            let size = file.read_at(window, offset)?;
            match memmem::find(&window[..size], &MAGIC) {
                Some(at) => return Ok(Some(offset + at as u64)),
                None if size < MAGIC.len() => return Ok(None),
                None => offset += (size + 1 - MAGIC.len()) as u64,
            }
        }
    }

    fn read_plain(
        &mut self,
        file: &File,
        mut offset: u64,
        mut take: impl FnMut(Batch<'_>) -> ControlFlow<()>,
    ) -> io::Result<()> {
        self.text.clear();
        loop {
            let size = file.read_at(&mut self.input, offset)?;
            if size == 0 {
                if !self.text.is_empty() {
                    let _ = take(Batch { text: &self.text, end: None, damaged: false });
                }
                return Ok(());
            }
            let (rows, rest) = self.input[..size].split_at(whole_rows(&self.input[..size]));
            if !rows.is_empty() {
                self.text.extend_from_slice(rows);
                if take(Batch { text: &self.text, end: Some(offset + rows.len() as u64), damaged: false })
                    .is_break()
                {
                    return Ok(());
                }
                self.text.clear();
            }
            // What is left of an overlong row fails to decode, and is counted then.
            if self.text.len() < MAX_ROW_SIZE {
                self.text.extend_from_slice(rest);
            }
            offset += size as u64;
        }
    }
}

/// The length of the rows that have their line end.
fn whole_rows(text: &[u8]) -> usize {
    memrchr(b'\n', text).map_or(0, |at| at + 1)
}

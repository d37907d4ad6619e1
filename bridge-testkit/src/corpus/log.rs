//! The rows and frames of a log in format v4.

use std::fmt::Display;
use std::io::Write;

use zstd::zstd_safe::{CCtx, CParameter};

/// The envelope of a row that a model gets to see.
pub const SURFACE: &str = r#","surfaceOp":"append""#;

/// Rows on their way into frames.
pub struct Log {
    /// The next row's number.
    pub seq: usize,
    pub time: u64,
    pub frames: Vec<u8>,
    pub batch: Vec<u8>,
    compressor: CCtx<'static>,
}

impl Log {
    pub fn new(seq: usize, time: u64) -> Self {
        let mut compressor = CCtx::create();
        compressor.set_parameter(CParameter::ChecksumFlag(true)).unwrap();
        Self { seq, time, frames: Vec::new(), batch: Vec::new(), compressor }
    }

    pub fn row(&mut self, kind: &str, data: impl Display) -> usize {
        self.row_with(kind, data, "")
    }

    /// Adds a row, with more keys after `data`, and returns its number.
    pub fn row_with(&mut self, kind: &str, data: impl Display, envelope: &str) -> usize {
        let (seq, time) = (self.seq, self.time);
        writeln!(self.batch, r#"{{"type":"{kind}","seq":{seq},"time":{time},"data":{data}{envelope}}}"#)
            .unwrap();
        (self.seq, self.time) = (seq + 1, time + 2);
        seq
    }

    /// Ends a frame. It is streamed, as Harness's are, and so does not state its size.
    pub fn flush(&mut self) {
        let mut frame = zstd::Encoder::with_context(&mut self.frames, &mut self.compressor);
        frame.write_all(&self.batch).unwrap();
        frame.finish().unwrap();
        self.batch.clear();
    }
}

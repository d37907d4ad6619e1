//! Folds a Harness session's events into figures and text.
//!
//! [`Figures`] applies Harness's own formulas, and [`Digest`] keeps the answer and the newest tool calls.
//!
//! ```
//! use bridge_core::Event;
//! use bridge_sessions::Figures;
//!
//! let mut figures = Figures::default();
//! figures.push(&Event::decode(br#"{"type":"step/end","seq":9,"time":5,"data":{"turn":1,"step":1}}"#)?);
//! assert_eq!(figures.counters().steps, 1);
//! # Ok::<(), bridge_core::DecodeError>(())
//! ```

mod digest;
mod figures;

pub use digest::{Call, Digest};
pub use figures::Figures;

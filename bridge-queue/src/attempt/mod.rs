//! One attempt at a task, from its start to the evidence of its end.
//!
//! `state` holds what is known, `input` takes in what happens, and `next` decides what to do. Recovery is no
//! separate path: `next` goes only by the session's events, however they were read.

mod budget;
mod input;
mod next;
mod state;

pub use self::{
    input::apply,
    next::next_step,
    state::{Attempt, Phase},
};
pub use budget::no_price;

//! A stretch of one session's events, read from its log.

use std::{collections::VecDeque, fs::File, io, ops::ControlFlow, sync::Arc};

use bridge_core::{Event, EventKind};

use crate::{
    Part, Summary,
    error::SkipReason,
    log::Reader,
    session::{Mark, Session},
};

/// Which events to read.
#[derive(Clone, Debug)]
pub enum Filter {
    /// Those that hold these kinds of text.
    Parts(Vec<Part>),
    /// Those of these row types, such as `turn/end`. Counting them reads the whole log.
    Types(Vec<String>),
    /// All but a model's stream chunks.
    All,
}

/// Where in the session to read.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The `seq` that divides the events before from those after.
    pub pivot: u64,
    /// How many of the last events before the pivot.
    pub before: usize,
    /// How many of the first events from the pivot on.
    pub after: usize,
}

/// A stretch of a session. A fork's starts with the events that it inherited.
#[derive(Clone, Debug)]
pub struct Transcript<T> {
    /// The session.
    pub session: Arc<Summary>,
    /// How many of all its events pass the filter.
    pub total: u64,
    /// The events before the pivot, in order.
    pub before: Vec<T>,
    /// The events from the pivot on, in order.
    pub after: Vec<T>,
}

impl Filter {
    fn passes(&self, event: &EventKind) -> bool {
        match self {
            Self::Parts(parts) => Part::of(event).is_some_and(|part| parts.contains(&part)),
            Self::Types(types) => event.name().is_some_and(|name| types.iter().any(|wanted| wanted == name)),
            Self::All => event.name().is_some(),
        }
    }
}

pub(crate) fn read<T>(
    session: &Session,
    filter: &Filter,
    window: Window,
    show: impl Fn(Event) -> T,
) -> Result<Transcript<T>, SkipReason> {
    let mut log = Log {
        file: session.log.open(&session.folder)?,
        compressed: session.log.compressed,
        reader: Reader::default(),
        filter,
    };
    let marks: Vec<_> = std::iter::once(Mark::default()).chain(session.marks.iter().copied()).collect();
    let earlier_marks = &marks[..marks.partition_point(|mark| mark.seq <= window.pivot)];

    // Frames can only be read forwards, so go back one mark at a time.
    let (mut before, mut end) = (Vec::new(), window.pivot);
    for mark in earlier_marks.iter().rev() {
        let (mut stretch, wanted) = (VecDeque::new(), window.before - before.len());
        if wanted == 0 {
            break;
        }
        log.scan(mark.offset, mark.seq..end, |event| {
            stretch.push_back(show(event));
            stretch.drain(..stretch.len().saturating_sub(wanted));
            true
        })?;
        before.splice(..0, stretch);
        end = mark.seq;
    }

    let mut after = Vec::new();
    if let Some(mark) = earlier_marks.last().filter(|_| window.after > 0) {
        log.scan(mark.offset, window.pivot..u64::MAX, |event| {
            after.push(show(event));
            after.len() < window.after
        })?;
    }

    let summary = &session.summary;
    let mut total = 0;
    match filter {
        Filter::All => total = summary.events,
        Filter::Parts(parts) => {
            let wanted = |index: &usize| parts.iter().any(|part| *part as usize == *index);
            total = (0..Part::COUNT).filter(wanted).map(|index| summary.parts[index]).sum();
        }
        Filter::Types(_) => log.scan(0, 0..u64::MAX, |_| {
            total += 1;
            true
        })?,
    }
    Ok(Transcript { session: Arc::clone(summary), total, before, after })
}

struct Log<'a> {
    file: File,
    compressed: bool,
    reader: Reader,
    filter: &'a Filter,
}

impl Log<'_> {
    /// Hands `take` the events in `seqs` that pass the filter, for as long as it returns true.
    fn scan(
        &mut self,
        offset: u64,
        seqs: std::ops::Range<u64>,
        mut take: impl FnMut(Event) -> bool,
    ) -> io::Result<()> {
        self.reader.read(&self.file, self.compressed, offset, |batch| {
            // The header is no event, so it drops out here with the damaged rows.
            for event in batch.rows().filter_map(|row| Event::decode(row).ok()) {
                if event.seq >= seqs.end
                    || (event.seq >= seqs.start && self.filter.passes(&event.kind) && !take(event))
                {
                    return ControlFlow::Break(());
                }
            }
            ControlFlow::Continue(())
        })
    }
}

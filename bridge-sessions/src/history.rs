use std::{collections::HashSet, ops::Range, path::PathBuf, sync::Arc};

use bridge_core::{Event, SessionId, Totals};
use parking_lot::Mutex;

use crate::{
    Error, Filter, Found, Query, Scope, Summary, Transcript, Window, Words, catalogue::Catalogue,
    expected::ExpectedEvents, index::Damaged, search, transcript, view::View,
};

/// The sessions of one Harness home, or of several.
///
/// Every call first takes in what has changed. The first call builds or loads the index, and calls that
/// come meanwhile wait for it, so an answer always covers all of the history.
pub struct History {
    roots: Vec<PathBuf>,
    index: PathBuf,
    state: Mutex<Option<(Catalogue, Arc<View>)>>,
    expected: ExpectedEvents,
}

/// A page of sessions, newest first.
#[derive(Clone, Debug)]
pub struct Listing {
    /// How many are in the scope.
    pub total: usize,
    /// The page that was asked for.
    pub sessions: Vec<Arc<Summary>>,
    /// How many logs of the whole store cannot be read.
    pub skipped: usize,
    /// How many of those a newer Harness wrote.
    pub newer: usize,
}

/// Where a catalogue comes from. Each is the fallback for a failure of the one before.
#[derive(Clone, Copy)]
enum Source {
    Saved,
    Rebuilt,
    Memory,
}

impl History {
    /// `sessions` is `$DSH_HOME/sessions`, which is only read and need not exist yet. `index` is a folder for
    /// this `History` alone. Nothing is touched until the first call.
    pub fn new(sessions: PathBuf, index: PathBuf) -> Self {
        Self::of_roots(vec![sessions], index)
    }

    /// As [`new`](Self::new), with the `sessions` folders of several homes as one history.
    pub fn of_roots(mut roots: Vec<PathBuf>, index: PathBuf) -> Self {
        roots.sort();
        roots.dedup();
        Self { roots, index, state: Mutex::default(), expected: ExpectedEvents::default() }
    }

    /// Builds or loads the index now, so that the first real call need not.
    pub fn warm_up(&self) {
        self.view(None);
    }

    /// Says that a live session has reached `seq`. Its log lags behind, so later calls wait until the log has
    /// that event too, for 3 s at most. This call does not block.
    pub fn expect(&self, id: SessionId, seq: u64) {
        self.expected.add(id, seq);
    }

    /// The sessions in `scope`.
    pub fn list(&self, scope: &Scope, page: Range<usize>) -> Listing {
        let view = self.current();
        Listing {
            total: if scope.is_everything() { view.sessions.len() } else { view.within(scope).count() },
            sessions: view.within(scope).take(page.end).skip(page.start).cloned().collect(),
            skipped: view.skipped.len(),
            newer: view
                .skipped
                .iter()
                .filter(|(_, why)| matches!(why, crate::error::SkipReason::NewerFormat(_)))
                .count(),
        }
    }

    /// One session.
    pub fn session(&self, id: &SessionId) -> Result<Arc<Summary>, Error> {
        Ok(Arc::clone(&self.current().find(id)?.summary))
    }

    /// The figures of the sessions in `scope`, in which no inherited event counts twice.
    pub fn totals(&self, scope: &Scope) -> Totals {
        self.current().within(scope).map(|session| session.own_figures()).collect()
    }

    /// The sub-agents among `roots`, and those that any of `roots` has started, however indirectly.
    pub fn subagents(&self, roots: &[SessionId]) -> Vec<Arc<Summary>> {
        let view = self.current();
        let all = view.sessions.iter().map(|session| &session.summary);
        let mut others: Vec<_> = all.filter(|session| session.header.is_subagent()).collect();
        let (mut family, mut found): (HashSet<_>, _) = (roots.iter().collect(), Vec::new());
        loop {
            let belongs = |session: &mut &Arc<Summary>| {
                session.header.parent_session.iter().chain([&session.header.id]).any(|id| family.contains(id))
            };
            let generation: Vec<_> = others.extract_if(.., belongs).collect();
            if generation.is_empty() {
                return found;
            }
            family.extend(generation.iter().map(|session| &session.header.id));
            found.extend(generation.into_iter().cloned());
        }
    }

    /// Reads a stretch of a session. Each event goes through `show` at once, which can make it small.
    pub fn transcript<T>(
        &self,
        id: &SessionId,
        filter: &Filter,
        window: Window,
        show: impl Fn(Event) -> T,
    ) -> Result<Transcript<T>, Error> {
        transcript::read(self.current().find(id)?, filter, window, show)
            .map_err(|skip| skip.into_error(id.clone()))
    }

    /// The sessions in `scope` that match: those whose title does, then the others, each newest first.
    pub fn search(&self, query: &Query, scope: &Scope, page: Range<usize>) -> Found {
        self.with_sound_index(|view| search::exact(view, query, scope, page.clone()))
    }

    /// The sessions in `scope` that have any of the words, the best first, each with its best passage.
    pub fn search_words(&self, words: &Words, scope: &Scope, page: Range<usize>) -> Found {
        self.with_sound_index(|view| search::ranked(view, words, scope, page.clone()))
    }

    fn with_sound_index(&self, search: impl Fn(&View) -> Result<Found, Damaged>) -> Found {
        let (mut view, mut fallback) = (self.current(), Source::Rebuilt);
        loop {
            match search(&view) {
                Ok(found) => return found,
                Err(damage) => tracing::warn!(%damage, "the search index is damaged; building it again"),
            }
            view = self.view(Some((&view, std::mem::replace(&mut fallback, Source::Memory))));
        }
    }

    fn current(&self) -> Arc<View> {
        self.expected.wait_for(|| self.view(None))
    }

    /// What is on disk now. `damaged` is one that must be replaced, unless another call has done so.
    fn view(&self, damaged: Option<(&Arc<View>, Source)>) -> Arc<View> {
        let mut state = self.state.lock();
        let mut source = Source::Saved;
        if let Some((catalogue, view)) = &mut *state {
            source = match damaged.filter(|(damaged, _)| Arc::ptr_eq(damaged, view)) {
                Some((_, fallback)) => fallback,
                None => match catalogue.refresh() {
                    Ok(changed) => {
                        if changed {
                            *view = Arc::new(View::of(catalogue));
                        }
                        return Arc::clone(view);
                    }
                    Err(_) => Source::Rebuilt,
                },
            };
        }
        *state = None;
        let catalogue = loop {
            match self.catalogue(source) {
                Ok(catalogue) => break catalogue,
                Err(damage) => {
                    tracing::warn!(%damage, index = ?self.index, "cannot use the search index on disk")
                }
            }
            source = if matches!(source, Source::Saved) { Source::Rebuilt } else { Source::Memory };
        };
        let view = Arc::new(View::of(&catalogue));
        Arc::clone(&state.insert((catalogue, view)).1)
    }

    /// A catalogue in memory writes nothing, so it cannot fail.
    fn catalogue(&self, source: Source) -> Result<Catalogue, Damaged> {
        let mut catalogue = match source {
            Source::Memory => Catalogue::empty(self.roots.clone(), None),
            Source::Saved => Catalogue::open(self.roots.clone(), &self.index)?,
            Source::Rebuilt => Catalogue::create(self.roots.clone(), &self.index)?,
        };
        catalogue.refresh()?;
        Ok(catalogue)
    }
}

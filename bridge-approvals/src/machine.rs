use crate::{Answer, Effect, Kind, Millis, Receipt, Refusal, Request};

/// How long the host has to show its decision after an answer is sent.
pub const CONFIRM_WITHIN: Millis = 10_000;

/// The undecided requests, oldest first. `D` is a request's detail, and `R` the reply to a question.
#[derive(Clone, Debug)]
pub struct Approvals<D, R> {
    open: Vec<(Request<D>, State<R>)>,
}

#[derive(Clone, Debug)]
enum State<R> {
    Pending,
    Answered { answer: Answer<R>, confirm_by: Millis },
    Expired { resend_at: Millis },
}

impl<D, R> Default for Approvals<D, R> {
    fn default() -> Self {
        Self { open: Vec::new() }
    }
}

impl<D, R: Clone + PartialEq> Approvals<D, R> {
    /// An agent asks. A repeat of an undecided request changes nothing, its deadline included.
    pub fn ask(&mut self, request: Request<D>) {
        if self.get(&request.id).is_none() {
            self.open.push((request, State::Pending));
        }
    }

    /// Someone answers. With `session`, the request must be that session's.
    pub fn answer(
        &mut self,
        id: &str,
        session: Option<&str>,
        answer: Answer<R>,
        now: Millis,
    ) -> Result<Effect<R>, Refusal> {
        let (request, state) =
            self.open.iter_mut().find(|(request, _)| request.id == id).ok_or(Refusal::NotPending)?;
        if session.is_some_and(|session| session != request.session) {
            return Err(Refusal::WrongSession);
        }
        if matches!(
            (request.kind, &answer),
            (Kind::Approval, Answer::Reply(_)) | (Kind::Question, Answer::Allow)
        ) {
            return Err(Refusal::WrongKind);
        }
        if !is_pending(request, state, now) {
            return Err(Refusal::NotPending);
        }
        *state = State::Answered { answer: answer.clone(), confirm_by: now.saturating_add(CONFIRM_WITHIN) };
        Ok(Effect::Send { id: id.to_owned(), answer })
    }

    /// The host has decided. `None` stands for a request that was withdrawn, or that another answered.
    pub fn decide(&mut self, id: &str, decision: Option<&Answer<R>>) -> Option<Effect<R>> {
        let index = self.open.iter().position(|(request, _)| request.id == id)?;
        let (Request { id, .. }, State::Answered { answer, .. }) = self.open.remove(index) else {
            return None;
        };
        let receipt = if decision == Some(&answer) { Receipt::Accepted } else { Receipt::NotPending };
        Some(Effect::Tell { id, receipt })
    }

    /// Time has passed. Call it at [`next_tick`](Self::next_tick) at the latest.
    pub fn tick(&mut self, now: Millis) -> Vec<Effect<R>> {
        let mut effects = Vec::new();
        for (request, state) in &mut self.open {
            if matches!(*state, State::Answered { confirm_by, .. } if confirm_by <= now) {
                *state = State::Pending;
                effects.push(Effect::Tell { id: request.id.clone(), receipt: Receipt::Unconfirmed });
            }
            if due_at(request, state).is_some_and(|due| due <= now) {
                *state = State::Expired { resend_at: now.saturating_add(CONFIRM_WITHIN) };
                effects.push(Effect::Send { id: request.id.clone(), answer: Answer::Refuse });
            }
        }
        effects
    }

    /// When [`tick`](Self::tick) next has something to do. It may lie in the past.
    pub fn next_tick(&self) -> Option<Millis> {
        self.open.iter().filter_map(|(request, state)| due_at(request, state)).min()
    }

    /// The requests that can be answered now.
    pub fn pending(&self, now: Millis) -> impl Iterator<Item = &Request<D>> {
        self.open
            .iter()
            .filter(move |(request, state)| is_pending(request, state, now))
            .map(|(request, _)| request)
    }

    /// An undecided request, pending or not.
    pub fn get(&self, id: &str) -> Option<&Request<D>> {
        self.open.iter().map(|(request, _)| request).find(|request| request.id == id)
    }
}

fn is_pending<D, R>(request: &Request<D>, state: &State<R>, now: Millis) -> bool {
    matches!(state, State::Pending) && request.deadline.is_none_or(|deadline| now < deadline)
}

fn due_at<D, R>(request: &Request<D>, state: &State<R>) -> Option<Millis> {
    match *state {
        State::Pending => request.deadline,
        State::Answered { confirm_by, .. } => Some(confirm_by),
        State::Expired { resend_at } => Some(resend_at),
    }
}

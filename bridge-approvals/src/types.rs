//! What goes into the machine, and what comes out.

/// Milliseconds, on any clock that the caller keeps to.
pub type Millis = i64;

/// Something that an agent waits for. `D` is whatever the caller wants to show about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request<D> {
    /// Its id at the host.
    pub id: String,
    /// The session that asks.
    pub session: String,
    /// Which answers fit it.
    pub kind: Kind,
    /// When it is refused if nobody has answered; never, with `None`.
    pub deadline: Option<Millis>,
    /// What is asked.
    pub detail: D,
}

/// Which answers fit a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// [`Answer::Allow`] or [`Answer::Refuse`].
    Approval,
    /// [`Answer::Reply`] or [`Answer::Refuse`].
    Question,
}

/// An answer. `R` is the reply to a question.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer<R> {
    /// Do it, once.
    Allow,
    /// Do not do it; or, to a question, no reply will come.
    Refuse,
    /// The reply to a question.
    Reply(R),
}

/// Something for the caller to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect<R> {
    /// Send an answer to the host.
    Send {
        /// The request.
        id: String,
        /// The answer.
        answer: Answer<R>,
    },
    /// Tell whoever answered what came of it.
    Tell {
        /// The request.
        id: String,
        /// What came of it.
        receipt: Receipt,
    },
}

/// What came of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    /// It is the host's decision.
    Accepted,
    /// Someone else was first, or the agent stopped waiting.
    NotPending,
    /// The host has shown no decision within [`CONFIRM_WITHIN`](crate::CONFIRM_WITHIN). The request is pending again.
    Unconfirmed,
}

/// Why an answer was not sent. Nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The id is unknown, or the request is answered, withdrawn or past its deadline.
    #[error("the request is not pending")]
    NotPending,
    /// Another session made the request.
    #[error("the request belongs to another session")]
    WrongSession,
    /// An approval got a reply, or a question was allowed.
    #[error("the answer does not fit the request")]
    WrongKind,
}

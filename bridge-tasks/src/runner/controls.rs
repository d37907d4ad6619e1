//! What reaches a runner from outside its session: its start, a cancel, a message, a spent budget.

use std::{collections::VecDeque, future::pending, time::Duration};

use bridge_core::{ErrorCode, Event, EventKind, Failure, SandboxMode};
use jiff::Timestamp;
use tokio::{sync::oneshot, time::Instant};

use crate::{Activity, board::Link, record::Budget, turns::Turns};

/// The code of a task that `task_cancel` stopped.
pub const CANCELLED: ErrorCode = ErrorCode::Cancelled;

pub enum Control {
    Start,
    Cancel,
    /// A message for the agent, and who to tell once it has arrived.
    Steer(String, oneshot::Sender<()>),
    /// The session's tier was changed on purpose.
    Retier(SandboxMode),
}

pub struct Controls {
    link: Link,
    started: bool,
    budget: Budget,
    deadline: Option<Instant>,
    /// Why the task must stop. The first reason stays.
    pub stop: Option<Failure>,
    pub steers: VecDeque<(String, oneshot::Sender<()>)>,
    pub new_tier: Option<SandboxMode>,
}

impl Controls {
    pub fn new(link: Link) -> Self {
        let budget = Budget::default();
        Self {
            link,
            started: false,
            budget,
            deadline: None,
            stop: None,
            steers: VecDeque::new(),
            new_tier: None,
        }
    }

    /// Waits until the task may start, or is cancelled in the queue.
    pub async fn admitted(&mut self) -> Result<(), Failure> {
        while !self.started && self.stop.is_none() {
            self.receive().await;
        }
        // After a restart, a stored cancel is already waiting behind the start.
        while let Ok(control) = self.link.controls.try_recv() {
            self.apply(control);
        }
        if self.started { Ok(()) } else { self.stop.take().map_or(Ok(()), Err) }
    }

    pub fn set_budget(&mut self, budget: Budget, started_at: Timestamp) {
        let spent = Duration::try_from(Timestamp::now().duration_since(started_at)).unwrap_or_default();
        self.deadline =
            Instant::now().checked_add(Duration::from_millis(budget.timeout_ms).saturating_sub(spent));
        self.budget = budget;
    }

    /// Waits for the next control or the deadline, and notes it. Safe to drop.
    pub async fn receive(&mut self) {
        let deadline = self.deadline.filter(|_| self.stop.is_none());
        let expiry = async {
            match deadline {
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => pending().await,
            }
        };
        tokio::select! {
            Some(control) = self.link.controls.recv() => self.apply(control),
            () = expiry => self.spent("timeoutMs", self.budget.timeout_ms),
        }
    }

    pub fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Waits until the task must stop.
    pub async fn stopped(&mut self) {
        while self.stop.is_none() {
            self.receive().await;
        }
    }

    /// Runs `work`, and gives it up with `None` if the task must stop first.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.stopped() => None,
            outcome = work => Some(outcome),
        }
    }

    /// Publishes the progress, and checks the budgets whenever the agent is about to spend more.
    pub fn observe(&mut self, event: &Event, turns: &Turns) {
        if !turns.is_working() {
            return;
        }
        let counters = turns.figures.counters();
        let (steps, tokens) =
            (counters.steps, counters.usage.input_tokens.saturating_add(counters.usage.output_tokens));
        let tool =
            turns.digest.calls.back().filter(|call| call.result.is_none()).map(|call| call.name.clone());
        let idle_ms = bridge_api::Elapsed(Timestamp::from_millisecond(event.time).unwrap_or_default());
        *self.link.activity.lock() = Some(Activity { steps, tokens, tool, idle_ms });

        let new_step = matches!(event.kind, EventKind::StepStart(_));
        if let Some(limit) = self.budget.max_steps.filter(|&limit| new_step && steps >= limit) {
            self.spent("maxSteps", limit);
        }
        let goes_on = new_step || matches!(event.kind, EventKind::ToolCall { .. });
        if let Some(limit) = self.budget.max_tokens.filter(|&limit| goes_on && tokens >= limit) {
            self.spent("maxTokens", limit);
        }
    }

    /// Shows in the progress that the bridge is running a check.
    pub fn show_check(&self) {
        if let Some(activity) = &mut *self.link.activity.lock() {
            (activity.tool, activity.idle_ms) = (Some("check".into()), bridge_api::Elapsed(Timestamp::now()));
        }
    }

    fn apply(&mut self, control: Control) {
        match control {
            Control::Start => self.started = true,
            Control::Cancel => {
                let (why, fix) = ("it was asked for", "what the task had changed is still there");
                self.stop
                    .get_or_insert_with(|| Failure::new(CANCELLED, "stopped by", "task_cancel", why, fix));
            }
            Control::Steer(message, arrived) => self.steers.push_back((message, arrived)),
            Control::Retier(tier) => self.new_tier = Some(tier),
        }
    }

    fn spent(&mut self, budget: &str, limit: u64) {
        let (why, fix) =
            (format!("the limit was {limit}"), "continue with the sessionId and a larger budget");
        self.stop
            .get_or_insert_with(|| Failure::new(ErrorCode::BudgetSpent, "budget spent", budget, why, fix));
    }
}

//! Finds the session for a task: the one that it names, an idle one that matches, or a new one.

use std::sync::Arc;

use bridge_api::{ErrorCode, Failure};
use bridge_core::{
    EventKind, Harness, HarnessError, ModelId, SessionId,
    harness::{Following, Models, Presets},
};
use bridge_queue::{Binding, Spec, Task};
use futures::StreamExt;

use crate::{
    Settings, bounds,
    live_queue::LiveQueue,
    step_error::StepError,
    store::{Pooled, Store},
};

pub struct Pool {
    pub harness: Arc<dyn Harness>,
    pub store: Store,
    pub queue: Arc<LiveQueue>,
    pub settings: Arc<Settings>,
}

/// A session that has been checked against the task, followed from its present end.
pub struct OpenSession {
    pub binding: Binding,
    pub following: Following,
}

impl OpenSession {
    fn new(session: SessionId, pool_key: Option<String>, following: Following) -> Self {
        Self { binding: Binding { session, after_seq: following.state.last_seq, pool_key }, following }
    }
}

impl Pool {
    pub async fn open(&self, task: &Task) -> Result<OpenSession, StepError> {
        match self.find(task).await {
            // A new session is on disk only after its first prompt, so a crash of Harness loses it.
            Err(StepError::Harness(HarnessError::SessionNotFound(lost)))
                if task.spec.named_session.is_none() =>
            {
                Err(HarnessError::Disconnected(format!("the new session {lost} was lost")).into())
            }
            found => found,
        }
    }

    async fn find(&self, task: &Task) -> Result<OpenSession, StepError> {
        let opened = match &task.spec.named_session {
            Some(session) => self.named(task, session).await?,
            None => self.idle_or_new(task).await?,
        };
        if let Some(title) = &task.spec.session_title {
            self.harness.rename(&opened.binding.session, title).await?;
        }
        Ok(opened)
    }

    async fn named(&self, task: &Task, session: &SessionId) -> Result<OpenSession, StepError> {
        let pooled = self.store.pool_entry(session.clone()).await?;
        let follow = || self.harness.follow(session, pooled.as_ref().map(|pooled| pooled.last_seq));
        let mut following = follow().await?;
        // Someone is using it in Harness itself. Their turn is theirs, and may yet change the session.
        while following.state.turn_open {
            while following
                .live
                .next()
                .await
                .is_some_and(|event| !matches!(event.kind, EventKind::TurnEnd { .. }))
            {}
            following = follow().await?;
        }
        bounds::check_session(task, session, &following.state).await?;
        let (spec, models) = (&task.spec, self.harness.models().await?);
        let model =
            self.model_for(spec, &models, following.state.model.as_ref().filter(|_| spec.model.is_none()))?;
        if spec.model.is_some() || spec.effort.is_some() {
            self.harness.select_model(session, &model, spec.effort.as_deref()).await?;
            following = follow().await?;
        }
        let key = pooled.filter(|pooled| is_as_left(pooled, task, &following)).map(|pooled| pooled.key);
        Ok(OpenSession::new(session.clone(), key, following))
    }

    async fn idle_or_new(&self, task: &Task) -> Result<OpenSession, StepError> {
        let (harness, spec) = (&self.harness, &task.spec);
        let (presets, models) = tokio::try_join!(harness.presets(), harness.models())?;
        let preset = choose_preset(&presets, spec.preset.as_deref())?;
        let model = self.model_for(spec, &models, None)?;
        let key = serde_json::json!([
            spec.cwd.to_string_lossy(),
            spec.sandbox,
            preset,
            model.to_string(),
            spec.effort
        ])
        .to_string();
        if !spec.fresh
            && !spec.isolated
            && let Some(opened) = self.idle(task, &key).await?
        {
            return Ok(opened);
        }

        let session = harness.create_session(task.folder(), Some(preset)).await?;
        self.queue.update(|queue, _| queue.pick_session(&task.id, &session));
        if model != models.default || spec.effort.is_some() {
            harness.select_model(&session, &model, spec.effort.as_deref()).await?;
        }
        let mut following = harness.follow(&session, None).await?;
        if following.state.sandbox != Some(spec.sandbox) {
            harness.set_sandbox(&session, spec.sandbox).await?;
            following = harness.follow(&session, None).await?;
        }
        if following.state.sandbox != Some(spec.sandbox) {
            let (why, fix) =
                ("Harness did not apply it", "check the permission presets in Harness's profile");
            return Err(Failure::new(
                ErrorCode::SandboxNotSet,
                "cannot set the tier",
                spec.sandbox,
                why,
                fix,
            )
            .into());
        }
        Ok(OpenSession::new(session, (!spec.isolated).then_some(key), following))
    }

    /// The model that a task runs on: its session's `own`, or else the one that it asks for. The task is refused now
    /// if its repair model would fail it later, or if its cost cannot be told.
    fn model_for(&self, spec: &Spec, models: &Models, own: Option<&ModelId>) -> Result<ModelId, Failure> {
        let choose = |wanted| choose_model(models, self.settings.provider.as_deref(), wanted);
        let model = own.cloned().map_or_else(|| choose(spec.model.as_deref()), Ok)?;
        let for_repairs = spec.repair_model.as_deref().map(|wanted| choose(Some(wanted))).transpose()?;
        let is_unpriced = |it: &&ModelId| !self.settings.prices.models.contains_key(&it.model);
        let unpriced = for_repairs.iter().chain([&model]).find(is_unpriced);
        match unpriced {
            Some(unpriced) if spec.budget.max_cost.is_some() => Err(bridge_queue::no_price(&unpriced.model)),
            _ => Ok(model),
        }
    }

    /// Gives a session the task's repair model, and returns the model that it had.
    pub async fn select_repair_model(&self, session: &SessionId, spec: &Spec) -> Result<ModelId, StepError> {
        let (state, models) = tokio::try_join!(self.harness.inspect(session), self.harness.models())?;
        let model = choose_model(&models, self.settings.provider.as_deref(), spec.repair_model.as_deref())?;
        self.harness.select_model(session, &model, spec.effort.as_deref()).await?;
        Ok(state.model.unwrap_or(models.default))
    }

    async fn idle(&self, task: &Task, key: &str) -> Result<Option<OpenSession>, StepError> {
        for pooled in self.store.pooled(key.to_owned()).await? {
            if !self.queue.update(|queue, _| queue.pick_session(&task.id, &pooled.session)) {
                continue;
            }
            match self.harness.follow(&pooled.session, Some(pooled.last_seq)).await {
                Ok(following)
                    if is_as_left(&pooled, task, &following)
                        && following.state.context_tokens <= self.settings.max_reused_tokens =>
                {
                    return Ok(Some(OpenSession::new(pooled.session, Some(pooled.key), following)));
                }
                Err(error @ (HarnessError::Disconnected(_) | HarnessError::Unavailable(_))) => {
                    return Err(error.into());
                }
                _ => self.store.unpool(pooled.session).await?,
            }
        }
        Ok(None)
    }
}

/// Whether nobody has used or changed an idle session, and it has the task's real tier and folder.
fn is_as_left(pooled: &Pooled, task: &Task, Following { state, backlog, .. }: &Following) -> bool {
    let used =
        |kind: &EventKind| matches!(kind, EventKind::TurnStart { .. }) || bridge_queue::reconfigures(kind);
    state.sandbox == Some(task.spec.sandbox)
        && state.cwd == task.spec.cwd
        && state.working_dir == task.spec.cwd
        && state.last_seq >= pooled.last_seq
        && !state.turn_open
        && state.inbox.is_empty()
        && !backlog.iter().any(|event| used(&event.kind))
}

/// The preset that is wanted, if Harness has it, or else the default.
pub fn choose_preset<'a>(presets: &'a Presets, wanted: Option<&'a str>) -> Result<&'a str, Failure> {
    let ids: Vec<_> = presets.presets.iter().map(|preset| preset.id.as_str()).collect();
    match wanted {
        None => Ok(&presets.default),
        Some(id) if ids.contains(&id) => Ok(id),
        Some(id) => {
            let fix = format_args!("use one of {}", ids.join(", "));
            Err(Failure::new(ErrorCode::UnknownPreset, "unknown preset", id, "Harness does not have it", fix))
        }
    }
}

/// A bare id is looked for at `provider` if that is set; else at the default provider first.
pub fn choose_model(
    models: &Models,
    provider: Option<&str>,
    wanted: Option<&str>,
) -> Result<ModelId, Failure> {
    if wanted.is_none() && provider.is_none_or(|provider| provider == models.default.provider) {
        return Ok(models.default.clone());
    }
    let matches = |model: &&ModelId| {
        wanted == Some(&model.to_string())
            || (wanted.is_none_or(|id| id == model.model) && provider.is_none_or(|id| id == model.provider))
    };
    let found =
        models.available.iter().filter(matches).min_by_key(|model| model.provider != models.default.provider);
    found.cloned().ok_or_else(|| {
        if models.available.is_empty() {
            return bridge_queue::missing_api_key();
        }
        let asked: Vec<_> = provider.into_iter().chain(wanted).collect();
        let known: Vec<_> = models.available.iter().take(20).map(ModelId::to_string).collect();
        let fix = format_args!("use one of {}", known.join(", "));
        Failure::new(
            ErrorCode::UnknownModel,
            "unknown model",
            asked.join("/"),
            "Harness does not offer it",
            fix,
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn models_are_found_by_full_or_bare_id() {
        let id = |provider: &str, model: &str| ModelId { provider: provider.into(), model: model.into() };
        let models = Models {
            default: id("b", "x"),
            available: vec![id("a", "y"), id("a", "v/z"), id("b", "x"), id("b", "y")],
        };
        let chosen =
            |provider, wanted| choose_model(&models, provider, wanted).map_err(|failure| failure.code);
        assert_eq!(chosen(None, None), Ok(id("b", "x")));
        assert_eq!(chosen(None, Some("y")), Ok(id("b", "y")));
        assert_eq!(chosen(None, Some("v/z")), Ok(id("a", "v/z")));
        assert_eq!(chosen(Some("b"), Some("a/y")), Ok(id("a", "y")));
        assert_eq!(chosen(Some("a"), None), Ok(id("a", "y")));
        assert_eq!(chosen(Some("a"), Some("x")), Err(ErrorCode::UnknownModel));
    }
}

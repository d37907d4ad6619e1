//! Finds the session for a task: the one that it names, an idle one that matches, or a new one.

use bridge_core::{
    ErrorCode, EventKind, Failure, HarnessError, ModelId, SessionId,
    harness::{Following, Models, Presets},
};
use futures::StreamExt;

use crate::{
    bounds,
    record::{Order, Record, Seat},
    runner::Setback,
    shared::Shared,
    store::Pooled,
    turns, verdict,
};

/// A session that has been checked against the task, followed from its present end.
pub async fn seat(shared: &Shared, record: &Record) -> Result<(Seat, Following), Setback> {
    let order = &record.order;
    bounds::check_order(shared, order)?;
    let (session, pool_key, following) = match &order.named_session {
        Some(session) => named(shared, order, session).await?,
        None => pooled_or_new(shared, record).await?,
    };
    if let Some(title) = &order.session_title {
        shared.harness.rename(&session, title).await?;
    }
    Ok((Seat { session, after_seq: following.state.last_seq, pool_key }, following))
}

type Found = (SessionId, Option<String>, Following);

async fn named(shared: &Shared, order: &Order, session: &SessionId) -> Result<Found, Setback> {
    let pooled = shared.store.pool_entry(session)?;
    let follow = || shared.harness.follow(session, pooled.as_ref().map(|pooled| pooled.last_seq));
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
    bounds::check_session(order, session, &following.state)?;
    if let Some(model) = &order.model {
        let model =
            choose_model(&shared.harness.models().await?, shared.settings.provider.as_deref(), Some(model))?;
        shared.harness.select_model(session, &model).await?;
        following = follow().await?;
    }
    let key = pooled.filter(|pooled| is_as_left(pooled, order, &following)).map(|pooled| pooled.key);
    Ok((session.clone(), key, following))
}

async fn pooled_or_new(shared: &Shared, record: &Record) -> Result<Found, Setback> {
    let (harness, order) = (&shared.harness, &record.order);
    let (presets, models) = tokio::try_join!(harness.presets(), harness.models())?;
    let preset = choose_preset(&presets, order.preset.as_deref())?;
    let model = choose_model(&models, shared.settings.provider.as_deref(), order.model.as_deref())?;
    let key = serde_json::json!([order.cwd.to_string_lossy(), order.sandbox, preset, model.to_string()])
        .to_string();

    let idle = if order.fresh || order.isolated { Vec::new() } else { shared.store.pooled(&key)? };
    for pooled in idle {
        if !shared.board.claim_session(&record.id, &pooled.session) {
            continue;
        }
        match harness.follow(&pooled.session, Some(pooled.last_seq)).await {
            Ok(following) if is_as_left(&pooled, order, &following) => {
                return Ok((pooled.session, Some(key), following));
            }
            Err(error @ (HarnessError::Disconnected(_) | HarnessError::Unavailable(_))) => {
                return Err(error.into());
            }
            _ => shared.store.unpool(pooled.session).await?,
        }
    }

    let session = harness.create_session(order.folder(), Some(preset)).await?;
    shared.board.claim_session(&record.id, &session);
    if model != models.default {
        harness.select_model(&session, &model).await?;
    }
    let mut following = harness.follow(&session, None).await?;
    if following.state.sandbox != Some(order.sandbox) {
        harness.set_sandbox(&session, order.sandbox).await?;
        following = harness.follow(&session, None).await?;
    }
    if following.state.sandbox != Some(order.sandbox) {
        let (why, fix) = ("Harness did not apply it", "check the permission presets in Harness's profile");
        return Err(
            Failure::new(ErrorCode::SandboxNotSet, "cannot set the tier", order.sandbox, why, fix).into()
        );
    }
    Ok((session, Some(key).filter(|_| !order.isolated), following))
}

/// Whether nobody has used or changed an idle session, and it has the task's real tier and folder.
fn is_as_left(pooled: &Pooled, order: &Order, Following { state, backlog, .. }: &Following) -> bool {
    let used = |kind: &EventKind| matches!(kind, EventKind::TurnStart { .. }) || turns::reconfigures(kind);
    state.sandbox == Some(order.sandbox)
        && state.cwd == order.cwd
        && state.working_dir == order.cwd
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
            return verdict::missing_api_key();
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

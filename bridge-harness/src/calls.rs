//! The five roles of a Harness, in terms of the Remote API.

use std::{path::Path, sync::atomic::Ordering};

use async_trait::async_trait;
use bridge_core::{
    HarnessError, ModelId, SandboxMode, SessionId,
    harness::{
        AgentNeeds, Agents, Answer, Catalog, Delivery, Following, HarnessMode, HarnessStatus, Job, Models,
        Preset, Presets, Process, RequestEvent, Requests, Result, SessionState, Sessions,
    },
};
use futures::{StreamExt, stream::BoxStream};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{Dsh, follow, home, requests, tool_names::Created, wire};

impl Dsh {
    /// Makes a call whose one argument is `request` and ignores its value.
    async fn request(&self, method: &str, request: Value) -> Result<()> {
        self.supervisor.call::<IgnoredAny>(method, &json!({"request": request})).await.map(drop)
    }

    /// Turns "not found" into "in another home" if the session is in the home that Harness does not run on.
    async fn explain_missing<T>(&self, result: Result<T>) -> Result<T> {
        if let (Err(HarnessError::SessionNotFound(session)), Some(launch)) = (&result, &self.launch) {
            let sought = session.clone();
            if let Some(home) = launch.blocking(move |launch| home::other_home_with(launch, &sought)).await {
                return Err(HarnessError::SessionInOtherHome(session.clone(), home));
            }
        }
        result
    }
}

fn utf8_path<'a>(path: &'a Path, call: &str) -> Result<&'a str> {
    path.to_str()
        .ok_or_else(|| wire::refused(call, "bad-cwd", format!("{} is not valid UTF-8", path.display())))
}

#[async_trait]
impl Catalog for Dsh {
    async fn presets(&self) -> Result<Presets> {
        #[derive(Deserialize)]
        struct List {
            presets: Vec<Row>,
        }
        #[derive(Deserialize)]
        struct Row {
            #[serde(flatten)]
            preset: Preset,
            #[serde(default, rename = "isDefault")]
            is_default: bool,
        }
        let List { presets } = self.supervisor.call("agentPresets/list", &json!({})).await?;
        let default = presets.iter().find(|row| row.is_default).map(|row| row.preset.id.clone());
        let presets = presets.into_iter().map(|row| row.preset).collect();
        Ok(Presets { default: default.unwrap_or_default(), presets })
    }

    async fn models(&self) -> Result<Models> {
        #[derive(Deserialize)]
        struct ModelList {
            default: ModelId,
            groups: Vec<Provider>,
        }
        #[derive(Deserialize)]
        struct Provider {
            id: String,
            models: Vec<Model>,
        }
        #[derive(Deserialize)]
        struct Model {
            id: String,
        }
        let ModelList { default, groups } = self.supervisor.call("session/modelCatalog", &json!({})).await?;
        let available = groups.into_iter().flat_map(|Provider { id, models }| {
            models.into_iter().map(move |model| ModelId { provider: id.clone(), model: model.id })
        });
        Ok(Models { default, available: available.collect() })
    }

    async fn tool_names(&self, preset: &str) -> Result<Vec<String>> {
        let dir = &self.state_dir;
        self.supervisor
            .call_with_retry(|connection| async move {
                connection.tool_names.get(&connection.api, dir, preset).await
            })
            .await
    }
}

#[async_trait]
impl Sessions for Dsh {
    async fn create_session(&self, cwd: &Path, preset: Option<&str>) -> Result<SessionId> {
        const CREATE: &str = "session/create";
        let mut request = json!({"cwd": utf8_path(cwd, CREATE)?});
        if let Some(preset) = preset {
            request["agentPreset"] = preset.into();
        }
        Ok(self.supervisor.call::<Created>(CREATE, &json!({"request": request})).await?.session_id)
    }

    async fn inspect(&self, session: &SessionId) -> Result<SessionState> {
        Ok(self.follow(session, None).await?.state)
    }

    async fn follow(&self, session: &SessionId, after: Option<u64>) -> Result<Following> {
        let follow = self
            .supervisor
            .call_with_retry(|connection| async move { follow::follow(&connection, session, after).await });
        self.explain_missing(follow.await).await
    }

    async fn set_sandbox(&self, session: &SessionId, mode: SandboxMode) -> Result<()> {
        const EXECUTE: &str = "commands/execute";
        #[derive(Deserialize)]
        struct Executed {
            result: CommandResult,
        }
        #[derive(Deserialize)]
        struct CommandResult {
            kind: String,
            #[serde(default)]
            text: String,
        }
        let args =
            &json!({"agentId": session, "line": format!("/permission {mode}"), "submittedAttachments": []});
        let executed = self
            .supervisor
            .call_with_retry(|connection| async move { connection.api.call(EXECUTE, args).await });
        match executed.await? {
            Some(Executed { result }) if result.kind == "success" => Ok(()),
            Some(Executed { result }) => Err(wire::refused(EXECUTE, "command-failed", result.text)),
            None => Err(wire::refused(EXECUTE, "unknown-command", "it has no /permission command")),
        }
    }

    async fn select_model(&self, session: &SessionId, model: &ModelId, effort: Option<&str>) -> Result<()> {
        let mut request = json!({"sessionId": session, "provider": model.provider, "model": model.model});
        if let Some(effort) = effort {
            request["reasoningEffort"] = effort.into();
        }
        // Harness's own `session/selectModel` would also save the choice as the user's default.
        self.request("bridge.selectModel", request).await
    }

    async fn select_preset(&self, session: &SessionId, preset: &str) -> Result<()> {
        let args = json!({"agentId": session, "agentPreset": preset});
        let selected = self.supervisor.call::<IgnoredAny>("agentPresets/select", &args).await;
        self.explain_missing(selected).await.map(drop)
    }

    async fn rename(&self, session: &SessionId, title: &str) -> Result<String> {
        #[derive(Deserialize)]
        struct Renamed {
            title: String,
        }
        let args = json!({"request": {"sessionId": session, "title": title}});
        let renamed = self.supervisor.call::<Renamed>("session/rename", &args).await;
        Ok(self.explain_missing(renamed).await?.title)
    }

    async fn attach(&self, session: &SessionId, path: &Path) -> Result<String> {
        const ATTACH: &str = "bridge.attach";
        let args = &json!({"request": {"sessionId": session, "path": utf8_path(path, ATTACH)?}});
        self.supervisor
            .call_with_retry(|connection| async move { connection.api.call(ATTACH, args).await })
            .await
    }

    fn is_loaded(&self, session: &SessionId) -> bool {
        self.supervisor.current().is_some_and(|connection| connection.agents.is_loaded(session))
    }
}

#[async_trait]
impl Agents for Dsh {
    async fn prompt(
        &self,
        session: &SessionId,
        request_id: &str,
        text: &str,
        delivery: Delivery,
    ) -> Result<()> {
        let mode = match delivery {
            Delivery::NewTurn => "queue",
            Delivery::Steer => "steer",
        };
        let content = json!([{"type": "text", "text": text}]);
        let request =
            json!({"requestId": request_id, "sessionId": session, "mode": mode, "content": content});
        let connection =
            self.supervisor.current().ok_or_else(|| HarnessError::Disconnected("not connected".into()))?;
        let sent = connection.api.call::<IgnoredAny>("session/prompt", &json!({"request": request})).await;
        sent.map(drop).map_err(|error| connection.version.explain(error))
    }

    async fn withdraw(&self, session: &SessionId, item_id: &str) -> Result<bool> {
        let request = json!({"sessionId": session, "itemId": item_id, "action": {"kind": "remove"}});
        match self.request("session/updateQueue", request).await {
            Err(error) if wire::has_code(&error, "session/queue-item-not-found") => Ok(false),
            result => result.map(|()| true),
        }
    }

    async fn cancel(&self, session: &SessionId) -> Result<()> {
        match self.request("session/cancel", json!({"sessionId": session})).await {
            // Harness says this of any session that is not loaded, and so runs no turn.
            Err(HarnessError::SessionNotFound(_)) => Ok(()),
            result => result,
        }
    }

    async fn jobs(&self, session: &SessionId) -> Result<Vec<Job>> {
        const LIST: &str = "job/list";
        #[derive(Deserialize)]
        struct Rows {
            jobs: Vec<Row>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Row {
            id: String,
            label: String,
            finished_at: Option<IgnoredAny>,
        }
        let list = self.supervisor.call_with_retry(|connection| async move {
            let rows =
                connection.socket.open(LIST, &json!({"request": {"sessionId": session}})).first().await?;
            Ok(wire::parse::<Rows>(LIST, rows.get())?.jobs)
        });
        let running = list.await?.into_iter().filter(|row| row.finished_at.is_none());
        Ok(running.map(|row| Job { id: row.id, command: row.label }).collect())
    }

    async fn kill_job(&self, session: &SessionId, job_id: &str) -> Result<()> {
        match self.request("job/kill", json!({"sessionId": session, "jobId": job_id})).await {
            Err(error) if wire::has_code(&error, "job/not-found") => Ok(()),
            result => result,
        }
    }

    async fn busy_subagents(&self, session: &SessionId) -> Result<Vec<SessionId>> {
        self.supervisor
            .call_with_retry(|connection| async move {
                connection.agents.busy_subagents(&connection.api, session).await
            })
            .await
    }

    async fn interrupt_subagent(&self, parent: &SessionId, child: &SessionId) -> Result<()> {
        for grandchild in self.busy_subagents(child).await? {
            self.interrupt_subagent(child, &grandchild).await?;
        }
        let args = json!({"childSessionId": child, "parentSessionId": parent, "mode": "continuable"});
        self.supervisor.call::<IgnoredAny>("subagents/interruptByParent", &args).await.map(drop)
    }
}

#[async_trait]
impl Requests for Dsh {
    fn requests(&self) -> BoxStream<'static, RequestEvent> {
        self.supervisor.requests().subscribe().boxed()
    }

    async fn answer(&self, request_id: &str, answer: &Answer) -> Result<()> {
        self.supervisor.connection().await?.answer(request_id, requests::encode_answer(answer)).await?;
        self.supervisor.requests().answered(request_id);
        Ok(())
    }
}

#[async_trait]
impl Process for Dsh {
    fn status(&self) -> HarnessStatus {
        self.supervisor.status()
    }

    async fn agent_needs(&self) -> Result<AgentNeeds> {
        let connection = self.supervisor.connection().await?;
        Ok(AgentNeeds { files: connection.agent_files.clone(), port: connection.link.port() })
    }

    fn loaded_agents(&self) -> Option<usize> {
        let managed = self.status().mode == HarnessMode::Managed;
        managed.then(|| self.supervisor.current().map_or(0, |connection| connection.agents.count()))
    }

    async fn recycle(&self) -> Result<bool> {
        if self.status().mode == HarnessMode::Attached {
            return Ok(false);
        }
        let connection = self.supervisor.connection().await?;
        if connection.agents.any_busy(&connection.api).await? {
            return Ok(false);
        }
        connection.retired.store(true, Ordering::SeqCst);
        // If it was lost just now, the supervisor may have gone on without seeing the mark.
        let in_time = !connection.api.lost.is_cancelled();
        connection.api.lost.cancel();
        Ok(in_time)
    }
}

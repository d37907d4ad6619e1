//! A bug in one task's runner costs only that task.

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use bridge_api::{ApprovalsMode, ErrorCode, TaskRequest};
use bridge_core::{ModelId, SandboxMode, SessionId, harness::*};
use bridge_sandbox::Sandboxes;
use bridge_sessions::History;
use bridge_tasks::{Settings, Tasks, Wait};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

#[tokio::test]
async fn a_runner_that_panics_ends_its_task_and_frees_its_folder() {
    let [home, state, project] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let state_dir = state.path().canonicalize().unwrap();
    let mut rules = bridge_sandbox::Settings::default();
    rules.jail.home = home.path().into();
    let jail = rules.jail.build().unwrap();
    let sandboxes = Sandboxes::new(state_dir.join("sandboxes"), rules, jail).unwrap();
    let history = History::new(home.path().join("sessions"), state_dir.join("index"));
    let tasks = Tasks::open(settings(&state_dir), sandboxes.into(), Arc::new(Panicking), history.into())
        .await
        .unwrap();

    let request =
        TaskRequest { task: "Write.".into(), cwd: Some(project.path().into()), ..TaskRequest::default() };
    let submit = async |key: &str| {
        let request = TaskRequest { idempotency_key: Some(key.into()), ..request.clone() };
        tasks.intake.submit(request, false).await.unwrap().id
    };
    let ids = [submit("first").await, submit("second").await];
    let waited =
        tasks.reader.wait(&ids, Wait::default(), tokio::time::sleep(Duration::from_secs(60))).await.unwrap();
    let codes: Vec<_> =
        waited.tasks.into_iter().map(|task| task.failure.map(|failure| failure.code)).collect();
    assert_eq!(codes, [Some(ErrorCode::Internal); 2]);
}

fn settings(state_dir: &Path) -> Settings {
    let hour = Duration::from_secs(3600);
    Settings {
        state_dir: state_dir.into(),
        default_sandbox: SandboxMode::WorkspaceWrite,
        max_sandbox: SandboxMode::WorkspaceWrite,
        provider: None,
        model: None,
        preset: None,
        max_agents: 8,
        max_queue: 8,
        max_idle_agents: 8,
        max_reused_tokens: 0,
        prices: Default::default(),
        task_timeout: hour,
        task_ttl: hour,
        approvals: ApprovalsMode::Off,
        approval_timeout: hour,
        question_timeout: hour,
        check_timeout: hour,
        webhooks: Vec::new(),
    }
}

/// A Harness that panics at whatever a runner asks of it.
struct Panicking;

#[async_trait]
impl Process for Panicking {
    fn status(&self) -> HarnessStatus {
        unimplemented!()
    }

    async fn agent_needs(&self) -> Result<AgentNeeds> {
        unimplemented!()
    }

    fn loaded_agents(&self) -> Option<usize> {
        None
    }

    async fn recycle(&self) -> Result<bool> {
        unimplemented!()
    }
}

#[async_trait]
impl Requests for Panicking {
    fn requests(&self) -> BoxStream<'static, RequestEvent> {
        stream::pending().boxed()
    }

    async fn answer(&self, _: &str, _: &Answer) -> Result<()> {
        unimplemented!()
    }
}

#[async_trait]
impl Catalog for Panicking {
    async fn presets(&self) -> Result<Presets> {
        unimplemented!()
    }

    async fn models(&self) -> Result<Models> {
        unimplemented!()
    }

    async fn tool_names(&self, _: &str) -> Result<Vec<String>> {
        unimplemented!()
    }
}

#[async_trait]
impl Sessions for Panicking {
    async fn create_session(&self, _: &Path, _: Option<&str>) -> Result<SessionId> {
        unimplemented!()
    }

    async fn inspect(&self, _: &SessionId) -> Result<SessionState> {
        unimplemented!()
    }

    async fn follow(&self, _: &SessionId, _: Option<u64>) -> Result<Following> {
        unimplemented!()
    }

    async fn set_sandbox(&self, _: &SessionId, _: SandboxMode) -> Result<()> {
        unimplemented!()
    }

    async fn select_model(&self, _: &SessionId, _: &ModelId, _: Option<&str>) -> Result<()> {
        unimplemented!()
    }

    async fn select_preset(&self, _: &SessionId, _: &str) -> Result<()> {
        unimplemented!()
    }

    async fn rename(&self, _: &SessionId, _: &str) -> Result<String> {
        unimplemented!()
    }

    async fn attach(&self, _: &SessionId, _: &Path) -> Result<String> {
        unimplemented!()
    }

    fn is_loaded(&self, _: &SessionId) -> bool {
        unimplemented!()
    }
}

#[async_trait]
impl Agents for Panicking {
    async fn prompt(&self, _: &SessionId, _: &str, _: &str, _: Delivery) -> Result<()> {
        unimplemented!()
    }

    async fn withdraw(&self, _: &SessionId, _: &str) -> Result<bool> {
        unimplemented!()
    }

    async fn cancel(&self, _: &SessionId) -> Result<()> {
        unimplemented!()
    }

    async fn jobs(&self, _: &SessionId) -> Result<Vec<Job>> {
        unimplemented!()
    }

    async fn kill_job(&self, _: &SessionId, _: &str) -> Result<()> {
        unimplemented!()
    }

    async fn busy_subagents(&self, _: &SessionId) -> Result<Vec<SessionId>> {
        unimplemented!()
    }

    async fn interrupt_subagent(&self, _: &SessionId, _: &SessionId) -> Result<()> {
        unimplemented!()
    }
}

//! Each tool's name, request and reply.

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{about, approvals, changes, files, harness, policy, session_log, sessions, tasks};
use crate::Policy;

/// The arguments of one tool.
pub trait ToolRequest: Serialize + DeserializeOwned + JsonSchema {
    /// The tool's name.
    const NAME: &str;
    /// What the tool answers, unless it answers with a [`Failure`](crate::Failure).
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! tools {
    ($($name:literal: $request:ty => $reply:ty,)+) => {$(
        impl ToolRequest for $request {
            const NAME: &str = $name;
            type Reply = $reply;
        }
    )+};
}

tools! {
    "agent_run": tasks::AgentRun => tasks::FlatTaskReply,
    "task_inbox": tasks::TaskInbox => tasks::TaskReply,
    "task_result": tasks::TaskResult => tasks::TaskReply,
    "task_wait": tasks::TaskWait => tasks::WaitReply,
    "task_list": tasks::TaskList => tasks::TaskPage,
    "task_retry": tasks::TaskRetry => tasks::TaskReply,
    "task_cancel": tasks::TaskCancel => tasks::CancelReply,
    "task_steer": tasks::TaskSteer => tasks::SteerReply,
    "task_diff": changes::TaskDiff => changes::DiffPage,
    "task_apply": changes::TaskApply => changes::ChangeReply,
    "task_undo": changes::TaskUndo => changes::ChangeReply,
    "approval_list": approvals::ApprovalList => approvals::ApprovalListReply,
    "approval_respond": approvals::ApprovalRespond => approvals::AnswerReply,
    "question_respond": approvals::QuestionRespond => approvals::AnswerReply,
    "policy_get": policy::PolicyGet => Policy,
    "set_policy": policy::SetPolicy => policy::SetPolicyReply,
    "preset_list": policy::PresetList => policy::PresetListReply,
    "preset_get": policy::PresetGet => policy::PresetGetReply,
    "preset_set": policy::PresetSet => policy::PresetSetReply,
    "session_list": sessions::SessionList => sessions::SessionPage,
    "session_search": sessions::SessionSearch => sessions::SearchPage,
    "session_log": session_log::SessionLog => session_log::LogReply,
    "session_stats": sessions::SessionStats => sessions::StatsReply,
    "fs_read": files::FsRead => files::FilePage,
    "fs_list": files::FsList => files::FolderPage,
    "fs_stat": files::FsStat => files::StatReply,
    "fs_write": files::FsWrite => files::WriteReply,
    "harness_list_tools": harness::HarnessListTools => harness::AgentTools,
    "rename_session": harness::RenameSession => harness::RenameReply,
    "attach_session": harness::AttachSession => harness::AttachReply,
    "echo": about::Echo => about::Echo,
    "status_get": about::StatusGet => about::ServerStatus,
    "config_get": about::ConfigGet => Value,
}

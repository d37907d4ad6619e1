//! Whether a task that came to its own end is done. Only a completed turn with an answer and passing checks is.

use bridge_api::{Check, ErrorCode, Failure};
use bridge_core::{SandboxMode, TaskId, TurnEnd, TurnError, text};

use crate::{step::RefusedHost, turns::Turns};

const SETUP_OUTPUT_SIZE: usize = 600;
const CONTINUE: &str = "continue it with its sessionId";
/// How programs report a closed port. The proxy never sees a try at the sandbox's own `localhost`.
const NO_CONNECTION: [&str; 4] = ["connection refused", "econnrefused", "failed to connect", "can't connect"];

/// Judges how the agent's last turn ended.
pub fn judge_turns(turns: &Turns) -> Result<(), Failure> {
    let ended =
        |code, how: &str, why: &str, fix: &str| Err(Failure::new(code, "the turn ended", how, why, fix));
    let Some(end) = &turns.last_end else {
        let why = "its prompt was taken out of the session's queue";
        return ended(ErrorCode::TurnFailed, "unstarted", why, "send it again");
    };
    match end {
        TurnEnd::Completed => {
            if !turns.background.awaited_subagents.is_empty() {
                ended(
                    ErrorCode::Unfinished,
                    "early",
                    "the agent never heard back from its sub-agent",
                    CONTINUE,
                )
            } else if let Some(goal) = &turns.background.open_goal {
                let why = format!("the agent did not complete the goal that it set: {goal}");
                ended(ErrorCode::Unfinished, "early", &why, CONTINUE)
            } else if turns.summary.finished == Some(false) {
                let why = format!("the agent says that it did not finish: {}", turns.summary.leftovers);
                ended(ErrorCode::NotFinished, "early", why.trim_end_matches([':', ' ']), CONTINUE)
            } else if turns.prompted && turns.digest.answered {
                Ok(())
            } else {
                ended(ErrorCode::EmptyTurn, "empty", "the model gave no answer", CONTINUE)
            }
        }
        TurnEnd::MaxTokens => {
            ended(ErrorCode::AnswerCut, "cut", "the model reached its output limit", CONTINUE)
        }
        TurnEnd::Aborted => {
            ended(ErrorCode::StoppedInHarness, "aborted", "someone stopped it in Harness", CONTINUE)
        }
        TurnEnd::Interrupted => {
            let fix = "see its log, then continue with the sessionId";
            ended(ErrorCode::Interrupted, "interrupted", "Harness kept stopping", fix)
        }
        TurnEnd::Error(error) => Err(turn_failure(error)),
        other => ended(ErrorCode::TurnFailed, other.name(), "it did not complete", "see the session"),
    }
}

/// Judges the checks. If the sandbox may be why one failed, the failure says how to open it.
pub fn judge_checks(checks: &[Check], tier: SandboxMode, refused: &[RefusedHost]) -> Result<(), Failure> {
    let Some(failed) = checks.iter().find(|check| !check.passed()) else { return Ok(()) };
    let why = how_it_ended(failed);
    let unlisted: Vec<_> = refused.iter().filter(|it| it.obstacle.is_none()).map(|it| &it.host).collect();
    let output = failed.output.to_lowercase();
    let fix = if !unlisted.is_empty() {
        let hosts = serde_json::json!(unlisted);
        format!("the sandbox refused hosts: to allow them, continue with the sessionId and hosts: {hosts}")
    } else if tier != SandboxMode::DangerFullAccess
        && NO_CONNECTION.iter().any(|words| output.contains(words))
    {
        r#"see checks; if it needs a server of this machine, continue with the sessionId and hosts: ["localhost:PORT"]"#.to_owned()
    } else {
        "see checks, then continue with the sessionId".to_owned()
    };
    Err(Failure::new(ErrorCode::CheckFailed, "check failed", &failed.command, why, fix))
}

fn how_it_ended(failed: &Check) -> String {
    failed.exit_code.map_or("it passed checkTimeoutMs".to_owned(), |code| format!("it exited with {code}"))
}

/// The failure of a task whose agent never started, since this command of its setup failed.
pub fn setup_failure(failed: &Check) -> Failure {
    let why =
        format!("{}: {}", how_it_ended(failed), text::tail(failed.output.trim_end(), SETUP_OUTPUT_SIZE));
    Failure::new(
        ErrorCode::SetupFailed,
        "setup failed",
        &failed.command,
        why,
        "mend that, and send the task again",
    )
}

/// The failure of work that passed alone, but not together with what the project has gained since.
pub fn merge_check_failure(failed: &Check) -> Failure {
    let why = "it fails together with the project's newer changes, so nothing was applied";
    Failure::new(
        ErrorCode::MergeCheckFailed,
        "check failed after merging",
        &failed.command,
        why,
        "see checks, then task_retry",
    )
}

/// The failure of a worktree that cannot be merged with its project.
pub fn conflict_failure(task: &TaskId) -> Failure {
    let why = "the project has other changes in the same places, so nothing was applied";
    Failure::new(ErrorCode::Conflicts, "conflicts with", task, why, "task_retry hands them to its agent")
}

fn turn_failure(error: &TurnError) -> Failure {
    let TurnError { code, status, message } = error;
    if error.is_missing_key() {
        return missing_api_key();
    }
    if error.is_disk_full() {
        let fix = "free space on the disk of Harness's home, then continue with the sessionId";
        return Failure::new(
            ErrorCode::HarnessDiskFull,
            "disk full",
            "Harness cannot write its session",
            message,
            fix,
        );
    }
    let fix = match status {
        _ if error.is_bad_key() => "give Harness a valid API key",
        Some(402) => "check the account's balance",
        Some(400..=428) => "check the model's name and the size of the task, then try again",
        _ => "try again later",
    };
    let cause = status.map_or_else(|| code.to_owned(), |status| format!("{code}, HTTP {status}"));
    Failure::new(ErrorCode::ProviderError, "the model failed", cause, message, fix)
}

/// The failure of a task for whose model Harness has no key.
pub fn missing_api_key() -> Failure {
    let fix = "set it in the environment and restart the bridge, or enter it in Harness's Web UI";
    Failure::new(
        ErrorCode::MissingApiKey,
        "no API key",
        "DEEPSEEK_API_KEY",
        "Harness has none for its model",
        fix,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::turns::tests::one_turn;

    #[test]
    fn only_a_completed_turn_with_an_answer_is_done() {
        assert_eq!(judge_turns(&one_turn("Done.", TurnEnd::Completed)), Ok(()));
        let error =
            |code: &str| TurnEnd::Error(TurnError { code: code.into(), status: None, message: "no".into() });
        for (answer, end, code) in [
            (" \n", TurnEnd::Completed, "empty-turn"),
            ("Done.", TurnEnd::MaxTokens, "answer-cut"),
            ("Done.", TurnEnd::Aborted, "stopped-in-harness"),
            ("Done.", TurnEnd::Interrupted, "interrupted"),
            ("Done.", TurnEnd::Other("blocked".into()), "turn-failed"),
            ("Done.", error("SERVER"), "provider-error"),
            ("Done.", error("MISSING_CREDENTIAL"), "missing-api-key"),
        ] {
            assert_eq!(judge_turns(&one_turn(answer, end)).unwrap_err().code.to_string(), code);
        }
    }
}

//! Whether a quiet task is done. Only a completed turn with an answer is.

use bridge_core::{ErrorCode, Failure, TurnEnd};

use crate::turns::Turns;

/// The code of a task whose turn someone stopped in Harness itself.
pub const STOPPED_IN_HARNESS: ErrorCode = ErrorCode::StoppedInHarness;

const CONTINUE: &str = "continue it with its sessionId";

pub fn judge(turns: &Turns) -> Result<(), Failure> {
    let ended =
        |code, how: &str, why: &str, fix: &str| Err(Failure::new(code, "the turn ended", how, why, fix));
    match &turns.last_end {
        Some(TurnEnd::Completed) if !turns.offshoots.awaited.is_empty() => {
            ended(ErrorCode::Unfinished, "early", "the agent never heard back from its sub-agent", CONTINUE)
        }
        Some(TurnEnd::Completed) if turns.offshoots.open_goal.is_some() => {
            let how = turns.offshoots.open_goal.as_deref().unwrap_or_default();
            ended(
                ErrorCode::Unfinished,
                "early",
                &format!("the agent did not complete the goal that it set: {how}"),
                CONTINUE,
            )
        }
        Some(TurnEnd::Completed) if turns.prompted && turns.digest.answered => Ok(()),
        Some(TurnEnd::Completed) => {
            ended(ErrorCode::EmptyTurn, "empty", "the model gave no answer", CONTINUE)
        }
        Some(TurnEnd::MaxTokens) => {
            ended(ErrorCode::AnswerCut, "cut", "the model reached its output limit", CONTINUE)
        }
        Some(TurnEnd::Aborted) => {
            ended(STOPPED_IN_HARNESS, "aborted", "someone stopped it in Harness", CONTINUE)
        }
        Some(TurnEnd::Interrupted) => ended(
            ErrorCode::Interrupted,
            "interrupted",
            "Harness kept stopping",
            "see its log, then continue with the sessionId",
        ),
        Some(TurnEnd::Other(reason)) => {
            ended(ErrorCode::TurnFailed, reason, "it did not complete", "see the session")
        }
        Some(TurnEnd::Error(bridge_core::TurnError { code, status, message })) => {
            Err(provider_failure(code, *status, message))
        }
        None => ended(
            ErrorCode::TurnFailed,
            "unstarted",
            "its prompt was taken out of the session's queue",
            "send it again",
        ),
    }
}

fn provider_failure(code: &str, status: Option<u16>, message: &str) -> Failure {
    let fix = match (code, status) {
        ("MISSING_CREDENTIAL", _) => return missing_api_key(),
        ("AUTH", _) => "give Harness a valid API key",
        (_, Some(402)) => "check the account's balance",
        (_, Some(400..=428)) => "check the model's name and the size of the task, then try again",
        _ => "try again later",
    };
    let cause = status.map_or_else(|| code.to_owned(), |status| format!("{code}, HTTP {status}"));
    Failure::new(ErrorCode::ProviderError, "the model failed", cause, message, fix)
}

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
        assert_eq!(judge(&one_turn("Done.", TurnEnd::Completed)), Ok(()));
        let error = |code: &str| {
            TurnEnd::Error(bridge_core::TurnError { code: code.into(), status: None, message: "no".into() })
        };
        for (answer, end, code) in [
            (" \n", TurnEnd::Completed, "empty-turn"),
            ("Done.", TurnEnd::MaxTokens, "answer-cut"),
            ("Done.", TurnEnd::Aborted, "stopped-in-harness"),
            ("Done.", TurnEnd::Interrupted, "interrupted"),
            ("Done.", TurnEnd::Other("blocked".into()), "turn-failed"),
            ("Done.", error("SERVER"), "provider-error"),
            ("Done.", error("MISSING_CREDENTIAL"), "missing-api-key"),
        ] {
            assert_eq!(judge(&one_turn(answer, end)).unwrap_err().code.to_string(), code);
        }
    }
}

//! How large a request may be.

use bridge_api::{
    ErrorCode, Failure, Isolation, Land, TaskRequest,
    tools::{ApplyAs, TaskApply},
};

const MAX_PROMPT_BYTES: usize = 1024 * 1024;
const MAX_NAME_BYTES: usize = 4096;
const MAX_CHECKS: usize = 10;
const MAX_CHECK_BYTES: usize = 64 << 10;
const MAX_DEPENDENCIES: usize = 100;
const MAX_GRANTS: usize = 100;

pub fn check_request(request: &TaskRequest) -> Result<(), Failure> {
    let size = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    check_text("task", &request.task, size(&request.context))?;
    for (field, count, limit) in [
        ("checks", request.checks.as_ref().map_or(0, Vec::len), MAX_CHECKS),
        ("setup", request.setup.len(), MAX_CHECKS),
        ("after", request.after.len(), MAX_DEPENDENCIES),
        ("read", request.read.len(), MAX_GRANTS),
        ("hosts", request.hosts.len(), MAX_GRANTS),
    ] {
        if count > limit {
            return Err(Failure::new(
                ErrorCode::TooLarge,
                "too many",
                field,
                format_args!("the limit is {limit}"),
                "combine some",
            ));
        }
    }
    if let Some(check) = request
        .checks
        .iter()
        .flatten()
        .chain(&request.setup)
        .find(|check| check.len() > MAX_CHECK_BYTES || check.contains('\0'))
    {
        return Err(Failure::new(
            ErrorCode::InvalidArgument,
            "invalid command",
            check,
            "it holds a NUL or passes 64 KiB",
            "call a script instead",
        ));
    }
    if request.land == Some(Land::Auto) && request.isolation != Some(Isolation::Worktree) {
        let (why, fix) = ("only a worktree is landed", "pass isolation: worktree too");
        return Err(Failure::new(ErrorCode::InvalidArgument, "invalid argument", "land", why, fix));
    }
    if let Some(limit) = request.max_cost.filter(|limit| !limit.is_finite() || *limit <= 0.0) {
        let (why, fix) = ("it is not above zero", "pass an amount, such as 0.5");
        return Err(Failure::new(ErrorCode::InvalidArgument, "invalid maxCost", limit, why, fix));
    }
    let session = request.session_id.as_ref().map_or(0, |id| id.as_str().len());
    [
        ("title", size(&request.title)),
        ("preset", size(&request.preset)),
        ("model", size(&request.model)),
        ("repairModel", size(&request.repair_model)),
        ("effort", size(&request.effort)),
        ("sessionId", session),
        ("idempotencyKey", size(&request.idempotency_key)),
    ]
    .into_iter()
    .try_for_each(|(field, bytes)| check_size(field, bytes, MAX_NAME_BYTES, "shorten it"))
}

pub fn check_apply(TaskApply { form, message, branch, .. }: &TaskApply) -> Result<(), Failure> {
    for (field, text, is_used, needs) in [
        ("branch", branch, form.is_none_or(|form| form == ApplyAs::Branch), "as: branch"),
        (
            "message",
            message,
            branch.is_some() || form.is_some_and(|form| form != ApplyAs::Files),
            "as: commit or as: branch",
        ),
    ] {
        let Some(text) = text else { continue };
        check_size(field, text.len(), MAX_CHECK_BYTES, "shorten it")?;
        if !is_used || text.contains('\0') {
            let why = format_args!("it needs {needs}, and may hold no NUL");
            return Err(Failure::new(
                ErrorCode::InvalidArgument,
                "invalid argument",
                field,
                why,
                "correct the call",
            ));
        }
    }
    Ok(())
}

/// Checks words for the agent, which are sent with `more_bytes` of others.
pub fn check_text(field: &str, text: &str, more_bytes: usize) -> Result<(), Failure> {
    if text.trim().is_empty() {
        return Err(Failure::new(
            ErrorCode::EmptyArgument,
            "empty argument",
            field,
            "it is blank",
            "say what to do",
        ));
    }
    let field = if more_bytes == 0 { field.to_owned() } else { format!("{field} with its context") };
    check_size(&field, text.len() + more_bytes, MAX_PROMPT_BYTES, "put long material in a file and name that")
}

fn check_size(field: &str, bytes: usize, limit: usize, fix: &str) -> Result<(), Failure> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Failure::new(
        ErrorCode::TooLarge,
        "too large",
        field,
        format_args!("{bytes} bytes, and the limit is {limit}"),
        fix,
    ))
}

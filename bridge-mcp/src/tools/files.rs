//! Tools that read and write files inside the path jail.

use std::{fmt::Write as _, sync::Arc, time::SystemTime};

use bridge_core::{ErrorCode, Failure, text};
use bridge_fs_jail::{Entry, Jail, JailError, Kind, PageRequest, Position, WriteMode, names};
use bridge_tasks::{LocalTime, jail_failure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Bridge, Tool, blocking};
use crate::{
    page::{ITEMS_SIZE, Paging},
    registry::Effect::{Acts, Reads},
    reply::Reply,
};

const MAX_WRITE_BYTES: usize = 4 << 20;
/// A line's number, the tab after it and its end, each escaped twice.
const LINE_COST: usize = 14;

pub(super) fn tools(may_write: bool) -> Vec<Tool> {
    let mut tools = vec![
        Tool::new(
            "fs_read",
            Reads,
            fs_read,
            "A page of a text file in a workspace or task folder, with line numbers.",
        ),
        Tool::new("fs_list", Reads, fs_list, "A folder's entries, sorted. Secrets are hidden."),
        Tool::new("fs_stat", Reads, fs_stat, "Whether a path exists, and its size and time."),
    ];
    tools.extend(
        may_write.then(|| {
            Tool::new("fs_write", Acts, fs_write, "Writes a file of up to 4 MB, making its folders.")
        }),
    );
    tools
}

async fn in_jail<T: Send + 'static>(
    bridge: Arc<Bridge>,
    call: impl FnOnce(&Jail) -> Result<T, JailError> + Send + 'static,
) -> Result<T, Failure> {
    blocking(move || call(bridge.tasks.jail())).await.map_err(jail_failure)
}

fn time(moment: SystemTime) -> LocalTime {
    LocalTime(moment.try_into().unwrap_or_default())
}

#[derive(Deserialize, JsonSchema)]
struct Read {
    path: String,
    /// First line, from 1.
    offset: Option<u64>,
    /// Lines: default 400, at most 2000.
    limit: Option<usize>,
    /// nextColumn, to continue a long line.
    column: Option<u64>,
}

async fn fs_read(bridge: Arc<Bridge>, call: Read) -> Result<Value, Failure> {
    let [line, column] = [call.offset, call.column].map(|given| given.unwrap_or(1).max(1));
    // The client escapes the reply once more.
    let cost = |part: &str| if part == "\n" { LINE_COST } else { text::twice_escaped_size(part) };
    let lines = call.limit.unwrap_or(400).clamp(1, 2000);
    let request = PageRequest { start: Position { line, column }, lines, room: ITEMS_SIZE, cost };
    let read = move |jail: &Jail| jail.read(&names::parse(&call.path), request);
    // A first page is little work, however large the file.
    let page = if (line, column) == (1, 1) {
        read(bridge.tasks.jail()).map_err(jail_failure)
    } else {
        in_jail(bridge, read).await
    }?;
    let next_column = page.next.map(|next| next.column).filter(|column| *column > 1);
    let mut content = String::with_capacity(page.lines.iter().map(|text| text.len() + LINE_COST).sum());
    for (number, text) in (line..).zip(&page.lines) {
        let _ = write!(content, "{}{number}\t{text}", if number > line { "\n" } else { "" });
    }
    Ok(json!({
        "path": names::show(&page.path),
        "totalLines": page.total_lines,
        "offset": line,
        "truncated": page.next.is_some(),
        "nextOffset": page.next.map(|next| next.line),
        "nextColumn": next_column,
        "content": content + if next_column.is_some() { "…[line continues]" } else { "" },
    }))
}

#[derive(Deserialize, JsonSchema)]
struct List {
    path: String,
    /// 1 to 5. .git, node_modules and target are entered only by path.
    depth: Option<usize>,
    offset: Option<usize>,
    /// Default 200, at most 1000.
    limit: Option<usize>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: std::borrow::Cow<'a, str>,
    r#type: &'static str,
    size: Option<u64>,
    mtime: Option<LocalTime>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unlisted: bool,
}

async fn fs_list(bridge: Arc<Bridge>, call: List) -> Result<Reply, Failure> {
    let paging = Paging::up_to(call.offset, call.limit.unwrap_or(200), 1000);
    let depth = call.depth.unwrap_or(1).clamp(1, 5);
    // No more than this many rows can fit in a reply, so no more are looked at.
    let page = paging.offset()..paging.range().end.min(paging.offset().saturating_add(ITEMS_SIZE / 80));
    let listing = in_jail(bridge, move |jail| jail.list(&names::parse(&call.path), depth, page)).await?;
    let rows = listing.entries.iter().map(|Entry { name, kind, metadata, unlisted }| Row {
        name: names::show(name),
        r#type: match kind {
            Kind::Dir => "dir",
            Kind::File => "file",
            Kind::Symlink => "symlink",
            Kind::Other => "other",
        },
        size: metadata.map(|found| found.size),
        mtime: metadata.map(|found| time(found.modified)),
        unlisted: *unlisted,
    });
    let head =
        json!({"path": names::show(&listing.path), "totalIsAtLeast": listing.uncounted.then_some(true)});
    Ok(paging.reply(listing.total, "entries", rows).with(head))
}

#[derive(Deserialize, JsonSchema)]
struct Stat {
    path: String,
}

async fn fs_stat(bridge: Arc<Bridge>, call: Stat) -> Result<Value, Failure> {
    let (path, found) = bridge.tasks.jail().stat(&names::parse(&call.path)).map_err(jail_failure)?;
    Ok(json!({
        "exists": found.is_some(),
        "path": names::show(&path),
        "size": found.map(|found| found.size),
        "mtime": found.map(|found| time(found.modified)),
        "isDir": found.map(|found| found.kind == Kind::Dir),
        "isFile": found.map(|found| found.kind == Kind::File),
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    Overwrite,
    Append,
    CreateNew,
}

#[derive(Deserialize, JsonSchema)]
struct Write {
    path: String,
    content: String,
    /// Default overwrite.
    mode: Option<Mode>,
}

async fn fs_write(bridge: Arc<Bridge>, Write { path, content, mode }: Write) -> Result<Value, Failure> {
    let bytes = content.len();
    if bytes > MAX_WRITE_BYTES {
        let why = format_args!("{bytes} bytes, and the limit is {MAX_WRITE_BYTES}");
        return Err(Failure::new(
            ErrorCode::TooLarge,
            "too large",
            "content",
            why,
            "write it in parts, with append",
        ));
    }
    let mode = match mode {
        None | Some(Mode::Overwrite) => WriteMode::Overwrite,
        Some(Mode::Append) => WriteMode::Append,
        Some(Mode::CreateNew) => WriteMode::CreateNew,
    };
    let path =
        in_jail(bridge, move |jail| jail.write(&names::parse(&path), content.as_bytes(), mode)).await?;
    Ok(json!({"ok": true, "path": names::show(&path), "bytes": bytes}))
}

//! Tools that read and write files inside the path jail.

use std::{sync::Arc, time::SystemTime};

use bridge_api::{
    ErrorCode, Failure, LocalTime,
    tools::{
        EntryKind, FilePage, FolderEntry, FolderPage, FsList, FsRead, FsStat, FsWrite, Page, StatReply,
        WriteMode, WriteReply,
    },
};
use bridge_core::text;
use bridge_fs_jail::{Entry, Kind, PageRequest, Position, names};
use bridge_tasks::jail_failure;
use serde::Serialize;

use super::user_files::in_jail;
use crate::{
    Bridge,
    page::{Paged, ROWS_SIZE},
    tool::{
        Effect::{Acts, Reads},
        Tool,
    },
};

const MAX_WRITE_BYTES: usize = 4 << 20;
/// A line's number, the tab after it and its end, each escaped twice.
const LINE_COST: usize = 14;
/// About as many rows of a listing as fit in a reply. No more are looked at.
const MAX_ENTRIES: usize = ROWS_SIZE / 80;

pub(super) fn tools(may_write: bool) -> Vec<Tool<Bridge>> {
    let mut tools = vec![
        Tool::new(Reads, fs_read, "A page of a text file in a workspace or task folder, with line numbers."),
        Tool::paged(fs_list, "A folder's entries, sorted. Secrets are hidden."),
        Tool::new(Reads, fs_stat, "Whether a path exists, and its size and time."),
    ];
    if may_write {
        tools.push(Tool::new(Acts, fs_write, "Writes a file of up to 4 MB, making its folders."));
    }
    tools
}

fn local_time(moment: SystemTime) -> LocalTime {
    LocalTime(moment.try_into().unwrap_or_default())
}

async fn fs_read(bridge: Arc<Bridge>, request: FsRead) -> Result<FilePage, Failure> {
    let [line, column] = [request.offset, request.column].map(|given| given.unwrap_or(1).max(1));
    // The client escapes the reply once more.
    let cost = |part: &str| if part == "\n" { LINE_COST } else { text::twice_escaped_size(part) };
    let lines = request.limit.unwrap_or(400).clamp(1, 2000);
    let wanted = PageRequest { start: Position { line, column }, lines, room: ROWS_SIZE, cost };
    in_jail(&bridge, move |jail| {
        let page = jail.read(&names::parse(&request.path), wanted).map_err(jail_failure)?;
        let next_column = page.next.map(|next| next.column).filter(|column| *column > 1);
        let mut content = numbered(&page.lines, line);
        if next_column.is_some() {
            content += "…[line continues]";
        }
        Ok(FilePage {
            path: names::show(&page.path).into(),
            total_lines: page.total_lines,
            offset: line,
            truncated: page.next.is_some(),
            next_offset: page.next.map(|next| next.line),
            next_column,
            content,
        })
    })
    .await
}

fn numbered(lines: &[String], first: u64) -> String {
    let mut content = String::with_capacity(lines.iter().map(|text| text.len() + LINE_COST).sum());
    let mut digits = itoa::Buffer::new();
    for (number, text) in (first..).zip(lines) {
        content.extend([digits.format(number), "\t", text, "\n"]);
    }
    content.pop();
    content
}

async fn fs_list(bridge: Arc<Bridge>, request: FsList) -> Result<FolderPage, Failure> {
    let (offset, limit) = (request.offset.unwrap_or(0), request.limit.unwrap_or(200).clamp(1, 1000));
    let depth = request.depth.unwrap_or(1).clamp(1, 5);
    let range = offset..offset.saturating_add(limit.min(MAX_ENTRIES));
    let listing = in_jail(&bridge, move |jail| jail.list(&names::parse(&request.path), depth, range));
    let listing = listing.await.map_err(jail_failure)?;
    Ok(FolderPage {
        page: Page { total: listing.total, offset, limit, ..Page::default() }
            .with_count(listing.entries.len()),
        path: names::show(&listing.path).into(),
        total_is_at_least: listing.uncounted,
        entries: listing.entries.iter().map(folder_entry).collect(),
    })
}

fn folder_entry(entry: &Entry) -> FolderEntry {
    FolderEntry {
        name: names::show(&entry.name).into(),
        kind: match entry.kind {
            Kind::Dir => EntryKind::Dir,
            Kind::File => EntryKind::File,
            Kind::Symlink => EntryKind::Symlink,
            Kind::Other => EntryKind::Other,
        },
        size: entry.metadata.map(|found| found.size),
        mtime: entry.metadata.map(|found| local_time(found.modified)),
        unlisted: entry.unlisted,
    }
}

impl Paged for FolderPage {
    fn page_and_rows(&mut self) -> (&mut Page, &mut Vec<impl Serialize>) {
        (&mut self.page, &mut self.entries)
    }
}

async fn fs_stat(bridge: Arc<Bridge>, request: FsStat) -> Result<StatReply, Failure> {
    let (path, found) =
        in_jail(&bridge, move |jail| jail.stat(&names::parse(&request.path))).await.map_err(jail_failure)?;
    Ok(StatReply {
        exists: found.is_some(),
        path: names::show(&path).into(),
        size: found.map(|found| found.size),
        mtime: found.map(|found| local_time(found.modified)),
        is_dir: found.map(|found| found.kind == Kind::Dir),
        is_file: found.map(|found| found.kind == Kind::File),
    })
}

async fn fs_write(
    bridge: Arc<Bridge>,
    FsWrite { path, content, mode }: FsWrite,
) -> Result<WriteReply, Failure> {
    let bytes = content.len();
    if bytes > MAX_WRITE_BYTES {
        let why = format_args!("{bytes} bytes, and the limit is {MAX_WRITE_BYTES}");
        let fix = "write it in parts, with append";
        return Err(Failure::new(ErrorCode::TooLarge, "too large", "content", why, fix));
    }
    let mode = match mode {
        None | Some(WriteMode::Overwrite) => bridge_fs_jail::WriteMode::Overwrite,
        Some(WriteMode::Append) => bridge_fs_jail::WriteMode::Append,
        Some(WriteMode::CreateNew) => bridge_fs_jail::WriteMode::CreateNew,
    };
    let written = in_jail(&bridge, move |jail| jail.write(&names::parse(&path), content.as_bytes(), mode));
    let path = written.await.map_err(jail_failure)?;
    Ok(WriteReply { ok: true, path: names::show(&path).into(), bytes })
}

//! Prints a command's result, as JSON or for people. All of it passes through `escape`.

use std::{
    env,
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use bridge_api::Failure;
use serde::Serialize;

use crate::{escape, exit};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// A piece of a description.
pub enum Span {
    Plain(String),
    Highlighted(String),
}

impl Output {
    /// Prints `value` with `--json`, and otherwise its description.
    pub fn show<T: Serialize>(self, value: &T, describe: impl FnOnce(&T) -> String) {
        if self.json {
            return json(value);
        }
        write_result(escape::lines(describe(value).trim_end()));
    }

    /// Like [`show`](Self::show), for a description with highlights.
    pub fn show_spans<T: Serialize>(self, value: &T, describe: impl FnOnce(&T) -> Vec<Span>) {
        if self.json {
            return json(value);
        }
        let colour = wants_colour(io::stdout());
        let spans = describe(value).into_iter().map(|span| match span {
            Span::Highlighted(text) if colour => format!("\x1b[1;31m{}\x1b[0m", escape::one_line(&text)),
            Span::Highlighted(text) => escape::one_line(&text),
            Span::Plain(text) => escape::except_newlines(&text),
        });
        write_result(format!("{}\n", spans.collect::<String>().trim_end()));
    }

    /// Reports the reply of a tool that acts, which either holds a `failure` or did what `done` says.
    pub fn receipt(self, reply: &impl Serialize, failure: Option<&Failure>, done: &str) -> ExitCode {
        match failure {
            Some(failure) if !self.json => self.failure(failure),
            _ => self.show(reply, |_| done.into()),
        }
        exit::success_if(failure.is_none())
    }

    pub fn failure(self, failure: &Failure) {
        if self.json {
            json(failure);
        } else {
            note(&format!("error: {failure}"));
        }
    }
}

/// Prints one line of JSON.
pub fn json(value: &impl Serialize) {
    // Only a path that is not UTF-8 fails to serialize, and none comes out of a reply.
    write_result(escape::lines(&serde_json::to_string(value).unwrap_or_default()));
}

/// Whether `stream` is a terminal whose user has not turned colour off.
pub fn wants_colour(stream: impl IsTerminal) -> bool {
    stream.is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Prints a unified diff: the files' own bytes for a program, and escaped for a terminal.
pub fn patch(diff: &str) {
    if io::stdout().is_terminal() {
        write_result(readable_patch(diff, wants_colour(io::stdout())))
    } else {
        write_result(bridge_fs_jail::names::parse(diff).as_os_str().as_encoded_bytes())
    }
}

fn readable_patch(diff: &str, colour: bool) -> String {
    const BOLD: u8 = 1;
    const RED: u8 = 31;
    const GREEN: u8 = 32;
    const CYAN: u8 = 36;
    let mut in_header = false;
    let paint = |line: &str| {
        in_header = line.starts_with("diff ") || (in_header && !line.starts_with('@'));
        let style = match line.chars().next() {
            _ if in_header => Some(BOLD),
            Some('@') => Some(CYAN),
            Some('+') => Some(GREEN),
            Some('-') => Some(RED),
            _ => None,
        };
        let line = escape::except_tabs(line);
        match style.filter(|_| colour) {
            Some(style) => format!("\x1b[{style}m{line}\x1b[0m\n"),
            None => line + "\n",
        }
    };
    // Not `lines`, which would hide a change of line endings.
    diff.split_terminator('\n').map(paint).collect()
}

/// Tells the user something that is not the command's result.
pub fn note(text: &str) {
    // There is nowhere left to report that standard error is closed.
    let _ = io::stderr().write_all(escape::lines(text.trim_end()).as_bytes());
}

pub fn write_result(text: impl AsRef<[u8]>) {
    // A reader that has gone, such as `head`, has all that it wants.
    if let Err(error) = io::stdout().write_all(text.as_ref())
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        note(&format!("error: cannot write the output: {error}"));
        std::process::exit(1);
    }
}

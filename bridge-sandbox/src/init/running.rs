//! What still runs in a tier, in the words of a task's result.

use std::collections::HashMap;

use procfs::{
    net::{self, TcpState},
    process::{FDTarget, Process},
};

use super::children::Children;
use crate::{processes::ProcessTree, protocol::Running};

/// One entry for each command or orphan. An idle terminal is none, but what it has started is.
pub fn list(children: &Children) -> Vec<Running> {
    if children.is_empty() {
        return Vec::new();
    }
    let tree = ProcessTree::now();
    let sockets = [net::tcp(), net::tcp6()].into_iter().flatten().flatten();
    let ports: HashMap<_, _> = sockets
        .filter(|socket| socket.state == TcpState::Listen)
        .map(|socket| (socket.inode, socket.local_address.port()))
        .collect();
    let port_of = |pid: i32| {
        let files = Process::new(pid).ok()?.fd().ok()?.flatten();
        let sockets = files.filter_map(|file| match file.target {
            FDTarget::Socket(inode) => ports.get(&inode).copied(),
            _ => None,
        });
        sockets.min()
    };
    let own = tree.children(std::process::id().cast_signed());
    let roots = own.iter().flat_map(|pid| {
        if children.is_terminal(*pid) { tree.children(*pid) } else { std::slice::from_ref(pid) }
    });
    let describe = |&pid: &i32| {
        let port = tree.with_descendants(&[pid]).into_iter().filter_map(port_of).min();
        Some(Running { command: command_line(pid)?, port })
    };
    roots.filter_map(describe).collect()
}

fn command_line(pid: i32) -> Option<String> {
    Some(match &Process::new(pid).ok()?.cmdline().ok()?[..] {
        [shell, flag, script] if shell.ends_with("sh") && flag == "-c" => script.clone(),
        words => words.join(" "),
    })
}

//! Lets a sandbox listen below port 1024 on its own loopback, so that a granted `localhost:80` can appear there.

use std::{fs, io, os::fd::AsFd};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::late_mount::enter_owner_of;

/// Below this, listening needs a right that no process in a sandbox has.
pub const FIRST_UNPRIVILEGED: u16 = 1024;

/// A process of its own, whose standard input is the sandbox's network namespace.
pub fn open() -> io::Result<()> {
    let namespace = io::stdin();
    enter_owner_of(namespace.as_fd())?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
}

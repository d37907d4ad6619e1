//! Which process listens on an address. Particular to Linux.

use std::net::{SocketAddr, UdpSocket};

use procfs::{
    net::{self, TcpState},
    process::{FDTarget, all_processes},
};

/// `None` if the addresses are another machine's, or the process is another user's.
pub(crate) fn pid_at(addresses: &[SocketAddr]) -> Option<u32> {
    let mut sockets = [net::tcp(), net::tcp6()].into_iter().flatten().flatten();
    let socket = sockets.find(|socket| {
        socket.state == TcpState::Listen && addresses.iter().any(|to| reaches(*to, socket.local_address))
    })?;
    let owner = all_processes().ok()?.flatten().find(|process| {
        let mut files = process.fd().into_iter().flatten().flatten();
        files.any(|file| matches!(file.target, FDTarget::Socket(inode) if inode == socket.inode))
    })?;
    Some(owner.pid.unsigned_abs())
}

fn reaches(to: SocketAddr, bound: SocketAddr) -> bool {
    let is_local = || UdpSocket::bind((to.ip(), 0)).is_ok();
    to.port() == bound.port()
        && (to.ip().to_canonical() == bound.ip().to_canonical() || bound.ip().is_unspecified() && is_local())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn the_listener_is_found_by_address_and_port() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(pid_at(&[address]), Some(std::process::id()));
        assert_eq!(pid_at(&[([127, 0, 0, 2], address.port()).into()]), None);
    }
}

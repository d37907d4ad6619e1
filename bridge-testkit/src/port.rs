//! Ports for servers that are named before they listen, or that listen again after a stop.

use std::fs;
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use parking_lot::Mutex;
use tokio::net::TcpSocket;

/// Browsers and Node refuse to fetch from some of the ports below.
const FIRST: u16 = 10_081;

/// A free loopback port that the kernel gives to nobody who asks for any port. No two calls give the same.
pub fn free_port() -> u16 {
    static UNUSED: LazyLock<Mutex<std::vec::IntoIter<u16>>> = LazyLock::new(|| {
        let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap();
        let ephemeral: Vec<u16> = range.split_whitespace().map(|end| end.parse().unwrap()).collect();
        let mut ports = Vec::from_iter(FIRST..=u16::MAX);
        // So that two test processes are unlikely to meet.
        fastrand::shuffle(&mut ports);
        // Last rather than left out, since on some machines the range takes in every port.
        ports.sort_by_key(|port| (ephemeral[0]..=ephemeral[1]).contains(port));
        Mutex::new(ports.into_iter())
    });
    UNUSED.lock().find(|port| is_free(*port)).expect("loopback has a free port")
}

/// Binds without listening, so that a copy of the socket in another test's fork blocks no server.
fn is_free(port: u16) -> bool {
    let probe = TcpSocket::new_v4().unwrap();
    probe.set_reuseaddr(true).unwrap();
    probe.bind((Ipv4Addr::LOCALHOST, port).into()).is_ok()
}

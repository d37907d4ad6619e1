//! What the kernel knows of the other end of a TCP connection.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage,
    inet::{ExtensionFlags, InetRequest, SocketId, StateFlags},
};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

#[derive(Debug, PartialEq)]
pub(super) enum FarEnd {
    Open { user: u32, inode: u64 },
    Closed,
    Remote,
}

impl FarEnd {
    /// A closed socket lingers without an inode, and then seems to be root's.
    fn local(user: u32, inode: u64) -> Self {
        if inode == 0 { Self::Closed } else { Self::Open { user, inode } }
    }
}

pub(super) fn far_end(ours: SocketAddr, theirs: SocketAddr) -> io::Result<FarEnd> {
    let (ours, theirs) = (canonical(ours), canonical(theirs));
    match ask_kernel(ours, theirs) {
        Some(found) => Ok(found),
        None if is_local(theirs.ip())? => search_tables(ours, theirs),
        None => Ok(FarEnd::Remote),
    }
}

/// Without IPv4 mapping or a scope, so that each end has one spelling.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// One hash lookup. It misses a socket that is bound to a device, and some kernels lack it.
fn ask_kernel(ours: SocketAddr, theirs: SocketAddr) -> Option<FarEnd> {
    let mut request = NetlinkMessage::from(SockDiagMessage::InetRequest(InetRequest {
        family: if theirs.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id: SocketId {
            source_address: theirs.ip(),
            source_port: theirs.port(),
            destination_address: ours.ip(),
            destination_port: ours.port(),
            interface_id: 0,
            cookie: [0xff; 8],
        },
    }));
    request.header.flags = NLM_F_REQUEST;
    request.finalize();
    let mut buffer = [0; 1024];
    let bytes = &mut buffer[..request.buffer_len()];
    request.serialize(bytes);

    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
    net::send(&kernel, bytes, SendFlags::empty()).ok()?;
    let (size, _) = net::recv(&kernel, &mut buffer, RecvFlags::DONTWAIT).ok()?;
    match NetlinkMessage::deserialize(&buffer[..size]).ok()?.payload {
        // If there is no such connection, the kernel answers with the socket that listens on that port.
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found))
            if found.header.socket_id.destination_port == ours.port() =>
        {
            Some(FarEnd::local(found.header.uid, found.header.inode.into()))
        }
        _ => None,
    }
}

fn is_local(ip: IpAddr) -> io::Result<bool> {
    let is_it = |address: nix::sys::socket::SockaddrStorage| {
        address.as_sockaddr_in().is_some_and(|own| own.ip() == ip)
            || address.as_sockaddr_in6().is_some_and(|own| own.ip() == ip)
    };
    Ok(ip.is_loopback() || nix::ifaddrs::getifaddrs()?.filter_map(|interface| interface.address).any(is_it))
}

fn search_tables(ours: SocketAddr, theirs: SocketAddr) -> io::Result<FarEnd> {
    // The second table is missing where IPv6 is off.
    let sockets = procfs::net::tcp().map_err(io::Error::other)?;
    let found = (sockets.into_iter().chain(procfs::net::tcp6().unwrap_or_default()))
        .find(|socket| (canonical(socket.local_address), canonical(socket.remote_address)) == (theirs, ours));
    Ok(found.map_or(FarEnd::Closed, |socket| FarEnd::local(socket.uid, socket.inode)))
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    /// Whether the kernel lists TCP sockets over netlink, asked without the code under test. One must exist.
    fn kernel_has_sock_diag() -> bool {
        const BY_FAMILY: [u8; 2] = 20u16.to_ne_bytes();
        let dump = (NLM_F_REQUEST | netlink_packet_core::NLM_F_DUMP).to_ne_bytes();
        let header = [&72u32.to_ne_bytes()[..], &BY_FAMILY, &dump, &[0; 8]].concat();
        let mut message = [&header[..], &[AF_INET, IPPROTO_TCP, 0, 0], &[0xff; 4], &[0; 48]].concat();
        let asked = net::socket(AddressFamily::NETLINK, SocketType::DGRAM, Some(netlink::SOCK_DIAG))
            .and_then(|kernel| {
                net::send(&kernel, &message, SendFlags::empty())?;
                net::recv(&kernel, &mut message[..], RecvFlags::DONTWAIT)
            });
        asked.is_ok() && message[4..6] == BY_FAMILY
    }

    #[test]
    fn both_lookups_find_the_client_until_it_closes() {
        let (v4, mapped) = ("127.0.0.2", "::ffff:127.0.0.2");
        let mut cases = vec![(v4, v4)];
        for (address, more) in [(mapped, &[(v4, mapped), (mapped, v4)][..]), ("::1", &[("::1", "::1")])] {
            match TcpListener::bind((address, 0)) {
                Ok(_) => cases.extend(more),
                Err(error) => eprintln!("no client can come from {address} on this machine: {error}"),
            }
        }
        for (listen, connect) in cases {
            let listener = TcpListener::bind((listen, 0)).unwrap();
            let client = TcpStream::connect((connect, listener.local_addr().unwrap().port())).unwrap();
            let (accepted, theirs) = listener.accept().unwrap();
            let (ours, file) = (accepted.local_addr().unwrap(), rustix::fs::fstat(&client).unwrap());
            let open = FarEnd::Open { user: file.st_uid, inode: file.st_ino };

            client.shutdown(Shutdown::Write).unwrap();
            assert_eq!(far_end(ours, theirs).unwrap(), open);
            assert_eq!(search_tables(canonical(ours), canonical(theirs)).unwrap(), open);
            // Where the kernel does not answer, `far_end` has just been checked on its fallback.
            assert_eq!(
                ask_kernel(canonical(ours), canonical(theirs)),
                kernel_has_sock_diag().then_some(open)
            );
            drop(client);
            assert_eq!(far_end(ours, theirs).unwrap(), FarEnd::Closed);
        }
    }

    /// Only tables are read; nothing is sent to these addresses.
    #[test]
    fn an_unknown_socket_is_remote_only_if_its_address_is() {
        let from = |theirs: &str| far_end("127.0.0.1:1".parse().unwrap(), theirs.parse().unwrap()).unwrap();
        assert_eq!(from("203.0.113.77:2"), FarEnd::Remote);
        assert_eq!(from("127.9.9.9:2"), FarEnd::Closed);
        assert_eq!(from("[::ffff:127.0.0.1]:2"), FarEnd::Closed);
    }
}

//! The only way out of a sandbox's network: an HTTP proxy, and plain forwarding for granted local ports.

use std::{
    io::{self, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs},
    time::Duration,
};

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use url::{Position, Url};

use super::{
    ledger::Ledger,
    tunnel::{self, Head},
};
use crate::{
    error::{Error, Result},
    policy::{Host, Hosts, Reach, is_public},
};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const HTTPS_PORT: u16 = 443;

pub fn serve(client: TcpStream, ledger: &Ledger) -> io::Result<()> {
    let head = tunnel::read_head(&client)?;
    let is_tunnel = head.method == "CONNECT";
    let url = Url::parse(&if is_tunnel { format!("https://{}", head.target) } else { head.target.clone() });
    let Some(url) = url.ok().filter(|url| is_tunnel || url.scheme() == "http") else {
        return tunnel::respond(
            &client,
            "400 Bad Request",
            "This is the sandbox's proxy, for http and CONNECT.",
        );
    };
    let (mut server, upstream) = match Host::of_url(&url).and_then(|target| connect(&target, &url, ledger)) {
        Ok(connected) => connected,
        Err(error @ Error::Host { .. }) => {
            return tunnel::respond(&client, "403 Forbidden", &error.to_string());
        }
        Err(error) => return tunnel::respond(&client, "502 Bad Gateway", &error.to_string()),
    };
    if is_tunnel && upstream.is_none() {
        (&client).write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    } else {
        server.write_all(&onward_head(&head, &url, upstream.as_ref()))?;
    }
    let unsent = &head.bytes[head.length..];
    if upstream.is_some() && !is_tunnel {
        return send_one_request(&head, unsent, &client, &server);
    }
    server.write_all(unsent)?;
    tunnel::join(&client, &server)
}

pub fn forward(client: TcpStream, port: u16, ledger: &Ledger) -> Result<()> {
    let target = Host::exact("localhost", port)?;
    let reach = ledger.admit(&target)?;
    Ok(tunnel::join(&client, &connect_to_any(&judged_addresses(&target, reach, ledger)?)?)?)
}

/// A connection to the destination, or to the user's own proxy.
fn connect(target: &Host, url: &Url, ledger: &Ledger) -> Result<(TcpStream, Option<Intercept>)> {
    let reach = ledger.admit(target)?;
    let addresses = judged_addresses(target, reach, ledger);
    let is_own = addresses.as_ref().is_ok_and(|all| all.iter().any(|address| address.ip().is_loopback()));
    match (upstream_for(url, &ledger.hosts())?.filter(|_| !is_own), addresses) {
        (_, Err(refusal @ Error::Host { .. })) => Err(refusal),
        (None, addresses) => Ok((connect_to_any(&addresses?)?, None)),
        // Behind a company's proxy, often only that proxy can resolve a name.
        (Some(upstream), _) => {
            let uri = upstream.uri();
            if uri.scheme_str() != Some("http") {
                return Err(Error::Io("the user's own proxy is not an http:// one".into()));
            }
            let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
            let addresses: Vec<_> = (host, uri.port_u16().unwrap_or(80)).to_socket_addrs()?.collect();
            Ok((connect_to_any(&addresses)?, Some(upstream)))
        }
    }
}

fn upstream_for(url: &Url, hosts: &Hosts) -> Result<Option<Intercept>> {
    let variable = |name: &str| {
        let value = hosts.upstream.get(name).or_else(|| hosts.upstream.get(&name.to_uppercase()));
        value.cloned().unwrap_or_default()
    };
    let matcher = Matcher::builder().all(variable("all_proxy")).no(variable("no_proxy"));
    let matcher = matcher.http(variable("http_proxy")).https(variable("https_proxy")).build_strict();
    let matcher =
        matcher.map_err(|_| Error::Io("a variable that names the user's own proxy is not valid".into()))?;
    Ok(url.origin().ascii_serialization().parse().ok().and_then(|origin| matcher.intercept(&origin)))
}

/// Resolves a name once. What is judged here is what is connected to, so a name cannot change in between.
fn judged_addresses(target: &Host, reach: Reach, ledger: &Ledger) -> Result<Vec<SocketAddr>> {
    let addresses: Vec<SocketAddr> = match target.name().as_str() {
        "localhost" => {
            vec![(Ipv4Addr::LOCALHOST, target.port()).into(), (Ipv6Addr::LOCALHOST, target.port()).into()]
        }
        name => (name, target.port()).to_socket_addrs()?.collect(),
    };
    // This is how a filtering name server says that it has no answer. The user's own proxy may have one.
    let is_a_name = target.name().parse::<IpAddr>().is_err();
    if is_a_name
        && target.port() == HTTPS_PORT
        && addresses.iter().all(|address| address.ip().is_unspecified())
    {
        return Err(Error::Io(format!("this machine's name server gives no address for {}", target.name())));
    }
    let own = own_addresses()?;
    let is_closed = ledger.hosts().closed_ports.contains(&target.port());
    for address in addresses.iter().map(|address| address.ip().to_canonical()) {
        let is_own = address.is_loopback() || address.is_unspecified() || own.contains(&address);
        let why = if is_own && is_closed {
            "the programs that control the sandbox listen there".into()
        } else if reach_needed(address, is_own) > reach {
            format!("its name leads to the private address {address}, which is not allowed for it")
        } else {
            continue;
        };
        return Err(ledger.refuse(target, Some(why)));
    }
    Ok(addresses)
}

fn reach_needed(address: IpAddr, is_own: bool) -> Reach {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    if is_own || is_link_local {
        Reach::Machine
    } else if is_public(address) {
        Reach::Public
    } else {
        Reach::Network
    }
}

fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| interface.address);
    let ip = |address: nix::sys::socket::SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|it| it.ip().into());
        v4.or_else(|| address.as_sockaddr_in6().map(|it| it.ip().into()))
    };
    Ok(addresses.filter_map(ip).collect())
}

fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let unresolved = Err(io::ErrorKind::AddrNotAvailable.into());
    addresses.iter().fold(unresolved, |so_far, address| {
        so_far.or_else(|_| TcpStream::connect_timeout(address, CONNECT_LIMIT))
    })
}

/// The request as the next hop gets it. Each connection has one destination, so it is not kept alive.
fn onward_head(head: &Head, url: &Url, upstream: Option<&Intercept>) -> Vec<u8> {
    let authority = &url[Position::BeforeHost..Position::AfterPort];
    let resource = &url[Position::BeforePath..Position::AfterQuery];
    let is_tunnel = head.method == "CONNECT";
    let mut onward = match upstream {
        _ if is_tunnel => {
            let target =
                format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(HTTPS_PORT));
            format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n")
        }
        Some(_) => format!("{} http://{authority}{resource} HTTP/1.1\r\nhost: {authority}\r\n", head.method),
        None => format!("{} {resource} HTTP/1.1\r\nhost: {authority}\r\n", head.method),
    }
    .into_bytes();
    let mut add = |name: &str, value: &[u8]| onward.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    if let Some(credentials) = upstream.and_then(Intercept::basic_auth) {
        add("proxy-authorization", credentials.as_bytes());
    }
    if !is_tunnel {
        let is_of_this_hop =
            |name: &str| matches!(name, "host" | "connection" | "keep-alive") || name.starts_with("proxy-");
        head.headers
            .iter()
            .filter(|(name, _)| !is_of_this_hop(name))
            .for_each(|(name, value)| add(name, value));
        add("connection", b"close");
    }
    onward.extend(b"\r\n");
    onward
}

/// The user's proxy would serve a second request for any host, so nothing after the first one's body goes to it.
fn send_one_request(
    head: &Head,
    unsent: &[u8],
    mut client: &TcpStream,
    mut upstream: &TcpStream,
) -> io::Result<()> {
    let values = |wanted| head.headers.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value);
    let lengths: Vec<_> =
        values("content-length").map(|value| str::from_utf8(value).ok()?.parse().ok()).collect();
    let length = match lengths[..] {
        _ if values("transfer-encoding").next().is_some() => None,
        [] => Some(0),
        [length] => length,
        _ => None,
    };
    let Some(length) = length else {
        return tunnel::respond(client, "411 Length Required", "Send one content-length, or use https.");
    };
    io::copy(&mut io::Read::take(io::Read::chain(unsent, client), length), &mut upstream)?;
    io::copy(&mut upstream, &mut client).map(drop)
}

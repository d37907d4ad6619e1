//! Which hosts a sandbox can reach through its proxy.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const DEVELOPMENT: &str = "development";
const DEVELOPMENT_HOSTS: &str = include_str!("development-hosts.txt");
/// Names that public DNS does not answer for.
const LOCAL_SUFFIXES: [&str; 5] = [".local", ".internal", ".lan", ".home.arpa", ".localdomain"];

/// An entry in a list of hosts: `name`, `name:port`, `*.name`, `localhost:port`, `*` for every public
/// host, or `development` for the usual package registries, code hosts and documentation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Host {
    name: Name,
    /// `None` stands for every port.
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Name {
    Development,
    AnyPublic,
    /// Every name that ends in this, which starts with a dot.
    Below(String),
    Domain(String),
    Address(IpAddr),
    Localhost,
}

impl Host {
    /// The group `development`.
    pub const DEVELOPMENT: Self = Self { name: Name::Development, port: None };

    /// One destination, in its one spelling.
    pub(crate) fn exact(name: &str, port: u16) -> Result<Self> {
        Ok(Self { name: parse_name(name).ok_or_else(|| not_a_host(name))?, port: Some(port) })
    }

    pub(crate) fn of_url(url: &url::Url) -> Result<Self> {
        Self::exact(url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
    }

    pub(crate) fn port(&self) -> u16 {
        self.port.unwrap_or_default()
    }

    /// Its name as a resolver takes it.
    pub(crate) fn name(&self) -> String {
        match &self.name {
            Name::Development => DEVELOPMENT.into(),
            Name::AnyPublic => "*".into(),
            Name::Below(suffix) => format!("*{suffix}"),
            Name::Domain(name) => name.clone(),
            Name::Address(address) => address.to_string(),
            Name::Localhost => "localhost".into(),
        }
    }

    /// The entry to ask for in order to reach this destination.
    pub(crate) fn as_entry(&self) -> Self {
        let is_usual = matches!(self.port, Some(80 | 443)) && !self.is_local();
        Self { name: self.name.clone(), port: if is_usual { None } else { self.port } }
    }

    /// Whether its spelling alone shows that it is on this machine or its network.
    fn is_local(&self) -> bool {
        let has_local_suffix = |name: &str| LOCAL_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        match &self.name {
            Name::Development | Name::AnyPublic => false,
            Name::Below(suffix) => has_local_suffix(suffix),
            Name::Domain(name) => !name.contains('.') || has_local_suffix(name),
            Name::Address(address) => !is_public(*address),
            Name::Localhost => true,
        }
    }

    /// Whether this entry allows all that `other` names.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let covers_name = match (&self.name, &other.name) {
            (own, other) if own == other => true,
            (Name::Development, _) => development().any(|entry| entry.covers(other)),
            (Name::AnyPublic, _) => !other.is_local(),
            (Name::Below(suffix), Name::Domain(name) | Name::Below(name)) => name.ends_with(suffix),
            _ => false,
        };
        covers_name && (self.port.is_none() || self.port == other.port)
    }
}

fn development() -> impl Iterator<Item = Host> {
    let lines = DEVELOPMENT_HOSTS.lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace).map(|entry| {
        let name = match entry.strip_prefix('*') {
            Some(suffix) => Name::Below(suffix.into()),
            None => Name::Domain(entry.into()),
        };
        Host { name, port: None }
    })
}

fn parse_name(text: &str) -> Option<Name> {
    let address = match url::Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
        url::Host::Ipv4(address) => IpAddr::from(address),
        url::Host::Ipv6(address) => address.to_canonical(),
        url::Host::Domain(name) if name == "localhost" || name.ends_with(".localhost") => {
            return Some(Name::Localhost);
        }
        url::Host::Domain(name) => {
            let is_label = |label: &str| {
                !label.is_empty() && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
            };
            return (name.len() <= 253 && name.split('.').all(is_label)).then_some(Name::Domain(name));
        }
    };
    let is_localhost = address.is_unspecified()
        || address == Ipv4Addr::LOCALHOST
        || address.is_ipv6() && address.is_loopback();
    Some(if is_localhost { Name::Localhost } else { Name::Address(address) })
}

fn not_a_host(text: &str) -> Error {
    Error::host(text, "write it as name, *.name, name:port, localhost:port or *")
}

impl FromStr for Host {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let text = given.trim();
        let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, port)) => {
                (name, Some(port.parse().ok().filter(|port| *port != 0).ok_or_else(|| not_a_host(given))?))
            }
            None => (text, None),
        };
        let name = match name.strip_prefix("*.") {
            None if name == "*" => Some(Name::AnyPublic),
            None if text.eq_ignore_ascii_case(DEVELOPMENT) => Some(Name::Development),
            None => parse_name(name),
            Some(parent) => match parse_name(parent) {
                Some(Name::Domain(parent)) => Some(Name::Below(format!(".{parent}"))),
                _ => None,
            },
        };
        match name.ok_or_else(|| not_a_host(given))? {
            Name::Localhost if port.is_none() => {
                Err(Error::host(given, "name its port, as in localhost:5432"))
            }
            name => Ok(Self { name, port }),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Name::Address(IpAddr::V6(address)) => write!(f, "[{address}]")?,
            _ => f.write_str(&self.name())?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl TryFrom<String> for Host {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

/// Which addresses a destination's name may lead to, from the fewest to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Public ones of other machines.
    Public,
    /// Also those of a private network, as a company's names do.
    Network,
    /// Also this machine's own, and link-local ones.
    Machine,
}

/// The hosts in force for one task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hosts {
    /// Those that the user's settings allow for every task.
    pub standing: Vec<Host>,
    /// The package indexes that the user's tools are set to use. They belong to the group `development`.
    pub indexes: Vec<Host>,
    /// Those that were given for this task, or approved during it.
    pub granted: Vec<Host>,
    /// Whether `*` and local addresses can be granted, beyond the standing ones.
    pub may_grant_any: bool,
    /// Ports of this machine that are never reached: those of the programs that control the sandbox.
    pub closed_ports: Vec<u16>,
    /// The variables that name the user's own proxy.
    pub upstream: super::Environment,
}

impl Hosts {
    /// How far a destination may be followed, or `None` if it is not allowed.
    pub fn reach(&self, target: &Host) -> Option<Reach> {
        let of_entry = |entry: &Host, of_a_name: Reach| match entry.name {
            _ if entry.is_local() => Reach::Machine,
            Name::Development | Name::AnyPublic => Reach::Public,
            _ => of_a_name,
        };
        let lists = [
            (&self.granted[..], Reach::Public),
            (&self.standing, Reach::Network),
            (self.indexes_in_force(), Reach::Machine),
        ];
        let reaches = lists.into_iter().flat_map(|(entries, of_a_name)| {
            entries.iter().filter(|entry| entry.covers(target)).map(move |entry| of_entry(entry, of_a_name))
        });
        reaches.max().filter(|_| !self.is_closed(target))
    }

    /// Refuses an entry that no caller or approval can add.
    pub fn check_grant(&self, entry: &Host) -> Result<()> {
        if self.is_closed(entry) {
            return Err(Error::host(entry, "the programs that control the sandbox listen there"));
        }
        let is_wide = entry.is_local() || entry.name == Name::AnyPublic;
        if is_wide && !self.may_grant_any && self.reach(entry).is_none() {
            return Err(Error::host(entry, "under a lowered ceiling, only the settings can allow it"));
        }
        Ok(())
    }

    /// The ports of this machine that appear on the sandbox's own loopback.
    pub fn local_ports(&self) -> Vec<u16> {
        let entries = self.standing.iter().chain(self.indexes_in_force()).chain(&self.granted);
        let local = entries.filter(|entry| entry.name == Name::Localhost && !self.is_closed(entry));
        let mut ports: Vec<_> = local.filter_map(|entry| entry.port).collect();
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    fn indexes_in_force(&self) -> &[Host] {
        let has_group = self.standing.iter().chain(&self.granted).any(|it| *it == Host::DEVELOPMENT);
        if has_group { &self.indexes } else { &[] }
    }

    fn is_closed(&self, host: &Host) -> bool {
        host.name == Name::Localhost && self.closed_ports.contains(&host.port())
    }
}

/// Whether an address is on the internet. 198.18.0.0/15 counts, since proxies hand it out for public names.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let [first, second, ..] = address.octets();
            let is_shared = first == 100 && (64..128).contains(&second);
            let is_reserved = first == 0 || first >= 224;
            !(address.is_private()
                || address.is_loopback()
                || address.is_link_local()
                || is_shared
                || is_reserved)
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 carries an IPv4 address in its last 32 bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into()),
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn list(entries: &str) -> Vec<Host> {
        entries.split_whitespace().map(|entry| entry.parse().unwrap()).collect()
    }

    fn reach(hosts: &Hosts, target: &str) -> Option<Reach> {
        hosts.reach(&target.parse().unwrap())
    }

    #[test]
    fn each_host_has_one_spelling() {
        for (given, shown) in [
            (" Docs.Example.COM. ", "docs.example.com"),
            ("*.bücher.example:8443", "*.xn--bcher-kva.example:8443"),
            ("127.0.0.1:80", "localhost:80"),
            ("0x7f.1:80", "localhost:80"),
            ("0.0.0.0:80", "localhost:80"),
            ("[::ffff:127.0.0.1]:80", "localhost:80"),
            ("app.localhost:80", "localhost:80"),
            ("[fd00::1]", "[fd00::1]"),
            ("Development", "development"),
        ] {
            assert_eq!(given.parse::<Host>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn what_is_no_host_is_refused_by_name() {
        for given in [
            "",
            "https://a.example",
            "a.example/x",
            "a b",
            "a*.example",
            "*.",
            "a:0",
            "a:x",
            "localhost",
            "a..b",
        ] {
            assert!(
                matches!(given.parse::<Host>(), Err(Error::Host { host, .. }) if host == given),
                "{given}"
            );
        }
    }

    #[test]
    fn the_group_is_well_spelled_and_brings_the_users_indexes() {
        assert!(development().all(|entry| entry.to_string().parse() == Ok(entry)));
        let mut hosts =
            Hosts { standing: list("development"), indexes: list("localhost:3141"), ..Hosts::default() };
        assert_eq!(reach(&hosts, "pypi.org:443"), Some(Reach::Public));
        assert_eq!(reach(&hosts, "pypi.org.example.com:443"), None);
        assert_eq!(
            (reach(&hosts, "127.0.0.1:3141"), hosts.local_ports()),
            (Some(Reach::Machine), vec![3141])
        );
        hosts.standing.clear();
        assert_eq!((reach(&hosts, "127.0.0.1:3141"), hosts.local_ports()), (None, vec![]));
    }

    #[test]
    fn only_the_settings_let_a_public_name_lead_to_a_private_network() {
        let hosts =
            Hosts { standing: list("git.corp.example"), granted: list("* 10.0.0.7"), ..Hosts::default() };
        assert_eq!(reach(&hosts, "git.corp.example:443"), Some(Reach::Network));
        assert_eq!(reach(&hosts, "other.example:443"), Some(Reach::Public));
        assert_eq!(reach(&hosts, "10.0.0.7:5432"), Some(Reach::Machine));
        assert_eq!(["10.0.0.8:80", "169.254.169.254:80", "nas:80"].map(|it| reach(&hosts, it)), [None; 3]);
    }

    fn any_entry() -> impl Strategy<Value = Host> {
        r"(\*|(\*\.)?([ab]\.){0,2}(com|lan)|10\.0\.0\.[12]|8\.8\.8\.8)(:[123])?|localhost:[123]"
            .prop_map(|text| text.parse().unwrap())
    }

    fn any_target() -> impl Strategy<Value = Host> {
        r"(([ab]\.){0,3}(com|lan)|10\.0\.0\.[12]|8\.8\.8\.8|localhost|127\.0\.0\.1):[123]"
            .prop_map(|text| text.parse().unwrap())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn an_entry_reads_back_as_itself(entry in any_entry()) {
            prop_assert_eq!(entry.to_string().parse(), Ok(entry));
        }

        #[test]
        fn a_closed_port_is_never_reached(entries in vec(any_entry(), 0..6)) {
            let hosts = Hosts { standing: entries.clone(), granted: entries, closed_ports: vec![2], ..Hosts::default() };
            prop_assert_eq!(reach(&hosts, "localhost:2"), None);
            prop_assert!(!hosts.local_ports().contains(&2));
        }

        #[test]
        fn under_a_lowered_ceiling_no_grant_reaches_further_into_the_network(
            standing in vec(any_entry(), 0..3), asked in vec(any_entry(), 0..6), target in any_target(),
        ) {
            let mut hosts = Hosts { standing, ..Hosts::default() };
            let before = hosts.reach(&target);
            hosts.granted = asked.into_iter().filter(|entry| hosts.check_grant(entry).is_ok()).collect();
            prop_assert!(hosts.reach(&target) <= before.max(Some(Reach::Public)));
        }

        #[test]
        fn what_a_refusal_suggests_allows_its_destination(target in any_target()) {
            let hosts = Hosts { granted: vec![target.as_entry()], ..Hosts::default() };
            prop_assert!(hosts.reach(&target).is_some());
        }
    }
}

//! Who may use the TCP port.

use std::net::IpAddr;

use bridge_api::{ErrorCode, Failure};
use http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::refusal::Refusal;

/// What a request on the TCP port must show. Loopback hosts and origins are always allowed.
pub struct Access {
    /// The bearer token.
    pub token: String,
    /// Further values of the `Host` header.
    pub hosts: Vec<AllowedHost>,
    /// Further values of the `Origin` header.
    pub origins: Vec<AllowedOrigin>,
}

impl Access {
    pub(crate) fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let foreign = |code, what, value: &str, setting| {
            let fix = format!("if it is yours, add it to {setting} in the bridge's settings");
            let failure = Failure::new(code, what, value, "it is not loopback", fix);
            Err(Refusal { status: StatusCode::FORBIDDEN, failure })
        };
        let host = headers.get(header::HOST).map_or("", as_text);
        if !self.allows_host(host) {
            return foreign(ErrorCode::HostNotAllowed, "Host not allowed", host, "allowedHosts");
        }
        let mut origins = headers.get_all(header::ORIGIN).iter().map(as_text);
        if let Some(origin) = origins.find(|origin| !self.allows_origin(origin)) {
            return foreign(ErrorCode::OriginNotAllowed, "Origin not allowed", origin, "allowedOrigins");
        }
        let why = match headers.get(header::AUTHORIZATION).map(as_text) {
            Some(credentials) if self.accepts(credentials) => return Ok(()),
            Some(_) => "it does not hold this bridge's token",
            None => "it is missing",
        };
        let fix = "send `Bearer` and the authToken setting, or else the file `token` in the state folder";
        let failure =
            Failure::new(ErrorCode::Unauthorized, "not authorized", "the Authorization header", why, fix);
        Err(Refusal { status: StatusCode::UNAUTHORIZED, failure })
    }

    fn accepts(&self, credentials: &str) -> bool {
        credentials.trim().split_once(' ').is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && token.trim().as_bytes().ct_eq(self.token.as_bytes()).into()
        })
    }

    fn allows_host(&self, host: &str) -> bool {
        Site::parse(host)
            .is_some_and(|site| site.is_loopback() || self.hosts.iter().any(|host| host.site.covers(&site)))
    }

    fn allows_origin(&self, origin: &str) -> bool {
        Site::parse_origin(origin).is_some_and(|(scheme, site)| {
            site.is_loopback()
                || self.origins.iter().any(|own| own.scheme == scheme && own.site.covers(&site))
        })
    }
}

fn as_text(value: &HeaderValue) -> &str {
    value.to_str().unwrap_or_default()
}

/// A host in lower case, and a port. No port stands for any.
#[derive(Clone, Debug, Hash)]
struct Site {
    host: String,
    port: Option<u16>,
}

impl Site {
    fn parse(text: &str) -> Option<Self> {
        let authority: Authority = text.strip_suffix(":*").unwrap_or(text).parse().ok()?;
        let (host, port) = (authority.host(), authority.port_u16());
        // `Authority` also takes user names, wildcards and ports that are no numbers.
        let plain = !text.contains('@') && !host.contains('*') && (port.is_some() || authority == host);
        plain.then(|| Self { host: host.to_lowercase(), port })
    }

    fn parse_origin(text: &str) -> Option<(String, Self)> {
        let (scheme, rest) = text.trim_end_matches('/').split_once("://")?;
        let (scheme, mut site) = (scheme.to_lowercase(), Self::parse(rest)?);
        if !rest.ends_with(":*") {
            site.port.get_or_insert(if scheme == "https" { 443 } else { 80 });
        }
        Some((scheme, site))
    }

    fn is_loopback(&self) -> bool {
        let address = self.host.trim_matches(['[', ']']).parse::<IpAddr>();
        self.host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    }

    fn covers(&self, other: &Self) -> bool {
        self.host == other.host && (self.port.is_none() || self.port == other.port)
    }
}

/// An entry of `allowedHosts`: `name` for any port, or `name:port`.
#[derive(Clone, Debug, Hash, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct AllowedHost {
    text: String,
    site: Site,
}

impl TryFrom<String> for AllowedHost {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match Site::parse(&text) {
            Some(site) => Ok(Self { text, site }),
            None => Err(format!("`{text}` is not a host such as bridge.example or bridge.example:8090")),
        }
    }
}

impl From<AllowedHost> for String {
    fn from(host: AllowedHost) -> Self {
        host.text
    }
}

/// An entry of `allowedOrigins`: `scheme://name`, with `:port` or, for any port, `:*`.
#[derive(Clone, Debug, Hash, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct AllowedOrigin {
    text: String,
    scheme: String,
    site: Site,
}

impl TryFrom<String> for AllowedOrigin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match Site::parse_origin(&text) {
            Some((scheme, site)) => Ok(Self { text, scheme, site }),
            None => {
                Err(format!("`{text}` is not an origin such as https://app.example or http://app.example:*"))
            }
        }
    }
}

impl From<AllowedOrigin> for String {
    fn from(origin: AllowedOrigin) -> Self {
        origin.text
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{from_value, json};

    use super::*;

    fn access() -> Access {
        Access {
            token: "secret".into(),
            hosts: from_value(json!(["Bridge.test", "one.test:81"])).unwrap(),
            origins: from_value(json!(["https://app.test/", "http://any.test:*"])).unwrap(),
        }
    }

    #[test]
    fn hosts_are_loopback_or_listed() {
        for host in ["localhost", "LOCALHOST:1", "127.0.0.1:8090", "[::1]:80", "bridge.test:9", "one.test:81"]
        {
            assert!(access().allows_host(host), "{host}");
        }
        for host in ["", "other.test", "one.test:82", "one.test", "127.0.0.1.other.test", "x@localhost"] {
            assert!(!access().allows_host(host), "{host}");
        }
    }

    #[test]
    fn origins_are_loopback_or_listed() {
        for origin in
            ["http://localhost:3000", "https://app.test", "https://app.test:443", "http://any.test:7"]
        {
            assert!(access().allows_origin(origin), "{origin}");
        }
        for origin in ["", "null", "http://app.test", "https://app.test:444", "http://bridge.test"] {
            assert!(!access().allows_origin(origin), "{origin}");
        }
    }

    #[test]
    fn an_entry_that_could_never_match_is_refused() {
        for host in ["", "*", "*.test", "http://bridge.test", "bridge.test:port"] {
            assert!(AllowedHost::try_from(host.to_owned()).is_err(), "{host}");
        }
        for origin in ["*", "app.test", "https://app.test/page"] {
            assert!(AllowedOrigin::try_from(origin.to_owned()).is_err(), "{origin}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn only_the_whole_token_is_accepted(scheme in "Bearer|bearer|Basic", token in "s?ecre(t|T|ts)?") {
            let accepted = access().accepts(&format!("{scheme} {token}"));
            prop_assert_eq!(accepted, scheme != "Basic" && token == "secret");
        }
    }
}

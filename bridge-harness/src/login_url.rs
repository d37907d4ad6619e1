//! The link that `dsh web` prints. Its token is a secret, so it displays as its origin.

use std::{fmt, net::SocketAddr};

use bridge_core::harness::Unavailable;
use url::Url;

#[derive(Clone)]
pub(crate) struct LoginUrl(Url);

impl LoginUrl {
    /// Takes the link alone, or the whole line that holds it.
    pub fn parse(text: &str) -> Result<Self, Unavailable> {
        let url = text.split_whitespace().find_map(|word| Url::parse(word).ok().filter(Url::has_host));
        url.filter(|url| url.scheme() == "http").map(Self).ok_or(Unavailable::BadLink)
    }

    /// The link in Harness's output, once its line is complete.
    pub fn printed_in(log: &str) -> Option<Self> {
        log.split_inclusive('\n')
            .filter(|line| line.starts_with("dsh web:") && line.contains("token=") && line.ends_with('\n'))
            .find_map(|line| Self::parse(line).ok())
    }

    /// Its address, if that needs no lookup, as in every link that `dsh web` prints by default.
    pub fn address(&self) -> Option<SocketAddr> {
        format!("{}:{}", self.0.host_str()?, self.0.port_or_known_default()?).parse().ok()
    }

    pub fn port(&self) -> Option<u16> {
        self.0.port_or_known_default()
    }

    /// All that its host resolves to. Blocks.
    pub fn resolve(&self) -> Vec<SocketAddr> {
        self.0.socket_addrs(|| None).unwrap_or_default()
    }

    /// The whole link, with its token.
    pub fn reveal(&self) -> &str {
        self.0.as_str()
    }
}

impl fmt::Display for LoginUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = "dsh web: http://127.0.0.1:4098/?token=s3cret";

    #[test]
    fn a_pasted_line_is_a_link_that_hides_its_token() {
        let link = LoginUrl::parse(&format!(" {LINE}\r\n")).unwrap();
        assert_eq!(link.reveal(), "http://127.0.0.1:4098/?token=s3cret");
        assert_eq!(link.to_string(), "http://127.0.0.1:4098");
    }

    #[test]
    fn a_bad_link_is_not_quoted() {
        for text in ["", "127.0.0.1:4098/?token=s3cret", "ftp://host/?token=s3cret"] {
            assert!(!LoginUrl::parse(text).err().unwrap().to_string().contains("s3cret"));
        }
    }

    #[test]
    fn a_half_written_line_is_not_a_link_yet() {
        assert!(LoginUrl::printed_in(LINE).is_none());
        assert!(LoginUrl::printed_in(&format!("see http://example.org/\n{LINE}\n")).is_some());
    }
}

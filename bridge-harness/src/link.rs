//! The link that `dsh web` prints. Its token is a secret, so it displays as its origin.

use std::{fmt, net::SocketAddr};

use bridge_core::{ErrorCode, Failure};
use reqwest::Url;

#[derive(Clone)]
pub(crate) struct Link(Url);

impl Link {
    /// Takes the link alone, or the whole line that holds it.
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let url = text.split_whitespace().find_map(|word| Url::parse(word).ok().filter(Url::has_host));
        url.filter(|url| url.scheme() == "http").map(Self).ok_or_else(|| {
            Failure::new(
                ErrorCode::HarnessBadLink,
                "not a link to Harness",
                "harness.url",
                "it must look like http://127.0.0.1:3080/?token=…",
                "paste the link that `dsh web` prints",
            )
        })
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

    pub fn reveal(&self) -> &str {
        self.0.as_str()
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

/// The end of a program's output as one line, without stack frames and tokens.
pub(crate) fn last_words(output: &str) -> String {
    const MAX_CHARS: usize = 1000;
    let words =
        output.lines().filter(|line| !line.starts_with("    at ")).flat_map(str::split_whitespace).map(
            |word| word.split_once("token=").map_or(word.into(), |(start, _)| format!("{start}token=***")),
        );
    let text = words.collect::<Vec<_>>().join(" ");
    match text.char_indices().nth_back(MAX_CHARS) {
        Some((at, _)) => format!("…{}", &text[at..]),
        None if text.is_empty() => "it printed nothing".into(),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = "dsh web: http://127.0.0.1:4098/?token=s3cret";

    #[test]
    fn a_pasted_line_is_a_link_that_hides_its_token() {
        let link = Link::parse(&format!(" {LINE}\r\n")).unwrap();
        assert_eq!(link.reveal(), "http://127.0.0.1:4098/?token=s3cret");
        assert_eq!(link.to_string(), "http://127.0.0.1:4098");
    }

    #[test]
    fn a_bad_link_is_not_quoted() {
        for text in ["", "127.0.0.1:4098/?token=s3cret", "ftp://host/?token=s3cret"] {
            assert!(!Link::parse(text).err().unwrap().error.contains("s3cret"));
        }
    }

    #[test]
    fn a_half_written_line_is_not_a_link_yet() {
        assert!(Link::printed_in(LINE).is_none());
        assert!(Link::printed_in(&format!("see http://example.org/\n{LINE}\n")).is_some());
    }

    #[test]
    fn last_words_keep_the_cause_and_lose_the_token() {
        let words = last_words(&format!("{}\n{LINE}\nError: no\n    at f (x.js)\n", "汉".repeat(5000)));
        assert!(words.ends_with("汉 dsh web: http://127.0.0.1:4098/?token=*** Error: no"), "{words}");
        assert!(words.chars().count() < 1100);
    }
}

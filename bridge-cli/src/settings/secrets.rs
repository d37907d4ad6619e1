//! Settings that are, or hold, a secret. Neither their serialized form nor their errors show it.

use serde::{Deserialize, Serialize, Serializer};
use url::{Position, Url};

pub const HIDDEN: &str = "***";

/// `authToken`. If it is left out or empty, the token in the state folder is used.
#[derive(Clone, Default, Hash, Deserialize)]
#[serde(try_from = "Option<String>")]
pub struct AuthToken(pub Option<String>);

impl TryFrom<Option<String>> for AuthToken {
    type Error = &'static str;

    fn try_from(token: Option<String>) -> Result<Self, Self::Error> {
        match token.as_deref().unwrap_or_default().trim() {
            "" => Ok(Self(None)),
            token if token.starts_with("${") => Err("authToken names a variable, and those are not expanded"),
            token if !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err("authToken can hold only ASCII letters, digits and punctuation")
            }
            token => Ok(Self(Some(token.into()))),
        }
    }
}

impl Serialize for AuthToken {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(HIDDEN)
    }
}

/// A URL whose query may hold a token: the link that `dsh web` prints, or a webhook.
#[derive(Clone, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretUrl(pub Url);

impl TryFrom<String> for SecretUrl {
    type Error = &'static str;

    fn try_from(link: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&link).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or("it must be a whole URL, from http:// or https:// on")
    }
}

impl Serialize for SecretUrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(url) = self;
        let query = if url.query().is_some() { format!("?token={HIDDEN}") } else { String::new() };
        let place = &url[Position::BeforeHost..Position::AfterPath];
        serializer.collect_str(&format_args!("{}://{place}{query}", url.scheme()))
    }
}

/// A webhook's `secret`.
#[derive(Clone, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Secret(pub String);

impl TryFrom<String> for Secret {
    type Error = &'static str;

    fn try_from(secret: String) -> Result<Self, Self::Error> {
        match secret.trim() {
            "" => Err("a webhook's secret is empty"),
            text if text.starts_with("${") => {
                Err("a webhook's secret names a variable, and those are not expanded")
            }
            _ => Ok(Self(secret)),
        }
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(HIDDEN)
    }
}

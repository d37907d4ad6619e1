//! Finds the credentials in settings that are otherwise wanted.

use url::Url;

use super::tools::{is_listed, setting_name};

/// Whether a key or variable is named like a credential, or like the user's own proxy.
pub fn is_secret_name(name: &str) -> bool {
    let words = "*token tokens *password passwd pass passphrase pwd *secret secrets credential* auth
        authorization bearer key apikey otp proxy";
    setting_name(name).split(|letter: char| !letter.is_alphanumeric()).any(|word| is_listed(words, word))
}

/// Whether a command line or a list of flags holds the like of `TOKEN=x`, `--password x` or `Bearer x`.
pub fn mentions_secret(text: &str) -> bool {
    text.split_ascii_whitespace().filter(|word| !word.contains("://")).any(|word| {
        let name = word.rsplit_once(['=', ':']).map(|(name, _)| name);
        word == "Bearer" || name.or_else(|| word.strip_prefix("--")).is_some_and(is_secret_name)
    })
}

/// Takes the user, password, query and fragment out of each URL in a text. Gives `None` for a malformed
/// URL, in which nobody can tell where the password ends.
pub fn clean_urls(text: &str) -> Option<String> {
    text.split_inclusive(char::is_whitespace).map(clean_word).collect()
}

/// One word may hold several URLs, as `GOPROXY` does.
fn clean_word(word: &str) -> Option<String> {
    let url = word.trim_end();
    let mut parts = url.split("://");
    let mut clean = parts.next()?.to_owned();
    for part in parts {
        let authority = part.split('/').next()?;
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let address = host.split([',', '|', '"', '\'']).next()?;
        if user.contains(['?', '#'])
            || !address.is_empty() && Url::parse(&format!("http://{address}")).is_err()
        {
            return None;
        }
        // The name in `ssh://git@host` is no secret, and git's rewrites to HTTPS must still match it.
        let rest = if user == "git" { part } else { &part[authority.len() - host.len()..] };
        clean.extend(["://", rest.split(['?', '#']).next()?]);
        if rest.contains(['?', '#']) {
            break;
        }
    }
    Some(clean + &word[url.len()..])
}

//! Harness's version: finding it out, and judging it.

use std::sync::OnceLock;

use bridge_core::{
    HarnessError,
    harness::{Instance, Result, Unavailable},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use crate::{api::Api, wire};

/// The oldest release of Harness that is run, and the one that this crate is tested against. Its release
/// candidates count. Later releases are tried.
pub const MINIMUM_VERSION: &str = "0.2.1";

/// Whether a version, as Harness spells it, is of the release that this crate is tested against.
pub fn is_tested(version: &str) -> bool {
    release(version) == MINIMUM_VERSION
}

pub(crate) fn is_too_old(version: &str) -> bool {
    let numbers =
        |version| Vec::from_iter(release(version).split('.').map_while(|it| it.parse::<u32>().ok()));
    numbers(version) < numbers(MINIMUM_VERSION)
}

/// 0.2.1-rc.2 is a 0.2.1, and 0.2.10 is not.
fn release(version: &str) -> &str {
    version.split(['-', '+']).next().unwrap_or(version)
}

pub(crate) fn too_old(instance: Instance, version: String) -> Unavailable {
    Unavailable::TooOld { instance, version, needed: MINIMUM_VERSION }
}

/// The version of a connected Harness.
pub(crate) struct Version {
    /// What its API says.
    reported: Option<String>,
    /// What `dsh --version` printed, which is more exact.
    printed: OnceLock<String>,
}

impl Version {
    pub async fn detect(api: &Api) -> Result<Self> {
        #[derive(Deserialize)]
        struct Bundle {
            name: String,
            version: Option<String>,
        }
        let reported = match api.call::<Vec<Bundle>>("pluginManager/listBundles", &json!({})).await {
            Ok(bundles) => {
                let base = bundles.into_iter().find(|bundle| bundle.name == "@deepseek-ai/dsh-base");
                base.and_then(|bundle| bundle.version)
            }
            // The user may have switched the plugin manager off, but only 0.1.x lacks this call too.
            Err(HarnessError::Refused { .. }) => {
                let reply = api.call::<IgnoredAny>("permissionPresets/catalog", &json!({})).await;
                reply.is_err_and(|error| wire::has_code(&error, wire::UNKNOWN_METHOD)).then(|| "0.1.x".into())
            }
            Err(error) => return Err(error),
        };
        Ok(Self { reported, printed: OnceLock::new() })
    }

    pub fn set_printed(&self, printed: Option<&str>) {
        if let Some(name) = printed {
            self.printed.get_or_init(|| name.into());
        }
    }

    pub fn name(&self) -> Option<String> {
        self.printed.get().or(self.reported.as_ref()).cloned()
    }

    /// Names an untested version in an error that it may be the cause of.
    pub fn explain(&self, mut error: HarnessError) -> HarnessError {
        if let Some(name) = self.name().filter(|name| !is_tested(name))
            && let HarnessError::Refused { message, .. }
            | HarnessError::InvalidTitle(message)
            | HarnessError::Disconnected(message) = &mut error
        {
            // In front, since long messages are cut.
            *message =
                format!("[Harness {name}: this version is untested, so try {MINIMUM_VERSION}] {message}");
        }
        error
    }
}

/// Harness prints its version on a line of its own. A number among other words is another program's.
pub(crate) fn printed_in(output: &str) -> Option<String> {
    let mut lines = output.lines().map(|line| line.trim().trim_start_matches("dsh ").trim_start_matches('v'));
    let is_version = |line: &&str| {
        line.contains('.') && release(line).split('.').all(|number| number.parse::<u32>().is_ok())
    };
    lines.rfind(is_version).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_a_line_of_its_own_and_is_judged_by_its_release() {
        assert_eq!(printed_in("using node 22.1\ndsh v0.1.2-rc.1\r\n").as_deref(), Some("0.1.2-rc.1"));
        assert_eq!(printed_in("Some other shell, version 0.25.10 \n"), None);
        assert_eq!(["0.2.1-rc.2", "0.2.1", "0.2.10"].map(is_tested), [true, true, false]);
        assert_eq!(["0.1.x", "0.1.15", "0.2.0"].map(is_too_old), [true; 3]);
        assert_eq!(["0.2.1-rc.1", "0.2.10", "0.10.0", "1.0"].map(is_too_old), [false; 4]);
    }
}

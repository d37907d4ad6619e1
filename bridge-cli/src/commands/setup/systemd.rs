//! `setup systemd`.

use std::path::PathBuf;

use bridge_api::Failure;

use super::{
    edit::Edit,
    own_command::{own_command, place_variables},
};
use crate::settings::Config;

const UNIT: &str = "hermes-dsh-bridge.service";
pub const ENABLE: &str = "run `hermes-dsh-bridge stop; systemctl --user daemon-reload; systemctl --user enable --now \
    hermes-dsh-bridge`. To have it run before you log in, also run `loginctl enable-linger`.";

fn folder(config: &Config) -> PathBuf {
    config.places.settings_dir.with_file_name("systemd/user")
}

pub fn is_enabled(config: &Config) -> bool {
    folder(config).join("default.target.wants").join(UNIT).exists()
}

pub fn unit(config: &Config) -> Result<Edit, Failure> {
    // Only a command's arguments have their variables expanded.
    let words = own_command(config, "serve")?
        .into_iter()
        .enumerate()
        .map(|(at, word)| quoted(&if at == 0 { word } else { word.replace('$', "$$") }));
    let command = words.collect::<Vec<_>>().join(" ");
    // The agent's tools are on this shell's PATH, not on systemd's.
    let variables = place_variables().chain(std::env::var("PATH").ok().map(|path| ("PATH", path)));
    let environment: String = variables
        .map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}"))))
        .collect();
    let text = format!(
        "[Unit]\nDescription=Bridge from Hermes to DeepSeek Harness\n\n\
         [Service]\nExecStart={command}\n{environment}Restart=on-failure\nRestartSec=1\n\
         # The server ends Harness itself. If the server crashes, Harness goes on and is adopted.\n\
         KillMode=process\n\n[Install]\nWantedBy=default.target\n"
    );
    Edit::of_whole_file(folder(config).join(UNIT), text)
}

fn quoted(word: &str) -> String {
    let escaped = word.chars().map(|c| match c {
        '%' => "%%".to_owned(),
        '"' | '\\' => format!("\\{c}"),
        c if c.is_ascii_control() => format!("\\x{:02x}", c as u8),
        c => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_word_cannot_end_its_line_or_name_a_specifier() {
        assert_eq!(super::quoted("a \"%h\\\nExecStop=x"), r#""a \"%%h\\\x0aExecStop=x""#);
    }
}

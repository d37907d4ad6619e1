//! Turns a command's arguments into what the server takes.

use std::path::PathBuf;

use bridge_api::{ErrorCode, Failure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::de::DeserializeOwned;

use crate::failure;

/// Parses one of `names` as the variant of `T` that has that name in JSON.
pub fn one_of<T>(names: impl Into<PossibleValuesParser>) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    names.into().try_map(|name| serde_json::from_value(name.into()))
}

/// Makes a path absolute, since the server would read it from its default folder. The server expands `~`.
pub fn folder(mut path: PathBuf) -> Result<PathBuf, Failure> {
    if !path.starts_with("~") {
        path = std::path::absolute(&path).map_err(failure::file("cannot find the folder", &path))?;
    }
    if path.to_str().is_none() {
        let why = "its name is not UTF-8";
        return Err(Failure::new(
            ErrorCode::InvalidArgument,
            "invalid folder",
            path.display(),
            why,
            "rename it",
        ));
    }
    Ok(path)
}

/// The argument itself, or standard input for `-`, since an argument can hold only 128 KiB.
pub fn text_or_stdin(argument: String) -> Result<String, Failure> {
    if argument != "-" {
        return Ok(argument);
    }
    let input = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(std::io::stdin());
    std::io::read_to_string(input).map_err(|error| {
        Failure::new(ErrorCode::InvalidInput, "cannot read", "standard input", error, "send UTF-8 text")
    })
}

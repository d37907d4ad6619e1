//! What a Harness home holds of the user's settings and API keys.

use std::{collections::BTreeMap, fs, io, path::Path};

use serde_json::Value;

use crate::env_file;

/// A YAML file of Harness's; null if it does not exist. The error quotes nothing, since it may hold a key.
pub fn read_yaml(path: &Path) -> Result<Value, String> {
    match fs::read_to_string(path) {
        Ok(text) => {
            serde_saphyr::from_str(&text).map_err(|_| format!("{} is not plain YAML", path.display()))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Value::Null),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

/// The variables in the home's `.env` and, over those, the keys that were entered in the Web UI.
pub fn keys(home: &Path) -> BTreeMap<String, String> {
    let credentials = read_yaml(&home.join(".credentials.yaml")).unwrap_or_default();
    let entered = credentials["refs"].as_object().into_iter().flatten();
    let entered = entered.filter_map(|(name, key)| Some((name.clone(), key.as_str()?.to_owned())));
    env_file::read(&home.join(".env")).into_iter().chain(entered).filter(|(_, key)| !key.is_empty()).collect()
}

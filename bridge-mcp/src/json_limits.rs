//! Bounds what JSON will cost before it is parsed: a parsed value can take a hundred times its text.

use bridge_api::{ErrorCode, Failure};

const MAX_VALUES: usize = 20_000;
const MAX_DEPTH: usize = 64;

/// Refuses JSON with too many values or levels. Whether it is JSON at all is for the parser to say.
pub(crate) fn check(json: &[u8]) -> Result<(), Failure> {
    let (mut values, mut depth, mut bytes) = (0, 0_usize, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'[' | b'{' => (values, depth) = (values + 1, depth + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if values > MAX_VALUES || depth > MAX_DEPTH {
            let (limit, unit) =
                if depth > MAX_DEPTH { (MAX_DEPTH, "levels of nesting") } else { (MAX_VALUES, "values") };
            let why = format_args!("the limit is {limit} {unit}");
            return Err(Failure::new(ErrorCode::TooLarge, "request too large", "its JSON", why, "send less"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_structure_counts() {
        let fits = |value: serde_json::Value| check(value.to_string().as_bytes()).is_ok();
        assert!(fits(json!(["\\", "\"[{,".repeat(MAX_VALUES)])));
        assert!(fits(json!(vec!["\\"; MAX_VALUES])) && !fits(json!(vec!["\\"; MAX_VALUES + 1])));
        assert!(check(&[b'['; MAX_DEPTH]).is_ok() && check(&[b'['; MAX_DEPTH + 1]).is_err());
    }
}

//! Checks a call's arguments against the tool's schema, and mends what models commonly get wrong.
//!
//! The check is on the schema because serde cannot name the faulty field of a flattened struct.

use std::fmt::Display;

use bridge_api::{ErrorCode, Failure};
use bridge_core::text;
use serde_json::{Map, Number, Value};

use crate::json_limits;

type Object = Map<String, Value>;

/// The name among `known` that is most like `name`.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = text::prefix(name, 100).to_lowercase();
    let likeness = |known: &str| strsim::jaro_winkler(&name, &known.to_lowercase());
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

fn property<'a>(schema: &'a Object, name: &str) -> Option<&'a Object> {
    schema.get("properties")?.get(name)?.as_object()
}

/// Takes out the arguments that `schema` does not know, and returns their names.
pub(crate) fn remove_unknown(arguments: &mut Object, schema: &Object) -> Vec<String> {
    let mut unknown = Vec::new();
    arguments.retain(|name, value| {
        let known = property(schema, name).is_some();
        if !known && !value.is_null() {
            unknown.push(name.clone());
        }
        known
    });
    unknown
}

/// Drops what stands for "not given" and gives each value its schema's type. In messages, each name follows `prefix`.
pub(crate) fn conform(arguments: &mut Object, schema: &Object, prefix: &str) -> Result<(), Failure> {
    // Models often fill an argument that they mean to leave out with "".
    let is_required = |name: &str| list(schema, "required").iter().any(|required| required == name);
    let is_blank = |value: &Value| value.as_str().is_some_and(|text| text.trim().is_empty());
    arguments.retain(|name, value| !value.is_null() && (is_required(name) || !is_blank(value)));
    for (name, value) in arguments.iter_mut() {
        let field = property(schema, name).ok_or_else(|| unknown(name, schema, prefix))?;
        conform_value(value, field, &format_args!("{prefix}{name}"))?;
    }
    let mut required = list(schema, "required").iter().filter_map(Value::as_str);
    match required.find(|name| !arguments.contains_key(*name)) {
        Some(name) => Err(Failure::new(
            ErrorCode::MissingArgument,
            "missing argument",
            format_args!("{prefix}{name}"),
            "it is required",
            "call again with it",
        )),
        None => Ok(()),
    }
}

fn list<'a>(schema: &'a Object, keyword: &str) -> &'a [Value] {
    schema.get(keyword).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn conform_value(value: &mut Value, schema: &Object, name: &dyn Display) -> Result<(), Failure> {
    let kind = schema.get("type").and_then(Value::as_str).unwrap_or_default();
    if let ("array", Value::String(text)) = (kind, &*value)
        && text.trim_start().starts_with('[')
    {
        json_limits::check(text.as_bytes())?;
    }
    if !coerce(value, kind) {
        return Err(invalid(name, value, format_args!("a value of type {kind}")));
    }
    let choices = list(schema, "enum");
    if !choices.is_empty() && !choices.contains(value) {
        return Err(invalid(name, value, format_args!("one of {}", Value::from(choices))));
    }
    if let Some(minimum) = schema.get("minimum").and_then(Value::as_f64)
        && value.as_f64().is_some_and(|number| number < minimum)
    {
        return Err(invalid(name, value, format_args!("at least {minimum}")));
    }
    match (value, schema.get("items").and_then(Value::as_object)) {
        (Value::Object(fields), _) => conform(fields, schema, &format!("{name}.")),
        (Value::Array(items), Some(schema)) => (items.iter_mut().enumerate())
            .try_for_each(|(index, item)| conform_value(item, schema, &format!("{name}[{index}]"))),
        _ => Ok(()),
    }
}

/// Gives `value` the JSON type `kind` if that loses nothing, and tells whether it has it now.
fn coerce(value: &mut Value, kind: &str) -> bool {
    let coerced = match (kind, &*value) {
        ("string", Value::String(_))
        | ("boolean", Value::Bool(_))
        | ("number", Value::Number(_))
        | ("array", Value::Array(_))
        | ("object", Value::Object(_)) => return true,
        ("string", Value::Number(_) | Value::Bool(_)) => Some(value.to_string().into()),
        ("boolean", Value::String(text)) => text.trim().to_lowercase().parse().ok().map(Value::Bool),
        ("number", Value::String(text)) => text.trim().parse().ok().map(Value::Number),
        ("integer", Value::String(text)) => text.trim().parse().ok().as_ref().and_then(as_integer),
        ("integer", Value::Number(number)) => as_integer(number),
        ("array", Value::String(text)) => {
            Some(Value::Array(serde_json::from_str(text).unwrap_or_else(|_| vec![value.clone()])))
        }
        _ => None,
    };
    let Some(coerced) = coerced else { return false };
    *value = coerced;
    true
}

fn as_integer(number: &Number) -> Option<Value> {
    if !number.is_f64() {
        return Some(number.clone().into());
    }
    number.as_f64().filter(|float| float.fract() == 0.0).map(|float| (float as i64).into())
}

fn invalid(name: &dyn Display, value: &Value, wanted: impl Display) -> Failure {
    let why = format!("got {}", text::cut(&value.to_string(), 200));
    Failure::new(ErrorCode::InvalidArgument, "invalid argument", name, why, format_args!("pass {wanted}"))
}

fn unknown(name: &str, schema: &Object, prefix: &str) -> Failure {
    let known = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Object::keys);
    let fix = match nearest(name, known.map(String::as_str)) {
        Some(nearest) => format!("the nearest is {nearest}"),
        None => "leave it out".into(),
    };
    let name = format_args!("{prefix}{name}");
    Failure::new(ErrorCode::UnknownArgument, "unknown argument", name, "nothing was done", fix)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(schemars::JsonSchema)]
    #[expect(dead_code, reason = "only its schema is used")]
    struct Sample {
        query: String,
        limit: Option<u32>,
        regex: Option<bool>,
        ids: Option<Vec<String>>,
        mode: Option<bridge_core::SandboxMode>,
        answers: Option<Vec<bridge_core::harness::Reply>>,
    }

    fn check(mut arguments: Value) -> Result<Value, String> {
        let result = conform(arguments.as_object_mut().unwrap(), &crate::schema::of::<Sample>(), "");
        result.map(|()| arguments).map_err(|failure| failure.error)
    }

    #[test]
    fn values_take_the_schemas_type_and_null_is_absent() {
        assert_eq!(
            check(json!({"query": 404, "limit": "20", "regex": "True", "ids": "a", "mode": null, "x": null})),
            Ok(json!({"query": "404", "limit": 20, "regex": true, "ids": ["a"]}))
        );
        assert_eq!(
            check(json!({"query": "20", "limit": 20.0, "ids": r#"["a","b"]"#})),
            Ok(json!({"query": "20", "limit": 20, "ids": ["a", "b"]}))
        );
    }

    #[test]
    fn a_blank_is_absent_unless_it_is_required() {
        assert_eq!(
            check(json!({"query": " ", "limit": "", "ids": " ", "mode": ""})),
            Ok(json!({"query": " "}))
        );
    }

    #[test]
    fn an_error_names_the_field_and_what_it_takes() {
        for (arguments, expected) in [
            (json!({"limit": "abc"}), r#"limit (got "abc"; pass a value of type integer)"#),
            (json!({"limit": 1.5}), "limit (got 1.5; pass a value of type integer)"),
            (json!({"limit": -1}), "limit (got -1; pass at least 0)"),
            (json!({"mode": "all"}), r#"mode (got "all"; pass one of ["read-only","#),
            (json!({"query": null}), "missing argument: query"),
            (json!({"Limits": 1}), "unknown argument: Limits (nothing was done; the nearest is limit)"),
            (json!({"answers": [{"custom": "x"}]}), "missing argument: answers[0].id"),
        ] {
            let error = check(arguments).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}

//! Input schemas in the plain subset that every client accepts unchanged.

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Map, Value, json};

/// The schema of a tool's arguments: no references, no unions, and nothing that a model does not need.
pub fn of<A: JsonSchema>() -> Map<String, Value> {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
        settings.transforms = vec![Box::new(RecursiveTransform(simplify))];
    });
    let mut schema = std::mem::take(settings.into_generator().into_root_schema_for::<A>().ensure_object());
    schema.shift_remove("description");
    schema.entry("properties").or_insert(json!({}));
    schema
}

fn simplify(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    // Null means absent, so an `Option` needs no more than to be left out of `required`.
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(only) = types.iter().find(|name| *name != "null").cloned()
    {
        schema.insert("type".into(), only);
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    schema.retain(|keyword, value| match keyword.as_str() {
        "title" | "format" | "additionalProperties" => false,
        "default" => !(value.is_null() || *value == false || *value == json!([])),
        "description" => *value != "",
        _ => true,
    });
}

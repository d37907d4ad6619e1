//! A step as an HTTP response of Anthropic Messages (Harness) or OpenAI Chat Completions (Hermes).

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::CONTENT_TYPE;
use serde_json::{Value, json};
use uuid::Uuid;

use super::script::{Step, Usage};

pub(super) type Response = hyper::Response<Full<Bytes>>;

fn respond(status: u16, content_type: &str, body: String) -> Response {
    hyper::Response::builder().status(status).header(CONTENT_TYPE, content_type).body(body.into()).unwrap()
}

pub(super) fn error(status: u16, message: &str) -> Response {
    let body = json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}});
    respond(status, "application/json", body.to_string())
}

fn call_id() -> String {
    format!("call_{}", Uuid::new_v4().simple())
}

pub(super) fn messages(step: &Step) -> Response {
    let mut blocks = Vec::new();
    let mut stop = if step.cut { "max_tokens" } else { "end_turn" };
    if let Some(text) = &step.think {
        let start = json!({"type": "thinking", "thinking": ""});
        blocks.push((start, json!({"type": "thinking_delta", "thinking": text})));
    }
    if let Some(text) = &step.say {
        blocks.push((json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text})));
    }
    if let Some(call) = &step.tool {
        let start = json!({"type": "tool_use", "id": call_id(), "name": call.name, "input": {}});
        blocks.push((start, json!({"type": "input_json_delta", "partial_json": call.args.to_string()})));
        stop = "tool_use";
    }

    let Usage { input, output, cached } = step.usage;
    let usage = json!({"input_tokens": input, "cache_read_input_tokens": cached, "output_tokens": 0});
    let message = json!({"id": "msg", "role": "assistant", "content": [], "usage": usage});
    let mut body = String::new();
    let mut send = |kind: &str, mut event: Value| {
        event["type"] = kind.into();
        body += &format!("event: {kind}\ndata: {event}\n\n");
    };
    send("message_start", json!({"message": message}));
    for (index, (start, delta)) in blocks.into_iter().enumerate() {
        send("content_block_start", json!({"index": index, "content_block": start}));
        send("content_block_delta", json!({"index": index, "delta": delta}));
        send("content_block_stop", json!({"index": index}));
    }
    send("message_delta", json!({"delta": {"stop_reason": stop}, "usage": {"output_tokens": output}}));
    send("message_stop", json!({}));
    respond(200, "text/event-stream", body)
}

pub(super) fn chat_completion(step: &Step, request: &Value) -> Response {
    let mut message = json!({"role": "assistant", "content": step.say.as_deref().unwrap_or_default()});
    let mut finish = if step.cut { "length" } else { "stop" };
    if let Some(text) = &step.think {
        message["reasoning_content"] = json!(text);
    }
    if let Some(call) = &step.tool {
        let function = json!({"name": call.name, "arguments": call.args.to_string()});
        message["tool_calls"] =
            json!([{"index": 0, "id": call_id(), "type": "function", "function": function}]);
        finish = "tool_calls";
    }

    let Usage { input, output, cached } = step.usage;
    let usage = json!({
        "prompt_tokens": input + cached,
        "prompt_cache_hit_tokens": cached,
        "completion_tokens": output,
        "total_tokens": input + cached + output,
    });
    let chunk = |choice: Value, usage: Value| json!({"id": "chat", "created": 0, "model": request["model"], "choices": [choice], "usage": usage});
    if request["stream"] != true {
        let whole = chunk(json!({"index": 0, "message": message, "finish_reason": finish}), usage);
        return respond(200, "application/json", whole.to_string());
    }
    let content = chunk(json!({"index": 0, "delta": message}), Value::Null);
    let end = chunk(json!({"index": 0, "delta": {}, "finish_reason": finish}), usage);
    respond(200, "text/event-stream", format!("data: {content}\n\ndata: {end}\n\ndata: [DONE]\n\n"))
}

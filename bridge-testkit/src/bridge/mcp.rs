//! A stateless MCP client.

use reqwest::header::ACCEPT;
use serde_json::{Value, json};

use super::Bridge;
use crate::within;

impl Bridge {
    /// Calls a tool and parses its one text block as JSON. Panics on `isError`.
    pub async fn call(&self, tool: &str, args: Value) -> Value {
        let result = self.call_raw(tool, args).await;
        assert!(result["isError"] != true, "{tool} failed: {result}");
        serde_json::from_str(only_text(&result)).unwrap_or_else(|_| panic!("{tool} gave no JSON: {result}"))
    }

    /// Calls a tool and returns its error's text. Panics without `isError`.
    pub async fn call_error(&self, tool: &str, args: Value) -> String {
        let result = self.call_raw(tool, args).await;
        assert!(result["isError"] == true, "{tool} should have failed: {result}");
        only_text(&result).to_owned()
    }

    /// Calls a tool and returns the JSON-RPC result, with `content` and `isError`.
    pub async fn call_raw(&self, tool: &str, args: Value) -> Value {
        self.rpc("tools/call", json!({"name": tool, "arguments": args})).await
    }

    /// Sends any request, such as `tools/list`, and returns its result. Panics on a JSON-RPC error.
    pub async fn rpc(&self, method: &str, params: Value) -> Value {
        self.try_rpc(method, params).await.expect("the bridge answers")
    }

    /// Like [`call`](Self::call), but `None` if the connection fails.
    pub async fn try_call(&self, tool: &str, args: Value) -> Option<Value> {
        let result = self.try_rpc("tools/call", json!({"name": tool, "arguments": args})).await.ok()?;
        Some(serde_json::from_str(only_text(&result)).unwrap())
    }

    async fn try_rpc(&self, method: &str, params: Value) -> reqwest::Result<Value> {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let request = self.http.post(self.url()).bearer_auth(self.token()).json(&body);
        let exchange = async {
            request.header(ACCEPT, "application/json, text/event-stream").send().await?.text().await
        };
        let text = within(method, exchange).await?;
        Ok(result_in(&text).unwrap_or_else(|| panic!("{method} gave no result: {text}")))
    }
}

/// The result in a JSON or SSE body.
fn result_in(body: &str) -> Option<Value> {
    let events = body.lines().filter_map(|line| line.strip_prefix("data:"));
    std::iter::once(body)
        .chain(events)
        .find_map(|message| Some(serde_json::from_str::<Value>(message).ok()?.get_mut("result")?.take()))
}

fn only_text(result: &Value) -> &str {
    match result["content"].as_array().map(Vec::as_slice) {
        Some([block]) => block["text"].as_str().expect("the block is text"),
        _ => panic!("expected one text block: {result}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_is_found_in_json_and_among_events() {
        let reply = r#"{"id":1,"result":{"a":1}}"#;
        let events = format!("data: \n\n: alive\n\ndata: {{\"method\":\"progress\"}}\n\ndata: {reply}\n\n");
        assert_eq!(result_in(reply), Some(json!({"a": 1})));
        assert_eq!(result_in(&events), Some(json!({"a": 1})));
        assert_eq!(result_in(r#"{"id":1,"error":{}}"#), None);
    }
}

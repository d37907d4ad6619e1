//! One invented session, with the rows that Harness 0.2.1 writes and in their order.

use std::io::Write;

use fastrand::Rng;
use serde::Serialize;
use serde_json::{Value, json};

use super::Place;
use super::log::{Log, SURFACE};
use super::text::{Vocabulary, pick, size, tokens};

const FIRST_CREATED_MS: u64 = 1_780_000_000_000;
const PROVIDER: &str = "deepseek-official";
const MODEL: &str = "deepseek-flash";

/// What all sessions of a corpus share.
pub struct Common {
    words: Vocabulary,
    system_prompt: String,
    request_header: String,
}

impl Common {
    pub fn new(rng: &mut Rng) -> Self {
        let words = Vocabulary::new(rng);
        let tool = |number| {
            let description = words.prose(rng, 180, false);
            json!({"name": format!("tool{number}"), "description": description, "parameters": {"type": "object"}})
        };
        let tools: Vec<_> = (0..30).map(tool).collect();
        let header = json!({"config": {"provider": PROVIDER, "model": MODEL}, "tools": tools});
        Self {
            system_prompt: words.prose(rng, 1000, false),
            request_header: json!({"header": header, "reason": "initial"}).to_string(),
            words,
        }
    }
}

pub struct Session<'a> {
    pub id: String,
    pub project: String,
    pub log: Log,
    common: &'a Common,
    rng: Rng,
    chinese: bool,
    /// The needles that are still to be planted.
    plants: Vec<(Place, &'a str)>,
    planting: bool,
}

impl<'a> Session<'a> {
    pub fn generate(common: &'a Common, mut rng: Rng, number: usize, plants: Vec<(Place, &'a str)>) -> Self {
        let id = format!("session-{}", uuid(&mut rng));
        let project = format!("app{}", size(&mut rng, 4.0) % 40);
        let mut log = Log::new(0, FIRST_CREATED_MS + number as u64 * 600_000);
        let header = json!({
            "type": "session", "version": 4, "id": id, "createdAt": log.time, "cwd": format!("/srv/{project}"),
            "isSeeded": false, "delegationDepth": 0, "agentPreset": "standard",
        });
        writeln!(log.batch, "{header}").unwrap();
        log.flush();
        log.row("permission/preset", r#"{"preset":"workspace-write"}"#);
        log.row("sandbox/mode", r#"{"mode":"workspace-write"}"#);
        log.row("approval/policy", r#"{"policy":"ask"}"#);

        let (chinese, turns) = (rng.f64() < 0.4, size(&mut rng, 2.5));
        let planted_turn = rng.usize(1..=turns);
        let mut session = Self { id, project, log, common, rng, chinese, plants, planting: false };
        for turn in 1..=turns {
            session.planting = turn == planted_turn;
            session.turn(turn);
        }
        assert!(session.plants.is_empty(), "every needle has found its place");
        session
    }

    fn turn(&mut self, turn: usize) {
        let (text, rpc) = (self.prose(25.0) + &self.plant(Place::Prompt), uuid(&mut self.rng));
        let prompt = message(&mut self.rng, "user", &text, json!({"kind": "user", "rpcId": rpc}));
        self.log.row("agent/inbox/spliced", json!({"target": "next-turn", "start": 0, "inserted": [prompt]}));
        self.log.row("turn/start", json!({"turn": turn}));
        self.log
            .row("agent/inbox/spliced", r#"{"target":"next-turn","start":0,"removedCount":1,"inserted":[]}"#);
        // A needle in a tool's output needs a step before the answer.
        let steps = size(&mut self.rng, 3.7) + usize::from(self.planting);
        for step in 1..=steps {
            let at = format!(r#""turn":{turn},"step":{step}"#);
            self.log.flush();
            self.log.row("step/start", format_args!("{{{at}}}"));
            match (turn, step) {
                (1, 1) => self.opening(&at, &prompt),
                (_, 1) => _ = self.log.row_with("user/message", &prompt, SURFACE),
                _ => {}
            }
            self.log.flush();
            if step < steps {
                self.use_tool(&at);
            } else {
                let answer = self.prose(80.0) + &self.plant(Place::Answer);
                self.reply(&at, json!({"type": "text", "text": answer}), "stop");
            }
            self.log.row("step/end", format_args!("{{{at}}}"));
        }
        self.log.row("turn/end", json!({"turn": turn, "reason": {"kind": "completed"}}));
        self.log.flush();
    }

    /// The first prompt, amid what Harness adds to it.
    fn opening(&mut self, at: &str, prompt: &Value) {
        let Common { system_prompt, request_header, .. } = self.common;
        let system = message(&mut self.rng, "system", system_prompt, json!({"kind": "system-prompt"}));
        self.log.row_with("system/message", format_args!(r#"{{{at},"message":{system}}}"#), SURFACE);
        let prompt_seq = self.log.row_with("user/message", prompt, SURFACE);
        let notice = system_prompt[..700].to_owned() + &self.plant(Place::Context);
        let notice = message(&mut self.rng, "user", &notice, json!({"kind": "runtime-context"}));
        self.log.row_with("user/message", notice, SURFACE);
        self.log.row("request/header", request_header);
        self.log.row(
            "request/context",
            json!({"provider": PROVIDER, "model": MODEL, "contextWindow": 1_000_000}),
        );
        let title: String = self.prose(4.0).chars().take(24).collect();
        let source = json!({"kind": "fallback"});
        self.log.row("session/title", json!({"title": title, "messageSeqs": [prompt_seq], "source": source}));
    }

    fn use_tool(&mut self, at: &str) {
        let (words, rng) = (&self.common.words, &mut self.rng);
        let path = format!("lib/{}/{}.py", words.word(rng), words.word(rng));
        let (name, arguments, output_lines) = match rng.u8(..5) {
            0 => ("write", json!({"file_path": path, "content": words.code(rng, 15.0)}), 1.0),
            1 | 2 => ("read", json!({"file_path": path}), 50.0),
            _ => {
                let command = format!("make {}", words.word(rng));
                ("bash", json!({"command": command, "description": words.prose(rng, 7, false)}), 12.0)
            }
        };
        let (id, arguments) = (format!("call_{:024x}", rng.u128(..1 << 96)), arguments.to_string());
        let output = words.code(rng, output_lines) + &self.plant(Place::Tool);
        self.reply(
            at,
            json!({"type": "tool-call", "id": id, "name": name, "arguments": arguments}),
            "tool-calls",
        );
        let call =
            format_args!(r#"{{{at},"callId":"{id}","name":"{name}","arguments":{}}}"#, to_json(&arguments));
        let call_seq = self.log.row("tool/call", call);
        self.log.flush();

        self.log.time += self.rng.u64(..if name == "bash" { 2000 } else { 20 });
        let mut result = message(&mut self.rng, "tool", &output, json!({"kind": "tool", "callId": id}));
        (result["toolCallId"], result["isError"]) = (id.into(), false.into());
        let mut meta = String::new();
        if name == "read" {
            let line = |(number, text)| format!(r#"{{"number":{number},"text":{}}}"#, to_json(text));
            let lines: Vec<_> = (1..).zip(output.lines()).map(line).collect();
            meta = format!(r#""path":"{path}","lines":[{}]"#, lines.join(","));
        }
        let data = format_args!(r#"{{{at},"message":{},"meta":{{{meta}}}}}"#, to_json(&result));
        self.log.row_with("tool/result", data, &format!(r#","sourceEventSeqs":[{call_seq}]{SURFACE}"#));
    }

    /// A model's message that ends with the block `last`, and the stream that it came in.
    fn reply(&mut self, at: &str, last: Value, finish: &str) {
        let mut blocks = vec![last];
        if self.planting || self.rng.f64() < 0.8 {
            let thought = self.prose(45.0) + &self.plant(Place::Reasoning);
            blocks.insert(0, json!({"type": "reasoning", "text": thought}));
        }
        let chunk =
            |time, body: Value| format!(r#"{{"type":"chunk","time":{time},"chunk":{}}}"#, to_json(&body));
        let (mut stream, mut output, mut time) = (Vec::new(), 0, self.log.time + self.rng.u64(200..3000));
        for (index, block) in blocks.iter().enumerate() {
            let kind = block["type"].as_str().unwrap();
            let (key, text) = match block["text"].as_str() {
                Some(text) => (r#""texts""#.to_owned(), text),
                None => (
                    format!(r#""id":{},"name":{},"args""#, block["id"], block["name"]),
                    block["arguments"].as_str().unwrap(),
                ),
            };
            let pieces = tokens(text);
            let gaps: Vec<u64> = (1..pieces.len())
                .map(|_| pick(&mut self.rng, &[0, 0, 0, 1, 2, 15, 21, 30, 38, 47]))
                .collect();
            stream.push(chunk(time, json!({"type": "block-start", "index": index, "blockType": kind})));
            let (dt, members) = (to_json(&gaps), to_json(&pieces));
            stream.push(format!(
                r#"{{"type":"{kind}-chunks","time0":{time},"index":{index},"dt":{dt},{key}:{members}}}"#
            ));
            time += gaps.iter().sum::<u64>();
            output += pieces.len();
            stream.push(chunk(time, json!({"type": "block-end", "index": index, "block": block})));
        }
        let (input, cached) = (size(&mut self.rng, 600.0), 6400 + 192 * self.log.seq);
        let usage = json!({
            "inputTokens": input, "outputTokens": output, "cacheReadTokens": cached,
            "totalTokens": input + output + cached,
        });
        stream.push(chunk(time, json!({"type": "usage", "usage": usage})));
        stream.push(chunk(time, json!({"type": "finish", "reason": {"kind": finish}})));
        let source = json!({"kind": "model", "provider": PROVIDER, "model": MODEL});
        let message =
            json!({"role": "assistant", "content": blocks, "source": source, "id": uuid(&mut self.rng)});
        let (message, stream) = (to_json(&message), stream.join(","));
        self.log.time = time;
        let data = format_args!(r#"{{{at},"message":{message},"usage":{usage},"stream":[{stream}]}}"#);
        self.log.row_with("assistant/message", data, SURFACE);
    }

    fn prose(&mut self, median_words: f64) -> String {
        let words = size(&mut self.rng, median_words);
        self.common.words.prose(&mut self.rng, words, self.chinese)
    }

    /// The needles that go here. Context comes only once, so its needles do not wait for their turn.
    fn plant(&mut self, here: Place) -> String {
        let due = self.planting || here == Place::Context;
        self.plants.extract_if(.., |(place, _)| due && *place == here).map(|(_, text)| text).collect()
    }
}

pub fn message(rng: &mut Rng, role: &str, text: &str, source: Value) -> Value {
    json!({"content": [{"type": "text", "text": text}], "source": source, "role": role, "id": uuid(rng)})
}

fn uuid(rng: &mut Rng) -> String {
    uuid::Builder::from_random_bytes(rng.u128(..).to_le_bytes()).into_uuid().to_string()
}

fn to_json(value: &(impl Serialize + ?Sized)) -> String {
    serde_json::to_string(value).unwrap()
}

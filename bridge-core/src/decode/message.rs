//! A message's blocks, and the part of their text that is not reasoning.

use std::borrow::Cow;

use serde::Deserialize;

/// A string that is borrowed from the row unless it has escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message<'a> {
    #[serde(borrow)]
    pub content: Vec<Block<'a>>,
    #[serde(default)]
    pub source: MessageSource,
    #[serde(default)]
    pub is_error: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MessageSource {
    /// The call that a result belongs to.
    pub call_id: String,
    /// The model that wrote an answer.
    pub model: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Block<'a> {
    #[serde(borrow, rename = "type")]
    pub kind: Cow<'a, str>,
    #[serde(borrow)]
    text: Cow<'a, str>,
    #[serde(borrow)]
    pub content: Vec<Block<'a>>,
    pub is_error: bool,
}

pub fn texts<'a>(blocks: &'a [Block<'_>]) -> impl Iterator<Item = &'a str> {
    blocks.iter().filter(|block| block.kind == "text").map(|block| &*block.text)
}

/// The text of blocks that a model wrote. Some models open it with their reasoning, in tags. If those are
/// never closed, all the rest is reasoning.
pub fn spoken<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    let mut thinking = false;
    let without_thinking = |mut text: &'a str| loop {
        if thinking {
            text = text.split_once("</think>")?.1.trim_start();
        }
        thinking = text.trim_start().starts_with("<think>");
        if !thinking {
            return Some(text).filter(|text| !text.is_empty());
        }
    };
    texts.into_iter().filter_map(without_thinking).collect::<Vec<_>>().join("\n")
}

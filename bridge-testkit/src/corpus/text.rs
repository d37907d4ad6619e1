//! Invented prose and code, with word frequencies that fall off as in real text.

use std::f64::consts::TAU;

use fastrand::Rng;

const VOCABULARY: usize = 20_000;
const ZIPF_EXPONENT: f64 = 1.2;
const ENGLISH: &str = "the of to and a in is that it for on this with as we be not are if at or from by so but can will
    should then when which test file code error build run check value call return type name line path change use new
    first only still now after before each every here there does has no one more also into again function module
    request reply server client worker config setting option flag input output result status report list table row
    field record key index cache queue stream buffer socket thread task job lock timer clock retry limit size count
    parse format encode decode load save open close read write send receive start stop create delete insert select
    branch commit patch review release version package library compiler warning failure fixture assertion example
    folder account password address message payload schema column transaction rollback snapshot pipeline container
    interface argument variable constant pointer iterator closure boundary overflow deadline throughput allocation";
const CHINESE: &str = "的 是 了 在 我们 这 有 就 也 要 把 请 还 再 都 会 一个 这里 目前 接着 另外 不过 由于 文件 代码 测试 程序 功能 报错 原因
    修复 执行 查看 确认 增加 去掉 调用 输出 输入 设置 环境 项目 系统 网络 连接 端口 进程 变量 对象 列表 字符 格式 脚本 命令 编译 安装 发布
    回滚 合并 记录 账号 密码 界面 按钮 速度 磁盘 备份 说明 步骤 方案 逻辑 条件 异常 成功 完成";
const SYLLABLES: &str = "an ar ate co con de di en er es ful im in ing is la li ment mo na ness or per pre pro ra re sion sub ter tive un";
/// `@` stands for a name, `^` for a name with a capital, and `#` for a number.
const CODE: &[&str] = &[
    "pub fn @_@(&mut self, @: usize) -> Option<^> {",
    "    let @ = @.iter().map(^::@).count();",
    "    }",
    "",
    "class ^^(^):",
    "        logger.info(\"@ %s\", self.@)",
    "        return self.@[#:]",
    "export const @^ = require(\"../@/@\");",
    "  for (const @ of this.@) @.push(#);",
    "    # @ is @ by @",
    "func (s *^) ^() error {",
    "PASS tests/@/@_@.py (# ms)",
    "lib/@.c:#: note: '@' was declared here",
];

/// The words of both languages, most frequent first.
pub struct Vocabulary {
    english: Vec<String>,
    chinese: Vec<String>,
    cumulative_weights: Vec<f64>,
}

impl Vocabulary {
    pub fn new(rng: &mut Rng) -> Self {
        let syllables: Vec<_> = SYLLABLES.split(' ').collect();
        let mut with_tail = |real: &str, invent: &dyn Fn(&mut Rng) -> String| {
            let tail = std::iter::repeat_with(|| invent(rng));
            real.split_whitespace().map(String::from).chain(tail).take(VOCABULARY).collect()
        };
        let weights = (0..VOCABULARY).scan(0.0, |sum, rank| {
            *sum += (rank as f64 + 2.0).powf(-ZIPF_EXPONENT);
            Some(*sum)
        });
        Self {
            english: with_tail(ENGLISH, &|rng| (0..rng.u8(2..=4)).map(|_| pick(rng, &syllables)).collect()),
            chinese: with_tail(CHINESE, &|rng| (0..2).map(|_| rng.char('\u{4E00}'..'\u{5A00}')).collect()),
            cumulative_weights: weights.collect(),
        }
    }

    fn rank(&self, rng: &mut Rng) -> usize {
        let point = rng.f64() * self.cumulative_weights[VOCABULARY - 1];
        self.cumulative_weights.partition_point(|sum| *sum < point)
    }

    pub fn word(&self, rng: &mut Rng) -> &str {
        &self.english[self.rank(rng)]
    }

    /// Sentences of `words` words in all.
    pub fn prose(&self, rng: &mut Rng, words: usize, chinese: bool) -> String {
        let mut text = String::new();
        for position in 0..words {
            match (chinese, position % 9 == 0) {
                (true, opens) => {
                    let comma = if opens && position > 0 { "，" } else { "" };
                    text.extend([comma, &self.chinese[self.rank(rng)]]);
                }
                (false, true) => {
                    text += if position > 0 { ". " } else { "" };
                    push_capitalized(&mut text, self.word(rng));
                }
                (false, false) => text.extend([" ", self.word(rng)]),
            }
        }
        text + if chinese { "。" } else { "." }
    }

    /// Lines of source and of build output, which keep coming back to the same few names.
    pub fn code(&self, rng: &mut Rng, median_lines: f64) -> String {
        let lines = size(rng, median_lines);
        let names: Vec<_> = (0..8 + lines / 2).map(|_| self.word(rng)).collect();
        let mut text = String::new();
        for _ in 0..lines {
            for symbol in pick(rng, CODE).chars() {
                match symbol {
                    '@' => text += pick(rng, &names),
                    '^' => push_capitalized(&mut text, pick(rng, &names)),
                    '#' => text += &rng.u8(..).to_string(),
                    _ => text.push(symbol),
                }
            }
            text.push('\n');
        }
        text
    }
}

fn push_capitalized(text: &mut String, word: &str) {
    text.push(word.as_bytes()[0].to_ascii_uppercase().into());
    *text += &word[1..];
}

pub fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

/// A log-normal count: most are near `median`, and a few are up to 30 times that.
pub fn size(rng: &mut Rng, median: f64) -> usize {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    ((median * normal.exp().min(30.0)) as usize).max(1)
}

/// Cuts text into pieces about as long as a model's tokens.
pub fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while !text.is_empty() {
        let space = usize::from(text.starts_with(' '));
        let end = match text[space..].bytes().take(6).take_while(u8::is_ascii_alphabetic).count() {
            0 => text.chars().take(2).map(char::len_utf8).sum(),
            letters => space + letters,
        };
        tokens.push(&text[..end]);
        text = &text[end..];
    }
    tokens
}

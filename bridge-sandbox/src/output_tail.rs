//! The end of a command's output, as a terminal would leave it: without colours, and with a redrawn line once.

use anstyle_parse::{DefaultCharAccumulator, Params, Parser, Perform};

const TAIL_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct OutputTail {
    parser: Parser<DefaultCharAccumulator>,
    screen: Screen,
}

#[derive(Default)]
struct Screen {
    text: String,
    /// Where the last line starts in `text`.
    line_start: usize,
    /// Whether the cursor is back at that start, so that the next text replaces the line.
    is_at_line_start: bool,
}

impl OutputTail {
    pub fn push(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.parser.advance(&mut self.screen, *byte);
        }
        // Lines that a later redraw takes back must not push out what comes before them.
        self.screen.keep_last(4 * TAIL_BYTES);
    }

    pub fn into_text(mut self) -> String {
        self.screen.keep_last(TAIL_BYTES);
        self.screen.text
    }
}

impl Screen {
    fn keep_last(&mut self, bytes: usize) {
        let excess = self.text.ceil_char_boundary(self.text.len().saturating_sub(bytes));
        self.text.drain(..excess);
        self.line_start = self.line_start.saturating_sub(excess);
    }

    fn clear_line(&mut self) {
        self.text.truncate(self.line_start);
    }

    /// A program goes up only to draw those lines again.
    fn go_up(&mut self) {
        self.text.truncate(self.line_start.saturating_sub(1));
        self.line_start = self.text.rfind('\n').map_or(0, |end| end + 1);
        self.is_at_line_start = true;
    }
}

impl Perform for Screen {
    fn print(&mut self, letter: char) {
        if std::mem::take(&mut self.is_at_line_start) {
            self.clear_line();
        }
        self.text.push(letter);
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => {
                self.text.push('\n');
                self.line_start = self.text.len();
                self.is_at_line_start = false;
            }
            b'\r' => self.is_at_line_start = true,
            b'\t' => self.print('\t'),
            b'\x08' if self.text.len() > self.line_start => _ = self.text.pop(),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: u8) {
        let first = params.iter().flatten().next().copied().unwrap_or(0);
        match action {
            b'A' | b'F' => (0..first.max(1)).for_each(|_| self.go_up()),
            b'G' if first <= 1 => self.is_at_line_start = true,
            b'K' if first == 2 || self.is_at_line_start => self.clear_line(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The output comes in pieces that split escapes and letters.
    fn shown(output: &str) -> String {
        let mut tail = OutputTail::default();
        output.as_bytes().chunks(7).for_each(|piece| tail.push(piece));
        tail.into_text()
    }

    #[test]
    fn redraws_do_not_push_a_failure_out() {
        let bar = format!("\x1b[32m{}\x1b[0m", "█".repeat(60));
        for (first, again) in [
            (bar.clone(), format!("\r{bar}")),
            (bar.clone(), format!("\x1b[2K\x1b[1G{bar}")),
            (format!("{bar}\n{bar}\n"), format!("\x1b[2A{bar}\x1b[K\n{bar}\x1b[K\n")),
        ] {
            let text = shown(&format!("\x1b[31mFAILED 测试\x1b[0m\n{first}{}", again.repeat(100)));
            assert_eq!(
                text,
                format!("FAILED 测试\n{}", first.replace("\x1b[32m", "").replace("\x1b[0m", ""))
            );
        }
    }

    #[test]
    fn plain_text_stays_and_only_its_end_is_kept() {
        assert_eq!(shown("a\tb\r\n\nc\x1b]0;title\x07d"), "a\tb\n\ncd");
        let long = shown(&format!("{}end", "汉".repeat(50_000)));
        assert!(long.ends_with("汉end") && (TAIL_BYTES - 2..=TAIL_BYTES).contains(&long.len()));
    }
}

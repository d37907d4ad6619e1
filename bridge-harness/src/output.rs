//! Quoting a program's output in an error.

/// The end of a program's output as one line, without stack frames and tokens.
pub(crate) fn tail(output: &str) -> String {
    const MAX_CHARS: usize = 1000;
    let words =
        output.lines().filter(|line| !line.starts_with("    at ")).flat_map(str::split_whitespace).map(
            |word| word.split_once("token=").map_or(word.into(), |(start, _)| format!("{start}token=***")),
        );
    let text = words.collect::<Vec<_>>().join(" ");
    match text.char_indices().nth_back(MAX_CHARS) {
        Some((at, _)) => format!("…{}", &text[at..]),
        None if text.is_empty() => "it printed nothing".into(),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_keeps_the_cause_and_loses_the_token() {
        let words = tail(&format!(
            "{}\ndsh web: http://127.0.0.1:4098/?token=s3cret\nError: no\n    at f (x.js)\n",
            "汉".repeat(5000)
        ));
        assert!(words.ends_with("汉 dsh web: http://127.0.0.1:4098/?token=*** Error: no"), "{words}");
        assert!(words.chars().count() < 1100);
    }
}

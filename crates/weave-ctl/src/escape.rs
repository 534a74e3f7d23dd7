//! Keeps other people's text from steering a terminal.

/// The text with each steering character written out, as in `\u{1b}`.
pub(crate) fn text(text: &str) -> String {
    replaced(text, |character| character.escape_default().to_string())
}

/// The text with line breaks and tabs written out, so that it cannot pass for another row or field.
pub(crate) fn inline(text: &str) -> String {
    text.replace('\n', "\\n").replace('\t', "\\t")
}

/// The same JSON value with the steering characters that JSON allows in strings, such as CSI, escaped.
pub(crate) fn json(json: &str) -> String {
    replaced(json, |character| format!("\\u{:04x}", u32::from(character)))
}

fn replaced(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match steers(character) {
            true => safe.push_str(&escape(character)),
            false => safe.push(character),
        }
    }
    safe
}

fn steers(character: char) -> bool {
    let moves_text = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    moves_text || character.is_control() && !matches!(character, '\n' | '\t')
}

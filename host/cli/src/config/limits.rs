//! Limits that are checked before the configuration is parsed. The parser builds the whole document
//! first, which can take hundreds of times the file's size in memory.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::ParseError;

/// Each hook has a thread.
pub(super) const MAX_HOOKS: usize = 1000;
/// Words, strings, punctuation, runs of blanks and comments: enough for the most targets, one to a line.
const MAX_TOKENS: usize = 1_000_000;
/// Each of these may make a table or an array.
const MAX_KEYS: usize = 50_000;
/// As for one argument of a command on Linux.
const MAX_VALUE_BYTES: usize = 128 << 10;

pub(super) fn check(text: &str) -> Result<(), ParseError> {
    let mut keys = 0;
    for (earlier, token) in Source::new(text).lex().enumerate() {
        let (kind, span) = (token.kind(), token.span());
        keys += usize::from(matches!(
            kind,
            TokenKind::Dot
                | TokenKind::Equals
                | TokenKind::LeftSquareBracket
                | TokenKind::LeftCurlyBracket
        ));
        let cause = if earlier > MAX_TOKENS {
            format!("too many values: the limit is {MAX_TOKENS} words and punctuation marks")
        } else if keys > MAX_KEYS {
            format!("too many keys, lists and tables: the limit is {MAX_KEYS}")
        } else if span.len() > MAX_VALUE_BYTES && kind != TokenKind::Comment {
            format!("a value has at most {} KiB", MAX_VALUE_BYTES >> 10)
        } else {
            continue;
        };
        return Err((span.start(), cause));
    }
    Ok(())
}

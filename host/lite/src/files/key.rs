//! `--smkey-file`: one number, which must not appear in any message.

use std::path::Path;

use ibwatch_client::plumbing::unquoted;
use sa_core::id::SmKey;

use super::input::{for_each_line, without_comment};
use crate::failure::{Failure, Result};

pub(crate) fn read_key(path: &Path) -> Result<SmKey> {
    let mut key = None;
    for_each_line(path, |line| {
        let parsed = unquoted(without_comment(line))
            .parse()
            .map_err(Failure::bad_input)?;
        match key.replace(parsed) {
            None => Ok(()),
            Some(_) => Err(Failure::bad_input(
                "a second key, where only one is allowed",
            )),
        }
    })?;
    key.ok_or_else(|| Failure::bad_input(format!("{} holds no key", path.display())))
}

//! Lists of targets, in an argument or in `--targets-file`.

use std::path::Path;

use ibwatch_client::{Target, TargetError, TargetList};

use super::input::{for_each_line, without_comment};
use crate::failure::{Failure, Result};

/// The targets of these arguments.
pub fn parse_targets(arguments: &[String]) -> Result<Vec<Target>> {
    let mut list = TargetList::default();
    for argument in arguments {
        list.add_argument(argument)?;
    }
    Ok(list.expand()?)
}

/// Adds the targets of a file, which must hold some.
pub(crate) fn read_targets(path: &Path, list: &mut TargetList) -> Result<()> {
    let before = list.count();
    for_each_line(path, |line| Ok(list.add_separated(without_comment(line))?))?;
    if list.count() == before {
        return Err(Failure::bad_input(format!(
            "{} holds no target",
            path.display()
        )));
    }
    Ok(())
}

impl From<TargetError> for Failure {
    fn from(error: TargetError) -> Self {
        Self::bad_input(error)
    }
}

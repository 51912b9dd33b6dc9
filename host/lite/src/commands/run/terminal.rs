//! Job control for a command that has a process group of its own.

use std::fs::File;
use std::io::{self, IsTerminal};

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgrp, getpid, tcgetpgrp, tcsetpgrp};

/// The controlling terminal.
pub(super) struct Terminal(File);

impl Terminal {
    pub(super) fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    /// The other programs of a pipeline may need the terminal, and so may a script that has started
    /// us in its own group. The command then gets it only once it tries to use it.
    pub(super) fn is_for_command_alone() -> bool {
        getpgrp() == getpid() && io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    /// Puts `group` in the foreground if we are there. Returns whether it is there now.
    pub(super) fn give_to(&self, group: Pid) -> bool {
        self.pass(getpgrp(), group) || tcgetpgrp(&self.0) == Ok(group)
    }

    /// Returns whether `group` was in the foreground.
    pub(super) fn take_from(&self, group: Pid) -> bool {
        self.pass(group, getpgrp())
    }

    fn pass(&self, from: Pid, to: Pid) -> bool {
        tcgetpgrp(&self.0) == Ok(from) && tcsetpgrp(&self.0, to).is_ok()
    }
}

/// Lets this thread write to the terminal, and take it back, while it is in the background.
/// A child would inherit this, so call it only after the command has started.
pub(super) fn allow_background_use() {
    // It fails only for a signal that does not exist.
    let _ = SigSet::from(Signal::SIGTTOU).thread_block();
}

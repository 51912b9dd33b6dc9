//! The machine's processes, as `/proc` lists them.

use std::fs;

use nix::unistd::Pid;

#[derive(Clone, Copy, Debug)]
pub(super) struct Process {
    pub(super) id: Pid,
    pub(super) parent: Pid,
    pub(super) group: Pid,
}

pub(super) fn all() -> impl Iterator<Item = Process> {
    let read = |entry: fs::DirEntry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name before it may hold any byte. Then come the state, the parent and the group.
        let rest = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let ids = rest.split_whitespace().skip(1);
        let mut ids = ids.map(|it| it.parse().ok().map(Pid::from_raw));
        let (parent, group) = (ids.next()??, ids.next()??);
        Some(Process { id, parent, group })
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(read)
}

/// The members of a process group and all their descendants, whatever group those are in.
pub(super) fn descending_from(group: Pid) -> Vec<Pid> {
    let (mut found, mut others) = (Vec::new(), Vec::from_iter(all()));
    loop {
        let count = found.len();
        others.retain(|process| {
            let is_found = process.group == group || found.contains(&process.parent);
            found.extend(is_found.then_some(process.id));
            !is_found
        });
        if found.len() == count {
            return found;
        }
    }
}

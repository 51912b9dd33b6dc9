//! A folder in which a package's files are gathered, with modes that do not depend on the umask.

use std::fs::{self, FileType, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub(super) const DATA: u32 = 0o644;
pub(super) const PROGRAM: u32 = 0o755;

pub(super) struct Tree {
    pub(super) root: PathBuf,
}

impl Tree {
    /// Throws away what an earlier run left there.
    pub(super) fn empty(root: PathBuf) -> Result<Self> {
        if root.exists() {
            fs::remove_dir_all(&root)?;
        }
        make_folder(&root)?;
        Ok(Self { root })
    }

    /// Writes a file, and returns its full path.
    pub(super) fn write(&self, name: &str, mode: u32, bytes: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.place(name)?;
        fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        Ok(path)
    }

    pub(super) fn copy(&self, name: &str, mode: u32, from: &Path) -> Result<PathBuf> {
        let bytes = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
        self.write(name, mode, bytes)
    }

    pub(super) fn link(&self, name: &str, target: &str) -> Result<()> {
        Ok(symlink(target, self.place(name)?)?)
    }

    /// The names of the regular files, sorted.
    pub(super) fn files(&self) -> Result<Vec<String>> {
        let files = self
            .entries()?
            .into_iter()
            .filter(|(_, kind)| kind.is_file());
        Ok(files.map(|(name, _)| name).collect())
    }

    /// Every file, link and folder, sorted by name.
    pub(super) fn entries(&self) -> Result<Vec<(String, FileType)>> {
        let (mut entries, mut folders) = (Vec::new(), vec![self.root.clone()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let (path, kind) = (entry.path(), entry.file_type()?);
                entries.push((path.strip_prefix(&self.root)?.display().to_string(), kind));
                folders.extend(kind.is_dir().then_some(path));
            }
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    fn place(&self, name: &str) -> Result<PathBuf> {
        let path = self.root.join(name);
        make_folder(path.parent().expect("it is under the root"))?;
        Ok(path)
    }
}

fn make_folder(path: &Path) -> Result<()> {
    if !path.exists() {
        path.parent().map(make_folder).transpose()?;
        fs::create_dir(path).with_context(|| format!("cannot make {}", path.display()))?;
        fs::set_permissions(path, Permissions::from_mode(PROGRAM))?;
    }
    Ok(())
}

//! The guest's whole file system: an initramfs.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use ibwatch_lab::{Unpacked, artifacts, succeed, unpack};

/// In the order of loading. One that has no file is built into the kernel.
const MODULES: [&str; 8] = [
    "crc32_generic",
    "udp_tunnel",
    "ip6_udp_tunnel",
    "ib_core",
    "ib_uverbs",
    "ib_umad",
    "rdma_rxe",
    "dummy",
];

/// Builds the image in `folder`, and returns its path.
pub(crate) fn build(kernel: &Unpacked, folder: &Path) -> PathBuf {
    let tools = unpack(&["busybox-static", "iproute2", "util-linux"]);
    let systemd = unpack(&["systemd", "libsystemd-shared"]);
    let libraries = [tools.root(), systemd.root()]
        .into_iter()
        .flat_map(|root| ["lib", "usr/lib"].map(|lib| root.join(lib).join("x86_64-linux-gnu")));
    let libraries = libraries.chain([systemd.library("systemd")]);
    let image = Image {
        root: folder.join("root"),
        library_path: env::join_paths(libraries).expect("the target folder's path has no colon"),
    };

    image.copy(&tools.program("busybox"), "bin/busybox");
    for name in ["ip", "rdma", "setpriv", "prlimit", "unshare", "nsenter"] {
        image.copy_with_libraries(&tools.program(name), &format!("bin/{name}"));
    }
    image.copy_with_libraries(&systemd.program("systemctl"), "bin/systemctl");
    let places = ["lib", "usr/lib"].map(|lib| systemd.root().join(lib).join("systemd/systemd"));
    let manager = places.iter().find(|path| path.exists());
    image.copy_with_libraries(
        manager.expect("the package holds systemd"),
        "lib/systemd/systemd",
    );
    // Since version 255, systemd starts services through this.
    if let Some(executor) = find(systemd.root(), "systemd-executor") {
        image.copy_with_libraries(&executor, "usr/lib/systemd/systemd-executor");
    }
    image.copy_with_libraries(&artifacts::ibwatch(), "bin/ibwatch");
    image.copy_with_libraries(
        &env::current_exe().expect("cannot find the running test"),
        "bin/tests",
    );

    // A provider fits only its own libibverbs, so it comes from this machine too.
    let provider = find(Path::new("/usr/lib/x86_64-linux-gnu/libibverbs"), "librxe-");
    let provider = provider.expect("ibverbs-providers is not installed");
    image.copy_with_libraries(&provider, &provider.to_string_lossy());
    image.write("etc/libibverbs.d/rxe.driver", "driver rxe\n");

    for (order, name) in MODULES.iter().enumerate() {
        if let Some(module) = find(kernel.root(), &format!("{name}.ko")) {
            let file = module
                .file_name()
                .expect("a module is a file")
                .to_string_lossy();
            image.copy(&module, &format!("modules/{order}/{file}"));
        }
    }
    image.write("init", &init());

    let mut pack = Command::new("sh");
    pack.args([
        "-c",
        r#""$0" find . | "$0" cpio -o -H newc -R 0:0 > ../initramfs"#,
    ]);
    succeed(pack.arg(tools.program("busybox")).current_dir(&image.root));
    folder.join("initramfs")
}

/// The guest's first process. It passes on the arguments that selected the tests.
fn init() -> String {
    let mut arguments = Vec::new();
    let mut given = env::args().skip(1);
    while let Some(argument) = given.next() {
        match argument.as_str() {
            "--ignored" | "--include-ignored" | "--exact" => arguments.push(argument),
            "--skip" => arguments.extend([argument].into_iter().chain(given.next())),
            "--test-threads" | "--color" | "--format" | "--logfile" | "-Z" => drop(given.next()),
            _ if argument.starts_with('-') => {}
            _ => arguments.push(argument),
        }
    }
    let arguments: String = arguments
        .iter()
        .map(|word| format!(" '{}'", word.replace('\'', r"'\''")))
        .collect();
    format!(
        "#!/bin/busybox sh
/bin/busybox mkdir -p /proc /sys /dev /tmp
/bin/busybox mount -t proc proc /proc
/bin/busybox mount -t sysfs sysfs /sys
/bin/busybox mount -t devtmpfs devtmpfs /dev
exec > /dev/ttyS1 2>&1
for module in /modules/*/*; do /bin/busybox insmod $module; done
PATH=/bin /bin/tests --test-threads=1 --color=never{arguments}
/bin/busybox stty -F /dev/ttyS1 sane # Waits until the last line has left.
/bin/busybox poweroff -f
"
    )
}

struct Image {
    root: PathBuf,
    /// Where the unpacked programs' own libraries are.
    library_path: OsString,
}

impl Image {
    fn place(&self, path: &str) -> PathBuf {
        let path = self.root.join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().expect("a file is in a folder"))
            .expect("cannot make a folder");
        path
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.place(path);
        let written = fs::write(&path, text)
            .and_then(|()| fs::set_permissions(&path, PermissionsExt::from_mode(0o755)));
        written.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    }

    fn copy(&self, from: &Path, to: &str) {
        fs::copy(from, self.place(to))
            .unwrap_or_else(|error| panic!("cannot copy {}: {error}", from.display()));
    }

    fn copy_with_libraries(&self, from: &Path, to: &str) {
        self.copy(from, to);
        let listing = succeed(
            Command::new("ldd")
                .arg(from)
                .env("LD_LIBRARY_PATH", &self.library_path),
        );
        assert!(
            !listing.contains("not found"),
            "{} lacks a library:\n{listing}",
            from.display()
        );
        for line in listing
            .lines()
            .filter_map(|line| Some(line.trim().rsplit_once(" (")?.0))
        {
            match line.split_once(" => ") {
                Some((name, path)) => self.copy(Path::new(path), &format!("lib/{name}")),
                None if line.starts_with('/') => self.copy(Path::new(line), line),
                None => {}
            }
        }
    }
}

/// The first file under `folder` whose name begins with `prefix`.
pub(crate) fn find(folder: &Path, prefix: &str) -> Option<PathBuf> {
    fs::read_dir(folder).ok()?.flatten().find_map(|entry| {
        if entry.file_type().ok()?.is_dir() {
            find(&entry.path(), prefix)
        } else {
            entry
                .file_name()
                .to_string_lossy()
                .starts_with(prefix)
                .then(|| entry.path())
        }
    })
}

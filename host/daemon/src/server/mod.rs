//! The socket: who may connect, and how many. Each connection has a thread of its own.

mod connection;
mod mutes;
mod output;
mod quota;
mod rate;
pub(crate) mod request;
mod status;
mod stream;

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ibwatch_client::socket::Refusal;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::error::{Error, Result};
use crate::logger::Logger;
use crate::settings::Socket;
use crate::shared::Shared;
use quota::Quota;
use rate::Limits;

/// How long clients have to take their last events when the daemon stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The listening socket. Dropping it removes its file.
#[derive(Debug)]
pub(crate) struct Server {
    listener: UnixListener,
    path: PathBuf,
    quota: Quota,
}

struct Client {
    user: u32,
    stream: Arc<UnixStream>,
    thread: JoinHandle<()>,
}

impl Server {
    pub(crate) fn bind(settings: &Socket, logger: &Logger) -> Result<Self> {
        let path = &settings.path;
        if let Some(dir) = path.parent() {
            create_folder(dir, settings.is_public()).map_err(Error::on("create", dir))?;
        }
        remove_stale_socket(path)?;
        let bind = || -> io::Result<UnixListener> {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
            net::bind(&socket, &SocketAddrUnix::new(path)?)?;
            Ok(socket.into())
        };
        let server = Self {
            listener: bind().map_err(Error::on("listen on", path))?,
            path: path.clone(),
            quota: Quota {
                max_clients: settings.max_clients,
                is_public: settings.is_public(),
            },
        };
        // Nobody can connect before `listen`, so nobody gets in under the umask's permissions.
        chown(path, None, settings.group).map_err(Error::on("set the group of", path))?;
        let mode = Permissions::from_mode(settings.mode);
        fs::set_permissions(path, mode).map_err(Error::on("set the mode of", path))?;
        net::listen(&server.listener, 4096).map_err(Error::on("listen on", path))?;
        raise_descriptor_limit(settings.max_clients);
        if settings.is_public() {
            check_folders(path, logger);
        }
        Ok(server)
    }

    /// Takes connections until the daemon stops.
    pub(crate) fn serve(self, shared: &Arc<Shared>) {
        let limits = Arc::new(Limits::default());
        let mut clients: Vec<Client> = Vec::new();
        // Clients that have hung up while their thread waits for the SA.
        let mut departed: Vec<Client> = Vec::new();
        loop {
            let mut sources = vec![
                PollFd::new(&shared.stopped, PollFlags::IN),
                PollFd::new(&self.listener, PollFlags::IN),
            ];
            // poll(2) reports a hang-up even with no flags.
            let streams = clients.iter().map(|client| &client.stream);
            sources.extend(streams.map(|stream| PollFd::new(stream, PollFlags::empty())));
            let _interrupted = poll(&mut sources, None);
            let is_ready: Vec<_> = sources.iter().map(|fd| !fd.revents().is_empty()).collect();
            if is_ready[0] {
                break;
            }
            let mut gone = is_ready[2..].iter();
            let (staying, leaving): (Vec<Client>, Vec<Client>) = clients
                .into_iter()
                .partition(|_| gone.next() == Some(&false));
            clients = staying;
            departed.extend(leaving);
            departed.retain(|client| !client.thread.is_finished());
            match self.listener.accept() {
                Ok((stream, _)) => {
                    let admitted = self.admit(stream, [&clients, &departed], shared, &limits);
                    clients.extend(admitted);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Out of descriptors or memory: the connection waits in the backlog.
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
            shared.clients.store(clients.len(), Relaxed);
        }
        drop(self);
        drain_clients(&clients);
    }

    fn admit(
        &self,
        stream: UnixStream,
        [clients, departed]: [&[Client]; 2],
        shared: &Arc<Shared>,
        limits: &Arc<Limits>,
    ) -> Option<Client> {
        let stream = Arc::new(stream);
        let user = socket_peercred(&stream).ok()?.uid.as_raw();
        // Without this, a client that asks and hangs up in a loop would take every descriptor.
        let excess = |departed: usize| departed.saturating_sub(self.quota.max_clients);
        let present = clients.len() + excess(departed.len());
        let theirs = |all: &[Client]| all.iter().filter(|client| client.user == user).count();
        let held = theirs(clients) + excess(theirs(departed));
        let started = self.quota.check(user, held, present).and_then(|()| {
            let (stream, shared, limits) = (stream.clone(), shared.clone(), limits.clone());
            let builder = thread::Builder::new().name("client".into());
            let started = builder.spawn(move || connection::serve(&stream, user, &shared, &limits));
            started.map_err(|error| format!("the daemon cannot start a thread: {error}"))
        });
        // A new socket has room for one line, so this does not block.
        let refuse = |why| _ = output::refuse(&stream, shared, Refusal::TooManyClients, why);
        let thread = started.map_err(refuse).ok()?;
        Some(Client {
            user,
            stream,
            thread,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The new folders of a public socket let every user through, whatever the umask.
fn create_folder(dir: &Path, is_public: bool) -> io::Result<()> {
    let is_new = |dir: &&Path| !dir.as_os_str().is_empty() && !dir.exists();
    let new: Vec<_> = dir.ancestors().take_while(is_new).collect();
    fs::create_dir_all(dir)?;
    let mut opened = new.into_iter().filter(|_| is_public);
    opened.try_for_each(|dir| fs::set_permissions(dir, Permissions::from_mode(0o755)))
}

/// Warns if a folder keeps other users from a public socket.
fn check_folders(socket: &Path, logger: &Logger) {
    let is_closed = |dir: &&Path| fs::metadata(dir).is_ok_and(|it| it.mode() & 0o001 == 0);
    let socket = fs::canonicalize(socket).unwrap_or_default();
    if let Some(dir) = socket.ancestors().skip(1).find(is_closed) {
        let dir = dir.display();
        logger.warn(
            format_args!("the socket is public, but other users cannot enter {dir}"),
            "put the socket in a folder that they can enter, such as /run/ibwatch",
        );
    }
}

/// Removes the socket of a daemon that has crashed, and nothing else.
fn remove_stale_socket(path: &Path) -> Result<()> {
    let refuse = Error::on("listen on", path);
    match fs::symlink_metadata(path) {
        Err(_) => Ok(()),
        Ok(about) if !about.file_type().is_socket() => {
            Err(refuse(io::Error::other("it exists, and is no socket")))
        }
        Ok(_) => match UnixStream::connect(path) {
            Ok(_) => Err(Error::InUse(path.into())),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                fs::remove_file(path).map_err(refuse)
            }
            Err(error) => Err(refuse(error)),
        },
    }
}

/// A client takes one descriptor, and two more while it reads from the journal.
fn raise_descriptor_limit(clients: usize) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = (3 * clients as u64 + 256).min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < wanted) {
        let current = Some(wanted);
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}

fn drain_clients(clients: &[Client]) {
    for client in clients {
        let _ = client.stream.shutdown(Shutdown::Read);
    }
    let start = Instant::now();
    while start.elapsed() < DRAIN_TIMEOUT
        && clients.iter().any(|client| !client.thread.is_finished())
    {
        thread::sleep(Duration::from_millis(5));
    }
    for client in clients {
        let _ = client.stream.shutdown(Shutdown::Both);
    }
}

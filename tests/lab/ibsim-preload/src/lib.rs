//! Keeps ibsim from ever blocking on a client. Preload it into ibsim alone.
//!
//! ibsim spins while a client's socket is full. In a burst OpenSM is meanwhile blocked writing to
//! ibsim, and they deadlock. Larger socket buffers would only move the limit, and
//! `net.core.wmem_max` caps them. Here a packet that does not fit waits in a queue, which drains
//! whenever ibsim waits in `select`.
//!
//! It also fills in the node descriptions that a topology file cannot contain.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, c_int, c_void};
use std::sync::{Mutex, MutexGuard};
use std::{fs, io, mem, slice};

use ibwatch_lab_wire::ibsim::{DESCRIPTION_FILE, MAD_OFFSET, PACKET_SIZE};
use ibwatch_lab_wire::mad::{self, attribute, class};
use ibwatch_lab_wire::next_symbol;
use libc::{fd_set, sockaddr, socklen_t, timeval};

type Packet = [u8; PACKET_SIZE];
type Queues = BTreeMap<c_int, VecDeque<Packet>>;

/// The waiting packets by socket. No queue is empty.
fn queues() -> MutexGuard<'static, Queues> {
    static QUEUES: Mutex<Queues> = Mutex::new(BTreeMap::new());
    QUEUES.lock().unwrap()
}

fn send(socket: c_int, packet: &Packet) -> io::Result<()> {
    // SAFETY: the pointer and length describe `packet`.
    let sent = unsafe { libc::send(socket, packet.as_ptr().cast(), PACKET_SIZE, 0) };
    if sent < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

/// Sends what fits, and returns whether anything is still queued. A dead client's packets are dropped.
fn drain(socket: c_int, queue: &mut VecDeque<Packet>) -> bool {
    while let Some(packet) = queue.front() {
        match send(socket, packet) {
            Ok(()) => queue.pop_front(),
            Err(error) => return error.kind() == io::ErrorKind::WouldBlock,
        };
    }
    false
}

fn fill_in_description(mad: &mut [u8]) {
    let is_description = matches!(mad[mad::CLASS], class::SUBNET | class::SUBNET_DIRECTED)
        && mad::be16(mad, mad::ATTRIBUTE) == attribute::NODE_DESCRIPTION;
    let field = &mut mad[mad::SMP_DATA..][..64];
    if is_description && field.starts_with(DESCRIPTION_FILE.as_bytes()) {
        let name = CStr::from_bytes_until_nul(field).expect("the lab's file names are short");
        let mut description = fs::read(&*name.to_string_lossy()).expect("the lab wrote this file");
        description.resize(field.len(), 0);
        field.copy_from_slice(&description);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, buffer: *const c_void, length: usize) -> isize {
    if fd <= libc::STDERR_FILENO || length != PACKET_SIZE {
        type Write = unsafe extern "C" fn(c_int, *const c_void, usize) -> isize;
        // SAFETY: that is the function's type, and the arguments are the caller's.
        return unsafe { next_symbol!(c"write" as Write)(fd, buffer, length) };
    }
    // SAFETY: the caller of `write` guarantees `length` bytes.
    let mut packet = mad::array(unsafe { slice::from_raw_parts(buffer.cast(), length) }, 0);
    fill_in_description(&mut packet[MAD_OFFSET..]);

    let mut queues = queues();
    if !queues.contains_key(&fd) {
        match send(fd, &packet) {
            Ok(()) => return length as isize,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => return -1,
        }
    }
    queues.entry(fd).or_default().push_back(packet);
    length as isize
}

/// A slot's new client must not get the packets that were queued for the previous one.
#[unsafe(no_mangle)]
unsafe extern "C" fn connect(socket: c_int, address: *const sockaddr, length: socklen_t) -> c_int {
    type Connect = unsafe extern "C" fn(c_int, *const sockaddr, socklen_t) -> c_int;
    queues().remove(&socket);
    // SAFETY: that is the function's type, and the arguments are the caller's.
    unsafe { next_symbol!(c"connect" as Connect)(socket, address, length) }
}

/// Also waits for full sockets to drain. ibsim only waits to read, and tolerates spurious wake-ups.
#[unsafe(no_mangle)]
unsafe extern "C" fn select(
    count: c_int,
    read: *mut fd_set,
    _write: *mut fd_set,
    except: *mut fd_set,
    timeout: *mut timeval,
) -> c_int {
    type Select =
        unsafe extern "C" fn(c_int, *mut fd_set, *mut fd_set, *mut fd_set, *mut timeval) -> c_int;
    let mut queues = queues();
    queues.retain(|socket, queue| drain(*socket, queue));
    // SAFETY: a zeroed set is empty; ibsim's sockets are all below `count`, and so fit a set; the
    // other arguments are the caller's.
    unsafe {
        let mut full: fd_set = mem::zeroed();
        for socket in queues.keys() {
            libc::FD_SET(*socket, &raw mut full);
        }
        next_symbol!(c"select" as Select)(count, read, &raw mut full, except, timeout)
    }
}

//! The socket that Arm NN is led to, and a thread for each connection.
//!
//! Arm NN drops what the socket cannot take at once, and tells no one. So those threads do nothing but read.

use std::io::{ErrorKind, IoSlice, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;
use std::{io, thread};

use nix::sys::socket::{self, ControlMessage, MsgFlags, Shutdown, sockopt};
use tracebus_agent::clock::boottime_ns;
use tracebus_agent::protocol::armnn::SEND_BUFFER_BYTES;

use super::packets;
use crate::procfs;

const STOP_CHECK_PERIOD: Duration = Duration::from_millis(50);

pub struct Listener {
    /// In the abstract namespace, which any user can reach.
    pub name: String,
    socket: Arc<UnixListener>,
    pub arrivals: Receiver<io::Result<Arrival>>,
}

pub enum Arrival {
    Connected(Connection),
    /// A process outside the recorded tree.
    Refused,
}

pub struct Connection {
    pub pid: i32,
    shared: Arc<Shared>,
    /// How much the program can send ahead, as the kernel counts it.
    pub capacity_bytes: usize,
    /// Everything that was waiting at each read, and the time of that. It ends with an empty one.
    pub pieces: Receiver<(Vec<u8>, i64)>,
}

impl Listener {
    pub fn start() -> io::Result<Self> {
        let name = format!("tracebus-armnn-{}-{}", std::process::id(), boottime_ns());
        let socket = Arc::new(UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?);
        let ((sender, arrivals), listening) = (channel(), socket.clone());
        thread::Builder::new().name("armnn listener".into()).spawn(move || {
            for accepted in listening.incoming() {
                let is_last = accepted.is_err();
                // This is how `accept` says that the socket was shut down.
                if !accepted.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidInput) {
                    _ = sender.send(accepted.and_then(admit));
                }
                if is_last {
                    break;
                }
            }
        })?;
        Ok(Listener { name, socket, arrivals })
    }

    /// After this, `arrivals` ends.
    pub fn close(&self) {
        _ = socket::shutdown(self.socket.as_raw_fd(), Shutdown::Read);
    }
}

fn admit(socket: UnixStream) -> io::Result<Arrival> {
    let pid = socket::getsockopt(&socket, sockopt::PeerCredentials)?.pid();
    // The recorder adopts orphans, so it is above every process of the tree.
    let parent = |pid: &i32| procfs::stat(&format!("/proc/{pid}")).map(|stat| stat.parent_pid);
    if !std::iter::successors(parent(&pid), parent).any(|ancestor| ancestor == std::process::id() as i32) {
        return Ok(Arrival::Refused);
    }
    // The agent asks for the same at the other end, and the kernel grants both as much.
    socket::setsockopt(&socket, sockopt::SndBuf, &(SEND_BUFFER_BYTES as usize))?;
    let capacity_bytes = socket::getsockopt(&socket, sockopt::SndBuf)?;
    // The agent keeps this end open in the program, for when the recorder is gone.
    let (own_end, byte) = ([socket.as_raw_fd()], [IoSlice::new(&[0])]);
    socket::sendmsg::<()>(own_end[0], &byte, &[ControlMessage::ScmRights(&own_end)], MsgFlags::MSG_NOSIGNAL, None)?;
    socket.set_read_timeout(Some(STOP_CHECK_PERIOD))?;
    let (shared, (sender, pieces)) = (Arc::new(Shared { socket, stops: AtomicBool::new(false) }), channel());
    let reader = shared.clone();
    thread::Builder::new().name("armnn reader".into()).spawn(move || reader.read_all(capacity_bytes, &sender))?;
    Ok(Arrival::Connected(Connection { pid, shared, capacity_bytes, pieces }))
}

impl Connection {
    /// If the program has gone, the stream's end follows.
    pub fn send(&self, packet: &[u8]) {
        _ = (&self.shared.socket).write_all(packet);
    }

    /// After this, `pieces` ends. Shutting the socket down would send the program SIGPIPE.
    pub fn stop(&self) {
        self.shared.stops.store(true, Relaxed);
    }
}

struct Shared {
    socket: UnixStream,
    stops: AtomicBool,
}

impl Shared {
    fn read_all(&self, capacity_bytes: usize, pieces: &Sender<(Vec<u8>, i64)>) {
        let (mut socket, mut buffer) = (&self.socket, vec![0; capacity_bytes]);
        let mut acknowledgement = Some(packets::command(packets::ACKNOWLEDGEMENT, &[]));
        let pass_on = |bytes: &[u8]| _ = pieces.send((bytes.to_vec(), boottime_ns() as i64));
        let mut is_last = false;
        while !is_last {
            is_last = self.stops.load(Relaxed);
            match socket.read(&mut buffer) {
                Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                Ok(0) | Err(_) => break,
                Ok(length) => {
                    pass_on(&buffer[..length]);
                    // The first bytes are the metadata, and the program waits for the answer.
                    _ = acknowledgement.take().map(|packet| socket.write_all(&packet));
                }
            }
        }
        pass_on(&[]);
    }
}

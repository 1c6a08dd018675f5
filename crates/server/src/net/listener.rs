use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, io};

use tensor::{Error, Result, error};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};

const BACKLOG: u32 = 4096;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub type Socket = Box<dyn Duplex>;

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    /// Without a host, it listens on all interfaces, by IPv6 too where the machine has that.
    pub fn tcp(host: Option<&str>, port: u16) -> Result<Self> {
        let bind = |address: SocketAddr| {
            let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
            if address.is_ipv6() {
                rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
            }
            socket
                .set_reuseaddr(true)
                .and_then(|()| socket.bind(address))
                .and_then(|()| socket.listen(BACKLOG))
        };
        let addresses = match host {
            Some(host) => (host.trim_matches(['[', ']']), port).to_socket_addrs().map(Vec::from_iter),
            None => Ok(vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]),
        };
        let none = Err(io::ErrorKind::AddrNotAvailable.into());
        let listener = addresses
            .and_then(|all| all.into_iter().fold(none, |bound, address| bound.or_else(|_| bind(address))));
        listener.map(Self::Tcp).map_err(|cause| {
            error!(Unavailable, "cannot listen on {}:{port}: {cause}", host.unwrap_or("0.0.0.0"))
        })
    }

    /// Replaces a socket that is there, and nothing else.
    pub fn unix(path: &Path) -> Result<Self> {
        if path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket()) {
            fs::remove_file(path).map_err(|cause| Error::io(path, cause))?;
        }
        UnixListener::bind(path).map(Self::Unix).map_err(|cause| Error::io(path, cause))
    }

    pub fn address(&self) -> Option<SocketAddr> {
        if let Self::Tcp(listener) = self { listener.local_addr().ok() } else { None }
    }

    pub async fn accept(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(listener) => listener.accept().await.map(|(stream, _)| without_delay(stream)),
            Self::Unix(listener) => Ok(Box::new(listener.accept().await?.0)),
        }
    }

    /// Stops listening. The system has already accepted some clients, whom that would cut off.
    pub fn close(self) -> io::Result<Vec<Socket>> {
        let waiting = |next: &mut dyn FnMut() -> io::Result<Socket>| {
            Ok(std::iter::from_fn(|| next().ok()).take(BACKLOG as usize).collect())
        };
        match self {
            Self::Tcp(listener) => {
                let listener = listener.into_std()?;
                waiting(&mut || {
                    let (stream, _) = listener.accept()?;
                    stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)).map(without_delay)
                })
            }
            Self::Unix(listener) => {
                let listener = listener.into_std()?;
                waiting(&mut || {
                    let (stream, _) = listener.accept()?;
                    Ok(Box::new(stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream))?))
                })
            }
        }
    }
}

fn without_delay(stream: TcpStream) -> Socket {
    // It fails only if the client has gone.
    _ = stream.set_nodelay(true);
    Box::new(stream)
}

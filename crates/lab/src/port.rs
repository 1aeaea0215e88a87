//! TCP ports that stay ours until a child listens on them, and while it restarts.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// A port that the kernel gives to nobody else who asks for a free one.
///
/// The socket is bound but never listens. Linux then lets a server bind the same address if both
/// set `SO_REUSEADDR`, as Go's and Rust's listeners do. Closing a probe socket and passing on its
/// number would race with every other lab and connection on the machine.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _held: TcpSocket,
}

impl Port {
    /// A free port on loopback.
    pub fn any() -> Result<Self> {
        Self::reserve((Ipv4Addr::LOCALHOST, 0).into())
    }

    /// The port of `address`, or a free one if that is 0.
    pub fn reserve(address: SocketAddr) -> Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).with_context(|| {
            format!("cannot listen on {address} (choose another port, or 0 for any free one)")
        })?;
        Ok(Self { address: socket.local_addr()?, _held: socket })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_server_can_use_a_reserved_port_and_then_it_is_in_use() {
        let port = Port::any().unwrap();
        let _server = TcpListener::bind(port.address()).unwrap();
        let error = Port::reserve(port.address()).unwrap_err();
        assert!(format!("{error:#}").contains("in use"), "{error:#}");
    }
}

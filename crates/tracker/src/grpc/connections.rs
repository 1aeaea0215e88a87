//! Accepts connections, up to a number for each address and in all.

use std::{
    collections::HashMap,
    io,
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
};
use tonic::transport::server::{Connected, TcpConnectInfo};

const MOST_IN_ALL: usize = 16_384;
const MOST_PER_ADDRESS: usize = 512;
/// After a failure to accept, which mostly means that the process is out of file descriptors.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Counts {
    all: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// A connection that is counted for as long as it lasts.
pub struct Connection {
    socket: TcpStream,
    address: IpAddr,
    counts: Arc<Mutex<Counts>>,
}

/// A connection over a limit is closed at once.
pub fn accept(listener: TcpListener) -> BoxStream<'static, io::Result<Connection>> {
    let next = |(listener, counts): (TcpListener, Arc<Mutex<Counts>>)| async move {
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    if let Some(connection) = Connection::admit(socket, peer.ip(), &counts) {
                        return Some((Ok(connection), (listener, counts)));
                    }
                }
                Err(error) => {
                    tracing::warn!("cannot accept a gRPC connection: {error}");
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    };
    futures::stream::unfold((listener, Arc::default()), next).boxed()
}

impl Connection {
    fn admit(socket: TcpStream, address: IpAddr, counts: &Arc<Mutex<Counts>>) -> Option<Self> {
        socket.set_nodelay(true).ok()?;
        let Counts { all, by_address } = &mut *counts.lock();
        if *all >= MOST_IN_ALL || by_address.get(&address) >= Some(&MOST_PER_ADDRESS) {
            return None;
        }
        *all += 1;
        *by_address.entry(address).or_default() += 1;
        Some(Self { socket, address, counts: counts.clone() })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Counts { all, by_address } = &mut *self.counts.lock();
        *all -= 1;
        if let Some(others @ 1..) = by_address.remove(&self.address).map(|count| count - 1) {
            by_address.insert(self.address, others);
        }
    }
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.socket.connect_info()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, into)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_address_at_its_limit_gets_in_again_once_it_has_closed_a_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (server, address) = (listener.local_addr().unwrap(), IpAddr::from([10, 0, 0, 1]));
        let by_address = [(address, MOST_PER_ADDRESS - 1)].into();
        let counts = Arc::new(Mutex::new(Counts { all: MOST_PER_ADDRESS - 1, by_address }));
        let admit = async |address| {
            Connection::admit(TcpStream::connect(server).await.unwrap(), address, &counts)
        };
        let last = admit(address).await.unwrap();
        assert!(admit(address).await.is_none());
        assert!(admit([10, 0, 0, 2].into()).await.is_some());
        drop(last);
        assert!(admit(address).await.is_some());
    }
}

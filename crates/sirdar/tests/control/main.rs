//! The control plane as a whole, and the commands around it, against a real API server.

mod demo;
mod doctor;
mod failover;
mod incumbents;
mod refusals;
mod slow_chip;

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

const BIN: &str = env!("CARGO_BIN_EXE_sirdar");

/// The whole reply to a GET, or `None` if nothing listens yet.
fn http_get(address: SocketAddr, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(address).ok()?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok().map(|_| reply)
}

//! Calls through grpcurl, which learns the services by reflection.

use std::{
    net::{IpAddr, SocketAddr},
    process::Command,
};

use serde_json::Value;
use sirdar_testkit::{Daemon, Output, Program, Rig, eventually};
use tokio::net::{TcpListener, TcpSocket};

#[derive(Clone)]
pub struct Client<'a> {
    rig: &'a Rig,
    server: SocketAddr,
    token: Option<String>,
}

/// A call that streams.
pub struct Stream(pub Daemon);

impl<'a> Client<'a> {
    pub fn new(rig: &'a Rig, server: SocketAddr) -> Self {
        Self { rig, server, token: None }
    }

    /// A client whose calls come from another address in 127/8. grpcurl cannot choose one, so they pass a relay.
    pub async fn from(&self, source: &str) -> Self {
        let (source, server): (IpAddr, _) = (source.parse().unwrap(), self.server);
        let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = Self { server: relay.local_addr().unwrap(), ..self.clone() };
        tokio::spawn(async move {
            while let Ok((mut near, _)) = relay.accept().await {
                let socket = TcpSocket::new_v4().unwrap();
                socket.bind((source, 0).into()).unwrap();
                let mut far = socket.connect(server).await.unwrap();
                tokio::spawn(
                    async move { tokio::io::copy_bidirectional(&mut near, &mut far).await },
                );
            }
        });
        client
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    pub async fn call(&self, method: &str, request: &Value) -> Value {
        Output::of(self.command(method, request).await).await.json()
    }

    /// The error of a call that must fail.
    pub async fn refusal(&self, method: &str, request: &Value) -> String {
        Output::of(self.command(method, request).await).await.failure()
    }

    pub async fn stream(&self, method: &str, request: &Value) -> Stream {
        Stream(self.rig.spawn("grpcurl", self.command(method, request).await))
    }

    pub async fn services(&self) -> String {
        Output::of(self.grpcurl(&[&self.server.to_string(), "list"]).await).await.success()
    }

    /// Sends a request that is too large for a command line.
    pub async fn refusal_of_large(&self, method: &str, request: &Value) -> String {
        let file = self.rig.dir().join("request.json");
        std::fs::write(&file, request.to_string()).unwrap();
        let mut command = self.grpcurl(&["-d", "@", &self.server.to_string(), method]).await;
        command.stdin(std::fs::File::open(file).unwrap());
        Output::of(command).await.failure()
    }

    async fn command(&self, method: &str, request: &Value) -> Command {
        self.grpcurl(&["-d", &request.to_string(), &self.server.to_string(), method]).await
    }

    async fn grpcurl(&self, args: &[&str]) -> Command {
        let mut command = self
            .rig
            .command(&Program::Grpcurl.path().await.unwrap(), &["-plaintext", "-emit-defaults"]);
        command
            .args(
                self.token.iter().map(|token| format!("-rpc-header=authorization: Bearer {token}")),
            )
            .args(args);
        command
    }
}

impl Stream {
    /// The whole messages so far.
    pub fn messages(&self) -> Vec<Value> {
        serde_json::Deserializer::from_str(&self.0.log())
            .into_iter()
            .map_while(Result::ok)
            .collect()
    }

    /// Waits for a message that is so.
    pub async fn message(&self, holds: impl Fn(&Value) -> bool) -> Value {
        eventually("a message", async || self.messages().into_iter().find(&holds)).await
    }

    /// Waits until the latest message is so.
    pub async fn latest(&self, holds: impl Fn(&Value) -> bool) -> Value {
        eventually("a later message", async || self.messages().pop().filter(&holds)).await
    }
}

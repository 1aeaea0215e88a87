//! How another process tells a running lab to break something: one JSON value each way, over a
//! socket in the lab's folder.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use sirdar_driver::{
    Severity,
    simulated::{Cure, Fault},
};
use sirdar_npu::PhysicalId;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};

use crate::{
    folder::{Folder, SOCKET},
    lab::Nodes,
};

const LONGEST_MESSAGE: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(60);

/// Something to do to a node of a running lab.
#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub node: String,
    pub action: Action,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Raise {
        chip: PhysicalId,
        #[serde(with = "FaultOnWire")]
        fault: Fault,
    },
    /// Clears one code, or all.
    Clear {
        chip: PhysicalId,
        code: Option<u32>,
    },
    RestartAgent,
    RestartKubelet,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Fault")]
struct FaultOnWire {
    code: u32,
    #[serde(with = "SeverityOnWire")]
    severity: Severity,
    #[serde(with = "CureOnWire")]
    cure: Cure,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Severity")]
enum SeverityOnWire {
    Notice,
    Minor,
    Major,
    Critical,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Cure")]
enum CureOnWire {
    InBand,
    OutOfBand,
    Never,
    Returns,
}

impl Order {
    /// Has the lab that runs in `dir` carry this out.
    pub async fn send(&self, dir: &Path) -> Result<()> {
        let connect =
            async { UnixStream::connect(Folder::open(dir)?.short_path().join(SOCKET)).await };
        let mut lab = connect.await.map_err(|cause: io::Error| {
            let dir = dir.display();
            anyhow!("no lab answers in {dir} ({cause}): start one with `sirdar lab up --dir {dir}`")
        })?;
        write(&mut lab, self).await?;
        let outcome: Result<(), String> = read(&mut lab).await.context("the lab did not answer")?;
        outcome.map_err(anyhow::Error::msg)
    }

    async fn carry_out(self, nodes: &Nodes) -> Result<()> {
        let node = nodes.get(&self.node)?;
        match self.action {
            Action::Raise { chip, fault } => node.chips().raise(chip, fault)?,
            Action::Clear { chip, code } => node.chips().clear(chip, code)?,
            Action::RestartAgent => node.restart_agent(),
            Action::RestartKubelet => node.restart_kubelet().await?,
        }
        Ok(())
    }
}

/// Opens the socket, and returns the work of answering on it.
pub(crate) fn serve(
    folder: &Folder,
    nodes: Arc<Nodes>,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let path = folder.short_path().join(SOCKET);
    let listener = UnixListener::bind(&path)
        .with_context(|| format!("cannot make a socket in {}", folder.path().display()))?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    Ok(async move {
        loop {
            let (mut caller, _) = listener.accept().await?;
            let outcome = async { read::<Order>(&mut caller).await?.carry_out(&nodes).await }.await;
            // A caller that has left needs no answer.
            let _ = write(&mut caller, &outcome.map_err(|error| format!("{error:#}"))).await;
        }
    })
}

async fn write(stream: &mut UnixStream, message: &impl Serialize) -> Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).await?;
    Ok(stream.shutdown().await?)
}

async fn read<T: serde::de::DeserializeOwned>(stream: &mut UnixStream) -> Result<T> {
    let mut message = Vec::new();
    tokio::time::timeout(PATIENCE, stream.take(LONGEST_MESSAGE).read_to_end(&mut message))
        .await??;
    Ok(serde_json::from_slice(&message)?)
}

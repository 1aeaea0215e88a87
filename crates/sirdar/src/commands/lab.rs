//! `sirdar lab`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use sirdar_api::{access, report};
use sirdar_driver::{
    Severity,
    simulated::{Cure, Fault},
};
use sirdar_lab::{Action, Fleet, Lab, LabOptions, Order, Port};
use sirdar_npu::PhysicalId;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{output, runtime};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sirdar lab up --dir lab --nodes 910b=4,310p:dynamic=2
  sirdar lab fault --dir lab 910b-0 3                    break chip 3; a reset cures it
  sirdar lab fault --dir lab 910b-0 3 --reset fails      ...or no reset does
  sirdar lab fault --dir lab 910b-0 3 --clear            repair it
  sirdar lab restart --dir lab 910b-0 kubelet")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The lab's folder, for its kubeconfig, data and logs
    #[arg(long, global = true, default_value = "sirdar-lab", value_name = "DIR")]
    dir: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Start an empty cluster, print `ready`, and run until Ctrl-C
    Up(UpArgs),
    /// Make a chip fail, or repair it
    Fault(FaultArgs),
    /// Restart a node's agent or kubelet
    Restart { node: String, program: NodeProgram },
}

#[derive(clap::Args)]
struct UpArgs {
    /// PRODUCT[:MODE]=COUNT,... Products: 910, 910b, 910b-16, a3, 950, 310p, 310p-duo.
    /// Modes: static, dynamic, share (MindCluster); hard, soft (openFuyao)
    #[arg(long, default_value = "910b=4")]
    nodes: Fleet,
    /// Run no scheduler, and leave `sirdar control` to be run separately
    #[arg(long)]
    no_control: bool,
    /// Run kube-scheduler, for pods that name no scheduler, even with --no-control
    #[arg(long)]
    kube_scheduler: bool,
    /// Nodes in each super-pod of a3 or 950 [default: as many as the product allows]
    #[arg(long, value_name = "NODES", value_parser = clap::value_parser!(u16).range(1..))]
    super_pod_size: Option<u16>,
    /// The API server's port on loopback; 0 picks one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Where the tracker serves gRPC
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", conflicts_with = "no_control")]
    grpc: SocketAddr,
    /// Where the control plane serves health and metrics
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", conflicts_with = "no_control")]
    http: SocketAddr,
}

#[derive(clap::Args)]
struct FaultArgs {
    node: String,
    /// The chip's physical id, or its name such as Ascend910-3
    #[arg(value_parser = parse_chip)]
    chip: PhysicalId,
    /// The fault code [default: 8C03A000; with --clear, all codes]
    #[arg(long, value_name = "HEX", value_parser = parse_code)]
    code: Option<u32>,
    /// How the driver rates it, which decides its level if no fault table lists the code
    #[arg(long, value_enum, default_value = "critical", conflicts_with = "clear")]
    severity: Rating,
    /// What a reset does to it
    #[arg(long, value_enum, default_value = "works", conflicts_with = "clear")]
    reset: Reset,
    /// Repair the chip
    #[arg(long)]
    clear: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rating {
    Notice,
    Minor,
    Major,
    Critical,
}

#[derive(Clone, Copy, ValueEnum)]
enum Reset {
    /// Any reset cures it
    Works,
    /// The in-band reset fails, and the out-of-band one cures it
    OutOfBand,
    /// Every reset fails
    Fails,
    /// Every reset seems to work, and the fault is still there
    Returns,
}

#[derive(Clone, Copy, ValueEnum)]
enum NodeProgram {
    Agent,
    Kubelet,
}

pub fn run(Args { command, dir }: Args) -> Result<()> {
    let order = match command {
        Command::Up(args) => return runtime::block_on(up(&dir, args)),
        Command::Fault(args) => Order { action: args.action(), node: args.node },
        Command::Restart { node, program: NodeProgram::Agent } => {
            Order { node, action: Action::RestartAgent }
        }
        Command::Restart { node, program: NodeProgram::Kubelet } => {
            Order { node, action: Action::RestartKubelet }
        }
    };
    runtime::block_on(order.send(&dir))
}

async fn up(dir: &Path, args: UpArgs) -> Result<()> {
    let mut stop = std::pin::pin!(runtime::stop_signal()?);
    let ports = (Port::reserve(args.grpc)?, Port::reserve(args.http)?);
    let options = LabOptions {
        port: args.port,
        super_pod_size: args.super_pod_size,
        kube_scheduler: args.kube_scheduler || !args.no_control,
        ..LabOptions::new(dir, args.nodes)
    };
    let mut lab = tokio::select! {
        lab = Lab::start(&options) => lab?,
        () = &mut stop => return Ok(()),
    };

    let control = (!args.no_control).then(|| sirdar_control::Options {
        tracker: sirdar_tracker::Options { grpc: ports.0.address(), ..Default::default() },
        http: Some(ports.1.address()),
        rank_table_dir: lab.rank_table_dir(),
        ..Default::default()
    });
    let (cluster, guide) = (lab.connect_as(&access::CONTROL).await?, guide(&lab, control.as_ref()));
    let announce = async {
        if !args.no_control {
            while !is_ready(ports.1.address()).await {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        eprint!("{guide}");
        output::print("ready\n")?;
        std::future::pending().await
    };
    let work = async {
        match control {
            Some(options) => sirdar_control::run(cluster, options, std::future::pending()).await,
            None => std::future::pending().await,
        }
    };
    let outcome = tokio::select! {
        () = stop => Ok(()),
        error = lab.failure() => Err(error),
        outcome = work => outcome,
        outcome = announce => outcome,
    };
    lab.stop().await;
    outcome
}

/// What a user needs to know to go on.
fn guide(lab: &Lab, control: Option<&sirdar_control::Options>) -> String {
    let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    let mut lines = vec![
        format!(
            "The lab is up, with {} nodes. Ctrl-C stops it. In another shell:",
            lab.nodes().count()
        ),
        format!("  export KUBECONFIG={}", quoted(lab.kubeconfig())),
    ];
    let kubectl_dir = lab.kubectl().and_then(Path::parent);
    lines.extend(
        kubectl_dir.map(|dir| format!("  export PATH=\"$PATH\":{}  # for kubectl", quoted(dir))),
    );
    if let Some(sirdar_control::Options { tracker, http: Some(http), .. }) = control {
        let grpc = tracker.grpc;
        lines.push(format!("gRPC is at {grpc}, and metrics are at http://{http}/metrics"));
    }
    lines.join("\n") + "\n"
}

async fn is_ready(http: SocketAddr) -> bool {
    let mut reply = String::new();
    let ask = async {
        let mut stream = TcpStream::connect(http).await?;
        stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut reply).await
    };
    ask.await.is_ok() && reply.split(' ').nth(1) == Some("200")
}

impl FaultArgs {
    fn action(&self) -> Action {
        let Self { chip, code, .. } = *self;
        let severity = match self.severity {
            Rating::Notice => Severity::Notice,
            Rating::Minor => Severity::Minor,
            Rating::Major => Severity::Major,
            Rating::Critical => Severity::Critical,
        };
        let cure = match self.reset {
            Reset::Works => Cure::InBand,
            Reset::OutOfBand => Cure::OutOfBand,
            Reset::Fails => Cure::Never,
            Reset::Returns => Cure::Returns,
        };
        let fault = Fault { code: code.unwrap_or(Fault::DEFAULT_CODE), severity, cure };
        if self.clear { Action::Clear { chip, code } } else { Action::Raise { chip, fault } }
    }
}

fn parse_chip(text: &str) -> Result<PhysicalId, &'static str> {
    let id = text.parse().ok().or_else(|| report::chip_id(text));
    id.ok_or("give a number such as 3, or a name such as Ascend910-3")
}

fn parse_code(text: &str) -> Result<u32, &'static str> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    let code = u32::from_str_radix(digits, 16).ok().filter(|code| *code != 0);
    code.ok_or("give up to eight hexadecimal digits, not all zero, such as 80E01801")
}

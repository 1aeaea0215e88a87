//! Every gRPC call, from a client that is connected already. `HealthCheck` does nothing, and so is the floor.

use std::{
    collections::BTreeMap,
    path::Path,
    str::FromStr,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use serde_json::json;
use sirdar_api::{
    core::{Key, Timestamp},
    group::POD_GROUP,
    recovery::SUB_HEALTHY_STRATEGY,
    report::{self, ChipKind, Chips, DeviceReport},
    services::{
        fault::{self, fault_client::FaultClient},
        job::{self, job_client::JobClient},
        public_fault::{
            Fault, OCCUR, PubFaultInfo, PublicFaultRequest, VERSION,
            pub_fault_client::PubFaultClient,
        },
        recover::{self, recover_client::RecoverClient},
    },
};
use sirdar_npu::PhysicalId;
use sirdar_testkit::Kind;
use tokio::time::sleep;
use tonic::transport::Channel;

use super::{Bench, REST, each, median};

/// No more than a node has chips, as each round reports a fault in the next.
const ROUNDS: i32 = 7;
const JOB: &str = "uid-job0";
const MOST_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct Size {
    jobs: usize,
    pods: usize,
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let count = |text: &str| text.parse().ok().filter(|count| *count > 0);
        let read = |(jobs, pods)| Some(Self { jobs: count(jobs)?, pods: count(pods)? });
        text.split_once('x').and_then(read).ok_or("write JOBSxPODS, such as 100x8")
    }
}

/// The times of each call.
#[derive(Default)]
struct Times(BTreeMap<&'static str, Vec<Duration>>);

impl Times {
    async fn of<T, E: Into<anyhow::Error>>(
        &mut self,
        name: &'static str,
        call: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        sleep(REST / 5).await;
        let start = Instant::now();
        let reply = call.await.map_err(Into::into).context(name)?;
        self.0.entry(name).or_default().push(start.elapsed());
        Ok(reply)
    }
}

pub async fn run(sirdar: &Path, sizes: &[Size]) -> anyhow::Result<()> {
    let (mut heading, mut rows) = (String::new(), BTreeMap::<_, String>::new());
    for &Size { jobs, pods } in sizes {
        let mut bench = Bench::new(sirdar, jobs.max(pods)).await?;
        each((0..jobs.max(pods)).map(|node| report_healthy(&bench, node))).await?;
        bench.add_running_jobs(jobs, pods).await?;
        let labels = json!({"metadata": {"labels": {SUB_HEALTHY_STRATEGY: "hotSwitch"}}});
        bench.rig.patch(POD_GROUP, "job0", labels).await;
        let mut tracker = bench.tracker().await;
        let line = tracker.wait_for_log("serving gRPC on").await;
        let address = format!("http://{}", line.rsplit(' ').next().unwrap_or_default());
        let channel = Channel::from_shared(address)?.connect().await?;
        bench.completed(jobs).await?;
        sleep(REST * 20).await;

        let mut times = Times::default();
        for round in 0..ROUNDS {
            summaries(&mut times, &channel, jobs).await?;
            faults(&mut times, &channel, round).await?;
            recovery(&mut times, &channel).await?;
        }
        heading += &format!("{:>12}", format!("{jobs}x{pods}"));
        for (call, times) in times.0 {
            *rows.entry(call).or_default() += &format!("{:>12.2?}", median(times));
        }
    }
    println!("{:<64}{heading}", "median, for jobs x pods");
    rows.iter().for_each(|(call, times)| println!("{call:<64}{times}"));
    Ok(())
}

async fn report_healthy(bench: &Bench, node: usize) -> anyhow::Result<()> {
    let (client, name) = (bench.rig.cluster(), format!("n{node}"));
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    client.patch_status(Kind::NODE, &Key::cluster_wide(&name), &ready).await?;
    let chips = Chips { free: (0..8).map(PhysicalId).collect(), ..Chips::default() };
    let map = json!({
        "metadata": {"name": format!("{}{name}", report::DEVICE_PREFIX), "labels": {report::LABEL: "true"}},
        "data": {DeviceReport::KEY: DeviceReport::new(ChipKind::Ascend910, &chips, 1).to_json()},
    });
    Ok(client.create(Kind::CONFIG_MAP, report::DEVICE_NAMESPACE, &map).await.map(drop)?)
}

async fn summaries(times: &mut Times, channel: &Channel, jobs: usize) -> anyhow::Result<()> {
    let mut client = JobClient::new(channel.clone()).max_decoding_message_size(MOST_BYTES);
    let mut me = job::ClientInfo { role: job::ROLES[0].into(), ..Default::default() };
    me.client_id =
        times.of("Job/Register", client.register(me.clone())).await?.into_inner().client_id;
    let subscribe = client.subscribe_job_summary_signal(me.clone());
    let _open = times.of("Job/SubscribeJobSummarySignal", subscribe).await?;
    let snapshot = async {
        let mut lists = client.subscribe_job_summary_signal_list(me).await?.into_inner();
        let mut heard = Vec::new();
        while heard.len() < jobs {
            heard.extend(lists.message().await?.context("it ended")?.job_summary_signals);
        }
        ensure!(heard.iter().all(|job| job.job_status == "running" && !job.hccl_json.is_empty()));
        Ok(())
    };
    times.of("Job/SubscribeJobSummarySignalList, to its last job", snapshot).await
}

async fn faults(times: &mut Times, channel: &Channel, round: i32) -> anyhow::Result<()> {
    let mut client = FaultClient::new(channel.clone());
    let about = |id: &str| fault::ClientInfo { job_id: id.into(), role: format!("role{round}") };
    times.of("Fault/GetFaultMsgSignal, one job", client.get_fault_msg_signal(about(JOB))).await?;
    times.of("Fault/GetFaultMsgSignal, all nodes", client.get_fault_msg_signal(about(""))).await?;
    times.of("Fault/Register", client.register(about(JOB))).await?;
    let mut signals = client.subscribe_fault_msg_signal(about(JOB)).await?.into_inner();

    let (id, now) = (format!("fault-{round:04}"), Timestamp::now().as_millisecond());
    let fault = Fault {
        fault_id: id.clone(),
        fault_type: "NPU".into(),
        fault_code: "220001001".into(),
        fault_time: now,
        assertion: OCCUR.into(),
        influence: vec![PubFaultInfo {
            node_sn: "SN00000000".into(),
            device_ids: vec![round],
            ..Default::default()
        }],
        ..Fault::default()
    };
    let request = PublicFaultRequest {
        id,
        timestamp: now,
        version: VERSION.into(),
        resource: "CCAE".into(),
        faults: vec![fault],
    };
    let report = async {
        let reply = PubFaultClient::new(channel.clone()).send_public_fault(request).await?;
        ensure!(reply.get_ref().code == 0, "{reply:?}");
        while let Some(signal) = signals.message().await? {
            if signal.node_fault_info.iter().any(|node| node.fault_device.len() > round as usize) {
                return Ok(());
            }
        }
        anyhow::bail!("the stream ended")
    };
    times.of("PubFault/SendPublicFault, to the signal of a job's subscriber", report).await?;

    client.register(about(fault::ALL)).await?;
    let first = async {
        client.subscribe_fault_msg_signal(about(fault::ALL)).await?.into_inner().message().await
    };
    times.of("Fault/SubscribeFaultMsgSignal, all jobs, to its first signal", first).await.map(drop)
}

async fn recovery(times: &mut Times, channel: &Channel) -> anyhow::Result<()> {
    let mut client = RecoverClient::new(channel.clone());
    let me = recover::ClientInfo { job_id: JOB.into(), ..Default::default() };
    let replies = [
        times.of("Recover/HealthCheck", client.health_check(me.clone())).await?,
        times.of("Recover/Init", client.init(me.clone())).await?,
        times.of("Recover/Register", client.register(me.clone())).await?,
    ];
    ensure!(replies.iter().all(|reply| reply.get_ref().code == 0), "{replies:?}");
    let subscribe = client.subscribe_process_manage_signal(me);
    times.of("Recover/SubscribeProcessManageSignal", subscribe).await.map(drop)
}

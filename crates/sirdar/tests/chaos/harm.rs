//! What goes wrong.

use fastrand::Rng;
use serde_json::json;
use sirdar_api::core::Key;
use sirdar_driver::simulated::{Cure, Fault};
use sirdar_npu::PhysicalId;
use sirdar_testkit::Kind;

use crate::{NODES, Run, proxy::Mishap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    KillControl,
    KillAgent,
    RestartKubelet,
    RestartApiServer,
    ExpireWatches,
    RemoveNode,
    FailChip,
    FailChipForGood,
    CrashPod,
    Spoil(Mishap),
}

impl Harm {
    /// Fifty in a random order, so that even a short run has every kind.
    pub fn deck(rng: &mut Rng) -> Vec<Self> {
        let counts = [
            (Self::KillControl, 6),
            (Self::KillAgent, 5),
            (Self::RestartKubelet, 2),
            (Self::RestartApiServer, 1),
            (Self::ExpireWatches, 5),
            (Self::RemoveNode, 2),
            (Self::FailChip, 3),
            (Self::FailChipForGood, 2),
            (Self::CrashPod, 4),
        ];
        let counts = counts.into_iter().chain(Mishap::ALL.map(|mishap| (Self::Spoil(mishap), 4)));
        let mut deck: Vec<_> = counts.flat_map(|(harm, count)| vec![harm; count]).collect();
        rng.shuffle(&mut deck);
        deck
    }
}

impl Run {
    pub async fn inflict(&mut self, harm: Harm) {
        let (node, chip) = (NODES[self.rng.usize(..NODES.len())], PhysicalId(self.rng.u16(..8)));
        let server = self.rig.simulated(node);
        match harm {
            Harm::KillControl => self.control.restart(),
            Harm::KillAgent => server.restart_agent(),
            Harm::RestartKubelet => server.restart_kubelet().await.unwrap(),
            Harm::RestartApiServer => self.rig.control_plane().restart_api_server().await.unwrap(),
            Harm::ExpireWatches => self.proxies.iter().for_each(|proxy| proxy.expire_watches()),
            Harm::RemoveNode => {
                self.restore_node().await;
                self.rig.delete(Kind::NODE, node).await;
                self.vanished = Some(node);
            }
            // A second fault must not replace one that is to stay.
            Harm::FailChip if !self.broken.contains(&(node, chip)) => {
                server.chips().raise(chip, Fault::default()).unwrap()
            }
            Harm::FailChip | Harm::FailChipForGood => {
                server
                    .chips()
                    .raise(chip, Fault { cure: Cure::Never, ..Fault::default() })
                    .unwrap();
                self.broken.insert((node, chip));
            }
            Harm::CrashPod => self.crash_a_pod().await,
            Harm::Spoil(mishap) => {
                let [control, agents] = &self.proxies;
                [control, control, control, agents].iter().for_each(|proxy| proxy.spoil(mishap));
            }
        }
    }

    pub async fn restore_node(&mut self) {
        if let Some(node) = self.vanished.take() {
            self.rig.simulated(node).restart_kubelet().await.unwrap();
        }
    }

    async fn crash_a_pod(&mut self) {
        let (pods, pick) = (self.rig.list(Kind::POD).await, self.rng.usize(..));
        if let Some(name) =
            pods.get(pick % pods.len().max(1)).and_then(|pod| pod["metadata"]["name"].as_str())
        {
            let crash = json!({"metadata": {"annotations": {"sirdar/lab-exit": "0s:137"}}});
            // It may have gone since the list.
            let _ = self.rig.cluster().patch(Kind::POD, &Key::new("default", name), &crash).await;
        }
    }
}

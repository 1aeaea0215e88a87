//! Finds the Kubernetes programs: in the user's own folder, or in a cache that fills itself.

mod fetch;

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use self::fetch::Package;

/// Names a folder that holds the programs, so that nothing is downloaded.
pub const FOLDER_VARIABLE: &str = "SIRDAR_K8S_BIN";

/// A program that the lab or the tests run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubelet,
    Kubectl,
    Helm,
    Grpcurl,
}

const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    size: 23_939_076,
    programs: &["etcd"],
};
const SERVER: Package = Package {
    file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    size: 62_080_794,
    programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
};
const NODE: Package = Package {
    file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
    sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
    size: 41_702_021,
    programs: &["kubelet"],
};
const CLIENT: Package = Package {
    file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    size: 26_335_888,
    programs: &["kubectl"],
};
const HELM: Package = Package {
    file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    size: 14_583_884,
    programs: &["helm"],
};
const GRPCURL: Package = Package {
    file: "grpcurl-1.9.3-ha8f183a_1.conda",
    sha256: "b530fbffe1789d187be1679353475913514f7e206c96a416d39dfb578af34346",
    size: 7_071_681,
    programs: &["grpcurl"],
};

impl Program {
    /// The name of its file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Grpcurl => "grpcurl",
        }
    }

    /// Makes sure that all of `programs` are there, downloading the missing ones side by side.
    pub async fn prepare(programs: &[Self]) -> Result<()> {
        try_join_all(programs.iter().map(|program| program.path())).await.map(drop)
    }

    /// Where it is, after downloading it if need be.
    pub async fn path(self) -> Result<PathBuf> {
        if let Some(folder) = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) {
            let path = std::path::absolute(folder)?.join(self.name());
            if path.is_file() {
                return Ok(path);
            }
            // These two belong to no release of Kubernetes, so the pinned ones go with any.
            ensure!(
                matches!(self, Self::Helm | Self::Grpcurl),
                "{} does not exist: put it there, or unset {FOLDER_VARIABLE} to have it downloaded",
                path.display()
            );
        }
        ensure!(
            (env::consts::OS, env::consts::ARCH) == ("linux", "x86_64"),
            "{} is pinned for Linux on x86-64 only: put etcd, kube-apiserver, \
             kube-controller-manager and kubectl for {} in a folder, and name it in \
             {FOLDER_VARIABLE}",
            self.name(),
            env::consts::ARCH
        );
        let cache = dirs::cache_dir()
            .with_context(|| format!("no cache folder: set XDG_CACHE_HOME or {FOLDER_VARIABLE}"))?;
        let cache = cache.join("sirdar/programs");
        Ok(self.package().install(cache).await?.join(self.name()))
    }

    fn package(self) -> &'static Package {
        match self {
            Self::Etcd => &ETCD,
            Self::ApiServer | Self::ControllerManager | Self::Scheduler => &SERVER,
            Self::Kubelet => &NODE,
            Self::Kubectl => &CLIENT,
            Self::Helm => &HELM,
            Self::Grpcurl => &GRPCURL,
        }
    }
}

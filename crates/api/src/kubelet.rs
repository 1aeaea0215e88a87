//! The kubelet's two gRPC protocols for devices, and where it keeps their sockets.

/// The device-plugin protocol, `v1beta1`.
pub mod device_plugin {
    tonic::include_proto!("v1beta1");

    pub const VERSION: &str = "v1beta1";
    /// The folder, below the kubelet's own, of its registration socket and of every plugin's.
    pub const FOLDER: &str = "device-plugins";
    /// The registration socket, below the kubelet's folder.
    pub const SOCKET: &str = "device-plugins/kubelet.sock";
    pub const HEALTHY: &str = "Healthy";
    pub const UNHEALTHY: &str = "Unhealthy";
}

/// The pod-resources protocol, `v1`.
pub mod pod_resources {
    tonic::include_proto!("v1");

    /// Its socket, below the kubelet's folder.
    pub const SOCKET: &str = "pod-resources/kubelet.sock";
}

/// Where a kubelet keeps its files unless told otherwise.
pub const DEFAULT_FOLDER: &str = "/var/lib/kubelet";

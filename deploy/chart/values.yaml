image:
  # Required: where you pushed the image built from deploy/Containerfile.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One JSON object per log line.
jsonLogs: true

control:
  enabled: true
  # One leads; the others keep their caches warm.
  replicas: 2
  # Some of scheduler, jobs, tracker, recovery and serving. Empty means all.
  only: []
  # More arguments of `sirdar control`.
  args: []
  # The Service `clusterd-grpc-svc`, which training code looks for. Turn it off while clusterd's own exists.
  grpcService: true
  # A volume source for the rank-table files of jobs that mount a volume named `ranktable`. It must be the storage
  # that nodes have at /user/mindx-dl/ranktable, and user 9000 must be able to write there.
  rankTableVolume: {}
  resources:
    requests: {cpu: 200m, memory: 256Mi}
  nodeSelector: {}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}

agent:
  enabled: true
  # static, dynamic, share, hard or soft: see docs/vnpu.md.
  mode: static
  # How chips get into containers: auto, devices, cdi or runtime. See docs/agent.md.
  handover: auto
  # "off", "dry-run" or "on".
  hotReset: "off"
  # More arguments of `sirdar agent`.
  args: []
  kubeletDir: /var/lib/kubelet
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  # The label that MindCluster's set-up gives to nodes with chips.
  nodeSelector:
    workerselector: dls-worker-node
  # A node that is tainted for a fault still needs its agent.
  tolerations:
    - operator: Exists

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may call the tracker, and that may read metrics. Empty means anyone.
  grpcFrom: []
  metricsFrom: []

monitoring:
  # These two need the Prometheus operator.
  podMonitor: false
  rules: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Labels by which your Prometheus picks up monitors and rules.
  labels: {}

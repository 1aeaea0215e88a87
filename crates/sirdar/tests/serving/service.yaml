apiVersion: mindcluster.huawei.com/v1
kind: InferServiceSet
metadata:
  name: llm
spec:
  template:
    schedulingStrategy:
      type: Priority
    roles:
      - name: decode
        priority: 1
        replicas: 1
        workload: {apiVersion: apps/v1, kind: StatefulSet}
        metadata:
          labels: {infer.huawei.com/gang-schedule: "true"}
        spec:
          replicas: 2
          selector:
            matchLabels: {app: decode}
          template:
            metadata:
              creationTimestamp: null
              labels: {app: decode, fault-scheduling: external-force, fault-retry-times: "1"}
            spec:
              schedulerName: volcano
              containers:
                - name: decode
                  image: engine:1
                  resources:
                    limits: {huawei.com/Ascend910: 8}
      - name: prefill
        priority: 100
        replicas: 2
        workload: {apiVersion: apps/v1, kind: StatefulSet}
        spec:
          replicas: 1
          selector:
            matchLabels: {app: prefill}
          template:
            metadata:
              labels: {app: prefill, fault-scheduling: external-grace}
            spec:
              schedulerName: volcano
              containers:
                - name: prefill
                  image: engine:1
                  resources:
                    limits: {huawei.com/Ascend910: 4}
      - name: router
        priority: 256
        replicas: 1
        workload: {apiVersion: apps/v1, kind: Deployment}
        services:
          - name: front
            spec:
              selector: {app: router}
              ports: [{port: 80}]
        spec:
          replicas: 1
          selector:
            matchLabels: {app: router}
          template:
            metadata:
              labels: {app: router, fault-scheduling: external-force}
            spec:
              schedulerName: volcano
              containers:
                - name: router
                  image: router:1

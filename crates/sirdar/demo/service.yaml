# One service of three roles. A role starts when every role of a smaller priority is ready.
apiVersion: mindcluster.huawei.com/v1
kind: InferServiceSet
metadata:
  name: chat
spec:
  template:
    schedulingStrategy:
      type: Priority
    roles:
      - name: decode
        priority: 1
        replicas: 1
        workload: {apiVersion: apps/v1, kind: StatefulSet}
        spec:
          replicas: 1
          selector:
            matchLabels: {app: decode}
          template:
            metadata:
              labels: {app: decode}
            spec:
              schedulerName: volcano
              containers:
                - name: decode
                  image: example/decode
                  resources:
                    limits:
                      huawei.com/Ascend910: 4
      - name: prefill
        priority: 2
        replicas: 1
        workload: {apiVersion: apps/v1, kind: StatefulSet}
        spec:
          replicas: 1
          selector:
            matchLabels: {app: prefill}
          template:
            metadata:
              labels: {app: prefill}
            spec:
              schedulerName: volcano
              containers:
                - name: prefill
                  image: example/prefill
                  resources:
                    limits:
                      huawei.com/Ascend910: 2
      - name: router
        priority: 3
        replicas: 1
        workload: {apiVersion: apps/v1, kind: Deployment}
        spec:
          replicas: 1
          selector:
            matchLabels: {app: router}
          template:
            metadata:
              labels: {app: router}
            spec:
              schedulerName: volcano
              containers:
                - name: router
                  image: example/router

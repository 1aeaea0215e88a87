# Three pods of eight chips, and the ConfigMap that receives their rank table.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rings-config-pretrain
  labels:
    ring-controller.atlas: ascend-910b
data:
  hccl.json: '{"status":"initializing"}'
---
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: pretrain
  labels:
    framework: pytorch
spec:
  replicaSpecs:
    Master:
      template: &eight-chips
        spec:
          containers:
            - name: ascend
              image: example/train
              resources:
                limits:
                  huawei.com/Ascend910: 8
    Worker:
      replicas: 2
      template: *eight-chips

# Two pods of eight chips. A pod whose chip fails or turns slow is moved; the other stays.
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: finetune
  labels:
    framework: pytorch
    fault-scheduling: force
    pod-rescheduling: "on"
    subHealthyStrategy: forceExit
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
      replicas: 1
      template: *eight-chips

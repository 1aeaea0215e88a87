# Three pods that each get a quarter of a chip, cut by the driver.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ocr
spec:
  replicas: 3
  selector:
    matchLabels: {app: ocr}
  template:
    metadata:
      labels: {app: ocr}
      annotations:
        huawei.com/vnpu-mode: hard
    spec:
      schedulerName: volcano
      containers:
        - name: ocr
          image: example/ocr
          resources:
            limits:
              huawei.com/vnpu-number: 1
              huawei.com/vnpu-cores: 25

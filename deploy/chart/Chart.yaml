apiVersion: v2
name: sirdar
description: Scheduling, jobs, serving and fault handling for Huawei Ascend NPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.26.0-0"

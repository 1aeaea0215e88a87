# Written by `UPDATE_CHART=1 cargo test -p sirdar --test lab chart`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sirdar-control
  namespace: mindx-dl
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sirdar-control
rules:
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - update
  - delete
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - pods/binding
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - queues
  verbs:
  - get
  - list
  - watch
  - create
  - patch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - queues/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - persistentvolumes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - replicasets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - mindxdl.gitee.com
  resources:
  - ascendjobs
  verbs:
  - get
  - list
  - watch
  - delete
- apiGroups:
  - mindxdl.gitee.com
  resources:
  - ascendjobs/status
  verbs:
  - patch
- apiGroups:
  - batch.volcano.sh
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - delete
- apiGroups:
  - batch.volcano.sh
  resources:
  - jobs/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  verbs:
  - get
  - list
  - watch
  - create
  - delete
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - get
  - create
  - delete
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
  - create
  - patch
  - delete
- apiGroups:
  - mindcluster.huawei.com
  resources:
  - inferservicesets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - mindcluster.huawei.com
  resources:
  - inferservicesets/status
  verbs:
  - patch
- apiGroups:
  - mindcluster.huawei.com
  resources:
  - inferservices
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - mindcluster.huawei.com
  resources:
  - inferservices/status
  verbs:
  - patch
- apiGroups:
  - mindcluster.huawei.com
  resources:
  - instancesets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - mindcluster.huawei.com
  resources:
  - instancesets/status
  verbs:
  - patch
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
- apiGroups:
  - mindxdl.gitee.com
  resources:
  - ascendjobs/finalizers
  verbs:
  - update
- apiGroups:
  - batch.volcano.sh
  resources:
  - jobs/finalizers
  verbs:
  - update
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups/finalizers
  verbs:
  - update
- apiGroups:
  - mindcluster.huawei.com
  resources:
  - inferservicesets/finalizers
  verbs:
  - update
- apiGroups:
  - mindcluster.huawei.com
  resources:
  - inferservices/finalizers
  verbs:
  - update
- apiGroups:
  - mindcluster.huawei.com
  resources:
  - instancesets/finalizers
  verbs:
  - update
- apiGroups:
  - apps
  resources:
  - deployments/finalizers
  verbs:
  - update
- apiGroups:
  - apps
  resources:
  - replicasets/finalizers
  verbs:
  - update
- apiGroups:
  - apps
  resources:
  - statefulsets/finalizers
  verbs:
  - update
- apiGroups:
  - ""
  resources:
  - pods/finalizers
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sirdar-control
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: sirdar-control
subjects:
- kind: ServiceAccount
  name: sirdar-control
  namespace: mindx-dl
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sirdar-control
  namespace: mindx-dl
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sirdar-control
  namespace: mindx-dl
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sirdar-control
subjects:
- kind: ServiceAccount
  name: sirdar-control
  namespace: mindx-dl

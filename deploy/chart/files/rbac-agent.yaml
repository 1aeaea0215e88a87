# Written by `UPDATE_CHART=1 cargo test -p sirdar --test lab chart`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sirdar-agent
  namespace: mindx-dl
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sirdar-agent
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - nodes/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - patch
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sirdar-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: sirdar-agent
subjects:
- kind: ServiceAccount
  name: sirdar-agent
  namespace: mindx-dl
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sirdar-agent
  namespace: kube-system
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sirdar-agent
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sirdar-agent
subjects:
- kind: ServiceAccount
  name: sirdar-agent
  namespace: mindx-dl

apiVersion: v1
kind: ServiceAccount
metadata:
  name: shunter-coding
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shunter-coding
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shunter-coding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: shunter-coding
subjects:
  - kind: ServiceAccount
    name: shunter-coding

# Who may connect to what. Other namespaces are let in by a label:
#   shunter/clients: "true"      the gateway and NATS
#   shunter/monitoring: "true"   every worker's /metrics, and NATS's monitoring port
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nothing-else
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: workers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: shunter}
  ingress:
    - ports: [{port: 8700}]
      from:
        - namespaceSelector:
            matchLabels: {shunter/monitoring: "true"}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gateway
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: gateway}
  ingress:
    - ports: [{port: 8700}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: shunter-job}
        - namespaceSelector:
            matchLabels: {shunter/clients: "true"}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nats
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nats}
  ingress:
    - ports: [{port: 4222}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: shunter}
        - namespaceSelector:
            matchLabels: {shunter/clients: "true"}
    - ports: [{port: 6222}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: nats}
    - ports: [{port: 8222}]
      from:
        - namespaceSelector:
            matchLabels: {shunter/monitoring: "true"}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: keda}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: valkey
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: valkey}
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: shunter}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [executor, gateway, llm]}

# Nothing may connect to a job.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shunter-jobs-ingress
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: shunter-job
  policyTypes: [Ingress]
---
# Without `network = true`, a job reaches only DNS and the gateway's Pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shunter-jobs-egress
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: shunter-job
      shunter/network: closed
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: shunter
              app.kubernetes.io/component: gateway
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}

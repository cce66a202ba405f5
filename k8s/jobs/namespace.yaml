apiVersion: v1
kind: Namespace
metadata:
  name: shunter
  labels:
    pod-security.kubernetes.io/enforce: restricted

# For three nodes or more, with KEDA, a ReadWriteMany storage class, and a PostgreSQL of yours.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shunter
resources:
  - ../../base
  - scaling.yaml
replicas:
  - {name: gateway, count: 2} # It has no queue to scale on.
patches:
  - path: nats-apart.yaml

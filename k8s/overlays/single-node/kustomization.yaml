# For a cluster of one node: one replica of each worker, and a PostgreSQL of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shunter
resources:
  - ../../base
  - postgres.yaml
patches:
  # Pods on one node can share such a volume, and any storage class has it.
  - target: {kind: PersistentVolumeClaim}
    patch: |-
      - {op: replace, path: /spec/accessModes, value: [ReadWriteOnce]}

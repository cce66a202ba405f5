# Every worker, a three-node NATS and Valkey. Apply an overlay; see docs/how-to/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shunter
resources:
  - ../jobs
  - ../../deploy/nats
  - nats.yaml
  - valkey.yaml
  - workers.yaml
  - gateway.yaml
  - repositories.yaml
  - disruption-budgets.yaml
  - network-policies.yaml
configMapGenerator:
  - name: shunter
    files: [shunter.toml]
patches:
  - path: every-worker.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/name=shunter}

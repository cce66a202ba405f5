# What the coding worker needs to run agents as Jobs: kubectl apply -k k8s/jobs
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shunter
resources:
  - namespace.yaml
  - rbac.yaml
  - workspaces.yaml
  - network-policy.yaml

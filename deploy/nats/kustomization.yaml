# Gives k8s/base the files that Compose mounts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: nats
    files: [server.conf, cluster.conf, accounts.conf]

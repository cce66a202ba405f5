# Every coding worker mounts this at coding.workspaces_dir. A Job sees only its own clones.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shunter-workspaces
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi

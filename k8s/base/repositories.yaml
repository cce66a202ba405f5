# The projects' mirrors, which executors and coding workers share. It must support flock.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shunter-repositories
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}

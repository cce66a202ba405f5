# It holds only what may vanish, so it has one replica and no volume.
apiVersion: v1
kind: Service
metadata:
  name: valkey
spec:
  selector: {app.kubernetes.io/name: valkey}
  ports: [{name: valkey, port: 6379}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: valkey
spec:
  strategy: {type: Recreate} # Two at once would each count half of the requests.
  selector:
    matchLabels: {app.kubernetes.io/name: valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: valkey}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:9
          command: [valkey-server, --requirepass, $(REDISCLI_AUTH), --save, ""]
          args: [--maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
          ports: [{name: valkey, containerPort: 6379}]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: shunter, key: VALKEY_PASSWORD}}
          resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 384Mi}}
          livenessProbe:
            tcpSocket: {port: valkey}
          readinessProbe:
            exec: {command: [valkey-cli, -e, -p, "6379", ping]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}

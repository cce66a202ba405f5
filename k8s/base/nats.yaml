apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  clusterIP: None
  publishNotReadyAddresses: true # No node is ready until it has found another.
  selector: {app.kubernetes.io/name: nats}
  ports:
    - {name: client, port: 4222}
    - {name: cluster, port: 6222}
    - {name: monitor, port: 8222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nats}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nats
          image: nats:2.15-alpine
          command: [nats-server, -c, /etc/nats/cluster.conf]
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: SHUNTER
              valueFrom: {secretKeyRef: {name: shunter, key: NATS_PASSWORD}}
            - name: DEFAULT
              valueFrom: {secretKeyRef: {name: shunter, key: NATS_PASSWORD_DEFAULT}}
            - name: ROUTE
              valueFrom: {secretKeyRef: {name: shunter, key: NATS_ROUTE_PASSWORD}}
            # NATS parses a variable's value as config, hence the quotes.
            - {name: NATS_PASSWORD, value: '"$(SHUNTER)"'}
            - {name: NATS_PASSWORD_DEFAULT, value: '"$(DEFAULT)"'}
            - {name: ROUTE_PASSWORD, value: '"$(ROUTE)"'}
            - {name: CLIENT_ADVERTISE, value: '"$(POD_NAME).nats.shunter.svc:4222"'}
            - name: ROUTES
              value: >-
                ["nats://route:$(ROUTE)@nats-0.nats.shunter.svc:6222",
                "nats://route:$(ROUTE)@nats-1.nats.shunter.svc:6222",
                "nats://route:$(ROUTE)@nats-2.nats.shunter.svc:6222"]
            - {name: GOMEMLIMIT, value: 3500MiB}
          envFrom:
            - secretRef: {name: shunter-nats, optional: true}
          resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {memory: 4Gi}}
          # A node has started once its streams have caught up, so a rolling update waits for that.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            # Only the whole check sees a stream that refuses writes since its disk was full.
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 30
            failureThreshold: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: nats}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}

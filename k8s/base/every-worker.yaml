# What the Deployments in workers.yaml share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-worker
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8700"}
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: shunter}
          matchLabelKeys: [app.kubernetes.io/component]
      containers:
        - name: worker
          image: shunter:local
          ports: [{name: http, containerPort: 8700}]
          env:
            - name: NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: shunter, key: NATS_PASSWORD}}
            - name: SHUNTER_NATS_URL
              value: >-
                nats://shunter:$(NATS_PASSWORD)@nats-0.nats.shunter.svc:4222,
                nats://nats-1.nats.shunter.svc:4222,
                nats://nats-2.nats.shunter.svc:4222
            - {name: SHUNTER_NATS_REPLICAS, value: "3"}
            - {name: SHUNTER_CONFIG, value: /etc/shunter/shunter.toml}
            - {name: SHUNTER_GATEWAY_URL, value: "http://gateway.shunter.svc:8700"}
            - {name: SHUNTER_CODING__RUNNER, value: kubernetes}
            - {name: SHUNTER_CODING__WORKSPACES_DIR, value: /workspaces}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          # Not /readyz: a restart mends no outage of NATS or PostgreSQL.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/shunter, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: home, mountPath: /home/shunter}
      volumes:
        - {name: config, configMap: {name: shunter}}
        - {name: tmp, emptyDir: {}}
        - {name: home, emptyDir: {}}

# What is particular to each; every-worker.yaml adds the rest. An overlay or KEDA sets the replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
  labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: gateway}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: gateway}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 135 # Past its preStop and stop_write_seconds.
      containers:
        - name: worker
          args: [worker, gateway, --port, "8700"]
          resources: {requests: {cpu: 250m, memory: 192Mi}, limits: {memory: 1Gi}}
          env:
            - name: SHUNTER_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: shunter, key: SHUNTER_ADMIN_TOKEN}}
            - name: VALKEY_PASSWORD
              valueFrom: {secretKeyRef: {name: shunter, key: VALKEY_PASSWORD}}
            - {name: SHUNTER_REDIS_URL, value: "redis://:$(VALKEY_PASSWORD)@valkey:6379/0"}
          envFrom:
            - secretRef: {name: shunter-gateway, optional: true}
          # It serves on until the Service has stopped sending it requests.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: triage
  labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: triage}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: triage}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: triage}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          args: [worker, triage, --port, "8700"]
          resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 512Mi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: planner
  labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: planner}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: planner}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: planner}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          args: [worker, planner, --port, "8700"]
          resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 512Mi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: executor
  labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: executor}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: executor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: executor}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 135 # Past stop_seconds and stop_write_seconds.
      containers:
        - name: worker
          args: [worker, executor, --port, "8700"]
          resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 2Gi}}
          env:
            - name: SHUNTER_POSTGRES_URL
              valueFrom: {secretKeyRef: {name: shunter, key: POSTGRES_URL}}
            - name: VALKEY_PASSWORD
              valueFrom: {secretKeyRef: {name: shunter, key: VALKEY_PASSWORD}}
            - {name: SHUNTER_REDIS_URL, value: "redis://:$(VALKEY_PASSWORD)@valkey:6379/0"}
          envFrom:
            - secretRef: {name: shunter-executor, optional: true}
            - secretRef: {name: shunter-git, optional: true}
          volumeMounts:
            - {name: repositories, mountPath: /var/lib/shunter}
      volumes:
        - {name: repositories, persistentVolumeClaim: {claimName: shunter-repositories}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: approval
  labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: approval}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: approval}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: approval}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          args: [worker, approval, --port, "8700"]
          resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 512Mi}}
          envFrom:
            - secretRef: {name: shunter-approval, optional: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm
  labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: llm}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: llm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: llm}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 135 # Past stop_seconds and stop_write_seconds.
      containers:
        - name: worker
          args: [worker, llm, --port, "8700"]
          resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 1Gi}}
          env:
            - name: SHUNTER_POSTGRES_URL
              valueFrom: {secretKeyRef: {name: shunter, key: POSTGRES_URL}}
            - name: VALKEY_PASSWORD
              valueFrom: {secretKeyRef: {name: shunter, key: VALKEY_PASSWORD}}
            - {name: SHUNTER_REDIS_URL, value: "redis://:$(VALKEY_PASSWORD)@valkey:6379/0"}
          envFrom:
            - secretRef: {name: shunter-llm, optional: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coding
  labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: coding}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: coding}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: coding}
    spec:
      serviceAccountName: shunter-coding
      containers:
        - name: worker
          args: [worker, coding, --port, "8700"]
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
          envFrom:
            - secretRef: {name: shunter-coding, optional: true}
            - secretRef: {name: shunter-git, optional: true}
          volumeMounts:
            - {name: repositories, mountPath: /var/lib/shunter}
            - {name: workspaces, mountPath: /workspaces}
      volumes:
        - {name: repositories, persistentVolumeClaim: {claimName: shunter-repositories}}
        - {name: workspaces, persistentVolumeClaim: {claimName: shunter-workspaces}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ailog
  labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: ailog}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: ailog}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: ailog}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          args: [worker, ailog, --port, "8700"]
          resources: {requests: {cpu: 250m, memory: 192Mi}, limits: {memory: 1Gi}}
          env:
            - name: SHUNTER_POSTGRES_URL
              valueFrom: {secretKeyRef: {name: shunter, key: POSTGRES_URL}}

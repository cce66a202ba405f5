# Lag counts the messages in work too, and a replica takes 64 of a queue at once (`concurrency`).
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: nats
spec:
  configMapTargetRef:
    - {parameter: natsServerMonitoringEndpoint, name: nats-monitoring, key: endpoint}
    - {parameter: account, name: nats-monitoring, key: account}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nats-monitoring
data:
  endpoint: nats.shunter.svc:8222
  account: SHUNTER
---
# Never zero: it runs the schedules, and a schedule that is due makes no lag.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: triage
spec:
  scaleTargetRef: {name: triage}
  minReplicaCount: 2
  maxReplicaCount: 4
  triggers:
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_INBOX, consumer: inbox, lagThreshold: "48"}
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: triage, lagThreshold: "48"}
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: turns, lagThreshold: "48"}
---
# Never zero: it answers a cancel, and a request makes no lag.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: planner
spec:
  scaleTargetRef: {name: planner}
  minReplicaCount: 2
  maxReplicaCount: 4
  triggers:
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: planner, lagThreshold: "48"}
---
# Never zero: it answers for the memories.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: executor
spec:
  scaleTargetRef: {name: executor}
  minReplicaCount: 2
  maxReplicaCount: 8
  triggers:
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: executor, lagThreshold: "48"}
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: context, lagThreshold: "48"}
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: tools, lagThreshold: "48"}
---
# Never zero: it lists approvals and takes their answers.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: approval
spec:
  scaleTargetRef: {name: approval}
  minReplicaCount: 2
  maxReplicaCount: 4
  triggers:
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: approval, lagThreshold: "48"}
---
# Never zero: it answers for GPUs, costs and reservations. One replica serves a GPU's queue, so
# that queue's lag is no reason for more.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: llm
spec:
  scaleTargetRef: {name: llm}
  minReplicaCount: 2
  maxReplicaCount: 8
  triggers:
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: llm, lagThreshold: "48"}
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: calls, lagThreshold: "48"}
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: direct-foreground, lagThreshold: "48"}
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: direct-background, lagThreshold: "48"}
---
# Never zero: it answers for the lists of tasks and calls. It writes 500 events at once.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: ailog
spec:
  scaleTargetRef: {name: ailog}
  minReplicaCount: 2
  maxReplicaCount: 4
  triggers:
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: ailog, lagThreshold: "2000"}
---
# Zero is safe: it answers nothing, and a running job is an unacknowledged message, which is lag.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: coding
spec:
  scaleTargetRef: {name: coding}
  minReplicaCount: 0
  maxReplicaCount: 3
  pollingInterval: 5
  # The scaler fails until a first replica has made the consumers.
  initialCooldownPeriod: 300
  fallback: {failureThreshold: 3, replicas: 1}
  triggers:
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: coding, lagThreshold: "48"}
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: jobs, lagThreshold: "16"}
    - type: nats-jetstream
      authenticationRef: {name: nats}
      metadata: {stream: SHUNTER_LOG, consumer: commands, lagThreshold: "4"}

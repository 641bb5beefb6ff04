image:
  # No image is published: build one, and push it where your nodes can pull it.
  repository: reminder-operator
  # By default, the chart's appVersion. A digest wins over a tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs PostgreSQL, Cassandra or DynamoDB.
replicaCount: 1

# The namespaces to serve. Empty means all.
namespaces: []

# Keeps installations apart in a store, and is part of every firing's id. It cannot be changed later.
serviceId: reminders

store:
  # sqlite:////data/FILE, postgresql://USER@HOST/DATABASE, cassandra://HOST1,HOST2:9042/KEYSPACE or dynamodb://TABLE
  url: sqlite:////data/reminders.db
  # A Secret that holds the URL, password and all. If it has a name, it replaces `url`.
  urlSecret:
    name: ""
    key: uri
    # Added to the URL's own options, such as schema=reminders&partitions=64.
    options: ""
  # The second store, during a migration, in the same two ways.
  migrateTo: ""
  migrateToSecret:
    name: ""
    key: uri
    options: ""
  # Create missing tables at start.
  create: true
  # A Secret whose entries become variables, such as PGPASSWORD, AWS_* or REMINDERS_CASSANDRA_PASSWORD.
  credentialsSecret: ""
  # A Secret whose entries become files in /etc/reminders/store, such as certificates.
  filesSecret: ""
  # A Secret with the CA of PostgreSQL's certificate. It turns on sslmode=verify-full, unless the URL has a mode.
  caSecret:
    name: ""
    key: ca.crt

# The volume at /data, used while either store is SQLite. Uninstalling keeps it.
persistence:
  size: 5Gi
  storageClass: ""
  existingClaim: ""

rootKey:
  # Let the operator create the Secret <serviceId>-root-key. If false, you provide it.
  create: true

tls:
  # A Secret with tls.crt, tls.key and ca.crt turns on TLS for the API, health checks and metrics.
  secretName: ""
  # The name in that certificate that replicas check of each other. By default, <service>.<namespace>.svc.
  serverName: ""

limits:
  # Caps on each namespace, whatever its pools ask for: attempts in flight, and firings a second.
  namespaceConcurrency: null
  namespaceRate: null
  # Memory for the reminders that are due soon, shared fairly among namespaces. Keep it under a third of
  # resources.limits.memory.
  memoryBudget: 128Mi
  # Status writes a second.
  statusRate: 100

# What is kept of each namespace's firings. On SQLite, all namespaces together get a quarter of the volume.
ledger:
  # How long records are kept. At least 1m.
  history: 90d
  # The space for records, and as much again for dead letters. At least 8Mi.
  historySize: 256Mi
  # How long a firing that was given up can be replayed. At least 1h.
  deadLetters: 30d

# Call actor pods that use hostNetwork, and so any port of their nodes.
allowHostNetwork: false
# How often the store is read for what falls due. It does not limit precision.
tick: 5s
# How long a replica can be silent before failover starts.
leaseDuration: 5s
# How long a stopping replica waits for attempts in flight.
drainTimeoutSeconds: 30
# By default, 15 more than drainTimeoutSeconds.
terminationGracePeriodSeconds: null

log:
  level: info
  # Log every delivery, not only failures.
  deliveries: false

crds:
  # Install and upgrade the CRDs. Uninstalling keeps them.
  install: true

rbac:
  # The operator's own roles and bindings.
  create: true
  # Let the built-in view, edit and admin roles cover reminders.
  aggregate: true

serviceAccount:
  create: true
  name: ""
  annotations: {}

service:
  port: 8080
  annotations: {}
# Set where a pod's first address is IPv6.
ipv6: false

podDisruptionBudget:
  # Takes effect with more than one replica.
  enabled: true
  maxUnavailable: 1

networkPolicy:
  # Admit only other replicas, the served namespaces and `from`.
  enabled: false
  from: []
  # If set, let out only this, DNS, and traffic to other replicas and the served namespaces.
  # It must then cover the API server and the store.
  egress: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

prometheusRule:
  enabled: false
  # For the object, and for each alert.
  labels: {}
  alertLabels: {}
  # Names of alerts to leave out.
  disabled: []
  overdueSeconds: 60
  # Where your people can read docs/how-to/runbook.md.
  runbookUrl: ""

resources:
  requests:
    cpu: 200m
    memory: 256Mi
  # No CPU limit: a throttled process fires late.
  limits:
    memory: 1Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# By default, replicas prefer different nodes and zones.
topologySpreadConstraints: []
affinity: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""

fullnameOverride: ""
commonLabels: {}
podLabels: {}
podAnnotations: {}

# More for the container, such as OTEL_* variables.
env: []
extraArgs: []
extraVolumes: []
extraVolumeMounts: []

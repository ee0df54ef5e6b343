# False replaces Kyverno's background controller: install into Kyverno's namespace.
# True runs with no other part of Kyverno.
standalone: false

# Any of generate, mutate and cleanup. Empty means generate and mutate beside Kyverno, and all three
# standalone. With cleanup alone, the release stands in for Kyverno's cleanup controller.
controllers: []

# One replica leads. With more there is a disruption budget, and a standby takes over at once.
replicas: 1

image:
  # Where 'make image IMAGE=...' pushed it.
  repository: understudy
  # Empty means the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

crds:
  # Standalone only. A CRD that anything else installed is left alone, and uninstalling keeps all.
  install: true

serviceAccount:
  # False uses an account that exists, such as the one from Kyverno's chart.
  create: true
  # Empty means Kyverno's name for it, which is how its admission controller knows our writes.
  name: ""
  annotations: {}

# More rights come from any ClusterRole labelled rbac.kyverno.io/aggregate-to-background-controller
# or, with cleanup on, rbac.kyverno.io/aggregate-to-cleanup-controller.
rbac:
  create: true
  # Read and write ConfigMaps, ResourceQuotas, LimitRanges, NetworkPolicies, Ingresses, Roles and
  # RoleBindings. With cleanup on, a TTL label then works on these kinds too.
  defaultTargets: true
  # Read and write Secrets in every namespace.
  secrets: false
  # Read the common kinds through the built-in 'view' role, so that they can be triggers.
  view: true
  extraRules: []

settings:
  # The ConfigMaps of settings. Both are optional, and beside Kyverno both are Kyverno's.
  name: kyverno
  metricsName: kyverno-metrics
  # If not empty, the chart creates the first with this content. For example:
  #   resourceFilters: "[*/*,kube-system,*] [Event,*,*]"
  data: {}

policyExceptions:
  enabled: false
  # The one namespace whose exceptions count, or "*" for all.
  namespace: ""

# The rule types that get ephemeral reports. Standalone there is nothing to read them, so none do.
reporting: [generate, mutateExisting]

# Event reasons not to send.
omitEvents: [PolicyApplied, PolicySkipped]

logging:
  format: text
  verbosity: 2

# pprof listens on the pod's loopback interface, so only a port-forward reaches it.
profiling:
  enabled: true
  port: 6060

metrics:
  port: 8000

# The first two are rendered only in a cluster that has the Prometheus Operator's kinds.
monitoring:
  serviceMonitor:
    enabled: true
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: true
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

resources:
  requests:
    cpu: 100m
    memory: 64Mi
  limits:
    memory: 128Mi

# Null leaves the user and group to the platform, as OpenShift wants.
runAsUser: 65534

extraArgs: []
extraEnv: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# Empty prefers a different node for each replica.
affinity: {}

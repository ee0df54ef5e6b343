# The rights that the examples need beyond the chart's defaults. The labels hand them to the
# controller.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: understudy-examples:background
  labels:
    rbac.kyverno.io/aggregate-to-background-controller: "true"
rules:
  # pull-secret.yaml
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  # mutate-existing.yaml
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: understudy-examples:cleanup
  labels:
    rbac.kyverno.io/aggregate-to-cleanup-controller: "true"
rules:
  # deleting-policy.yaml
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]

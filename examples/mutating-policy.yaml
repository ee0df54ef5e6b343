# Mutation in CEL: ConfigMaps labelled example.com/backup=daily get a retention annotation. Those that
# exist get it at once, and later ones at the next hourly scan.
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata:
  name: backup-retention
spec:
  evaluation:
    admission: {enabled: false}
    mutateExisting: {enabled: true}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
    objectSelector:
      matchLabels: {example.com/backup: daily}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: |
          Object{metadata: Object.metadata{annotations: {"example.com/retention": "30d"}}}

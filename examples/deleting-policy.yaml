# Scheduled deletion in CEL: every hour, delete the Pods labelled example.com/one-off=true that have
# succeeded. It needs the rights in rbac.yaml.
apiVersion: policies.kyverno.io/v1
kind: DeletingPolicy
metadata:
  name: succeeded-one-offs
spec:
  schedule: "0 * * * *"
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
    objectSelector:
      matchLabels: {example.com/one-off: "true"}
  conditions:
    - name: succeeded
      expression: object.status.phase == 'Succeeded'

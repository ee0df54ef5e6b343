# Every night, delete the ConfigMaps labelled example.com/scratch=true whose state is "done".
apiVersion: kyverno.io/v2
kind: ClusterCleanupPolicy
metadata:
  name: finished-scratch
spec:
  schedule: "0 3 * * *"
  match:
    any:
      - resources:
          kinds: [ConfigMap]
          selector:
            matchLabels: {example.com/scratch: "true"}
  conditions:
    all:
      - key: "{{ target.data.state || '' }}"
        operator: Equals
        value: done

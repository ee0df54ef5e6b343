# When a ConfigMap labelled example.com/restarts=<name> changes, the Deployment of that name in the
# same namespace rolls out again. It needs the rights in rbac.yaml.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: restart-on-change
spec:
  rules:
    - name: stamp
      match:
        any:
          - resources:
              kinds: [ConfigMap]
              operations: [UPDATE]
              selector:
                matchExpressions: [{key: example.com/restarts, operator: Exists}]
      mutate:
        targets:
          - apiVersion: apps/v1
            kind: Deployment
            namespace: "{{ request.object.metadata.namespace }}"
            name: '{{ request.object.metadata.labels."example.com/restarts" }}'
        patchStrategicMerge:
          spec:
            template:
              metadata:
                annotations:
                  example.com/config-version: "{{ request.object.metadata.resourceVersion }}"

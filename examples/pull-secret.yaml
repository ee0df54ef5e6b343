# Every tenant's namespace gets a copy of one pull Secret. Change the source and the copies follow.
# It needs the rights in rbac.yaml.
apiVersion: v1
kind: Secret
metadata:
  name: example-pull-secret
  namespace: default
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example.com": {"username": "reader", "password": "not-a-real-one"}}}'
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pull-secret
spec:
  rules:
    - name: copy
      match:
        any:
          - resources:
              kinds: [Namespace]
              selector:
                matchExpressions: [{key: example.com/tenant, operator: Exists}]
      generate:
        apiVersion: v1
        kind: Secret
        namespace: "{{ request.object.metadata.name }}"
        name: pull-secret
        synchronize: true
        clone:
          namespace: default
          name: example-pull-secret

# Every namespace with the label gets a ConfigMap, a quota and a NetworkPolicy, and keeps them:
#
#   kubectl create namespace team-a
#   kubectl label namespace team-a example.com/tenant=a
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: namespace-defaults
spec:
  rules:
    - name: settings
      match:
        any:
          - resources:
              kinds: [Namespace]
              selector:
                matchExpressions: [{key: example.com/tenant, operator: Exists}]
      generate:
        apiVersion: v1
        kind: ConfigMap
        namespace: "{{ request.object.metadata.name }}"
        name: tenant-settings
        synchronize: true
        data:
          data:
            tenant: '{{ request.object.metadata.labels."example.com/tenant" }}'
            logLevel: info
    - name: quota
      match:
        any:
          - resources:
              kinds: [Namespace]
              selector:
                matchExpressions: [{key: example.com/tenant, operator: Exists}]
      generate:
        apiVersion: v1
        kind: ResourceQuota
        namespace: "{{ request.object.metadata.name }}"
        name: tenant-quota
        synchronize: true
        data:
          spec:
            hard:
              pods: "50"
              services.loadbalancers: "0"
    - name: network
      match:
        any:
          - resources:
              kinds: [Namespace]
              selector:
                matchExpressions: [{key: example.com/tenant, operator: Exists}]
      generate:
        apiVersion: networking.k8s.io/v1
        kind: NetworkPolicy
        namespace: "{{ request.object.metadata.name }}"
        name: same-namespace-only
        synchronize: true
        data:
          spec:
            podSelector: {}
            policyTypes: [Ingress]
            ingress:
              - from: [{podSelector: {}}]

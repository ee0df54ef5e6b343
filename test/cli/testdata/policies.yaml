# A policy of every kind.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: tenants}
spec:
  rules:
    - name: settings
      match: {any: [{resources: {kinds: [Namespace], selector: {matchLabels: {tenant: x}}}}]}
      generate:
        generateExisting: true
        synchronize: true
        apiVersion: v1
        kind: ConfigMap
        namespace: "{{ request.object.metadata.name }}"
        name: settings
        data: {data: {level: info, dropped: soon}}
    - name: copy
      match: {any: [{resources: {kinds: [Namespace], selector: {matchLabels: {tenant: x}}}}]}
      generate:
        generateExisting: true
        synchronize: true
        apiVersion: v1
        kind: Secret
        namespace: "{{ request.object.metadata.name }}"
        name: copy
        clone: {namespace: default, name: origin}
    - name: binding
      match: {any: [{resources: {kinds: [Namespace], selector: {matchLabels: {tenant: x}}}}]}
      generate:
        generateExisting: true
        synchronize: true
        apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        namespace: "{{ request.object.metadata.name }}"
        name: binding
        data:
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: first-role}
          subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: tenants}]
    - name: notes
      match: {any: [{resources: {kinds: [Namespace], selector: {matchLabels: {tenant: x}}}}]}
      generate:
        generateExisting: true
        synchronize: true
        apiVersion: v1
        kind: ConfigMap
        namespace: "{{ request.object.metadata.name }}"
        name: notes
        data: {data: {text: hello}}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: register}
spec:
  rules:
    - name: enrol
      match: {any: [{resources: {kinds: [Namespace], selector: {matchLabels: {tenant: x}}}}]}
      mutate:
        mutateExistingOnPolicyUpdate: true
        targets: [{apiVersion: v1, kind: ConfigMap, namespace: default, name: register}]
        patchStrategicMerge: {data: {"{{ request.object.metadata.name }}": enrolled}}
---
apiVersion: kyverno.io/v1
kind: Policy
metadata: {name: local, namespace: a}
spec:
  rules:
    - name: echo
      match: {any: [{resources: {kinds: [ConfigMap], names: [not-expired]}}]}
      generate: {generateExisting: true, apiVersion: v1, kind: ConfigMap, namespace: a, name: echo, data: {data: {k: v}}}
---
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata: {name: cel}
spec:
  evaluation: {synchronize: {enabled: true}, generateExisting: {enabled: true}}
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE, UPDATE]}]
    objectSelector: {matchLabels: {tenant: x}}
  generate:
    - expression: >-
        generator.Apply(object.metadata.name, [{"apiVersion": dyn("v1"), "kind": dyn("ConfigMap"),
        "metadata": dyn({"name": "cel"}), "data": dyn({"from": object.metadata.name})}])
---
apiVersion: policies.kyverno.io/v1
kind: NamespacedGeneratingPolicy
metadata: {name: cel-local, namespace: a}
spec:
  evaluation: {synchronize: {enabled: true}, generateExisting: {enabled: true}}
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}]
    objectSelector: {matchLabels: {patch: local}}
  generate:
    - expression: >-
        generator.Apply([{"apiVersion": dyn("v1"), "kind": dyn("ConfigMap"),
        "metadata": dyn({"name": "cel-local"}), "data": dyn({"from": object.metadata.name})}])
---
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata: {name: patch}
spec:
  evaluation: {admission: {enabled: false}, mutateExisting: {enabled: true}}
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}]
    objectSelector: {matchLabels: {patch: cluster}}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration: {expression: 'Object{metadata: Object.metadata{annotations: {"by": "cel"}}}'}
---
apiVersion: policies.kyverno.io/v1
kind: NamespacedMutatingPolicy
metadata: {name: patch-local, namespace: a}
spec:
  evaluation: {admission: {enabled: false}, mutateExisting: {enabled: true}}
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}]
    objectSelector: {matchLabels: {patch: local}}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration: {expression: 'Object{metadata: Object.metadata{annotations: {"by": "cel"}}}'}
---
apiVersion: kyverno.io/v2
kind: ClusterCleanupPolicy
metadata: {name: cluster-cleanup}
spec:
  schedule: "@every 1s"
  match: {any: [{resources: {kinds: [ConfigMap], selector: {matchLabels: {sweep: cluster-cleanup}}}}]}
---
apiVersion: kyverno.io/v2
kind: CleanupPolicy
metadata: {name: cleanup, namespace: a}
spec:
  schedule: "@every 1s"
  match: {any: [{resources: {kinds: [ConfigMap], selector: {matchLabels: {sweep: cleanup}}}}]}
---
apiVersion: policies.kyverno.io/v1
kind: DeletingPolicy
metadata: {name: deleting}
spec:
  schedule: "@every 1s"
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps]}]
    objectSelector: {matchLabels: {sweep: deleting}}
---
apiVersion: policies.kyverno.io/v1
kind: NamespacedDeletingPolicy
metadata: {name: namespaced-deleting, namespace: a}
spec:
  schedule: "@every 1s"
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps]}]
    objectSelector: {matchLabels: {sweep: namespaced-deleting}}

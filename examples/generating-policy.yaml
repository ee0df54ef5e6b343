# Generation in CEL: a namespace labelled example.com/size gets default limits for its containers.
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata:
  name: container-limits
spec:
  evaluation:
    synchronize: {enabled: true}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces]
        operations: [CREATE, UPDATE]
    objectSelector:
      matchExpressions: [{key: example.com/size, operator: Exists}]
  variables:
    - name: memory
      expression: "object.metadata.labels['example.com/size'] == 'large' ? '2Gi' : '256Mi'"
  generate:
    - expression: |
        generator.Apply(object.metadata.name, [{
          "apiVersion": dyn("v1"),
          "kind": dyn("LimitRange"),
          "metadata": dyn({"name": "container-limits"}),
          "spec": dyn({"limits": [{"type": dyn("Container"), "default": dyn({"memory": variables.memory})}]})
        }])

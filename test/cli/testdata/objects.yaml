# What the cluster holds before the policies in policies.yaml first run.
apiVersion: v1
kind: Secret
metadata: {name: origin, namespace: default}
stringData: {token: abcdef}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: b, labels: {team: b}}
data: {level: debug, stray: "1"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: register, namespace: default}
data: {first: "1"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: patched, namespace: a, labels: {patch: cluster}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: patched-already, namespace: a, labels: {patch: cluster}, annotations: {by: cel}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: patched-locally, namespace: a, labels: {patch: local}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: expired, namespace: a, labels: {cleanup.kyverno.io/ttl: "2020-01-01"}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: expired-and-kept, namespace: a, labels: {cleanup.kyverno.io/ttl: "2020-01-01", understudy/keep: "true"}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: not-expired, namespace: a, labels: {cleanup.kyverno.io/ttl: 9h}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: swept-1, namespace: a, labels: {sweep: cluster-cleanup}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: swept-2, namespace: a, labels: {sweep: cleanup}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: swept-3, namespace: a, labels: {sweep: deleting}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: swept-4, namespace: a, labels: {sweep: namespaced-deleting}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: out-of-reach, namespace: b, labels: {sweep: cleanup}}

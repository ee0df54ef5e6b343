# An object with this label is deleted that long after its creation. It takes no policy, only the
# cleanup controller and the rights to list, watch and delete the kind.
apiVersion: v1
kind: ConfigMap
metadata:
  name: example-short-lived
  namespace: default
  labels:
    cleanup.kyverno.io/ttl: 20s
data:
  note: This is about to expire.

{{- /*
The CRDs are templates, not files in crds/, so that upgrades reach them and each can be skipped.
One that this release does not own is someone else's, most likely Kyverno's.
*/}}
{{- if and .Values.standalone .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $live }}
{{- $ours := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if or (not $live) $ours }}
{{- /* Deleting a CRD deletes every policy of its kind. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}

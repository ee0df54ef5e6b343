{{/* The controllers that run, joined by commas. */}}
{{- define "understudy.controllers" -}}
{{- join "," .Values.controllers | default (ternary "generate,mutate,cleanup" "generate,mutate" .Values.standalone) -}}
{{- end }}

{{/* Kyverno's name for the controller that the release stands in for. It names the Lease. */}}
{{- define "understudy.identity" -}}
kyverno-{{ ternary "cleanup" "background" (eq (include "understudy.controllers" .) "cleanup") }}-controller
{{- end }}

{{- define "understudy.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "understudy.identity" .) -}}
{{- end }}

{{- define "understudy.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{- define "understudy.selector" -}}
app.kubernetes.io/name: understudy
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "understudy.labels" -}}
{{ include "understudy.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "understudy.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "understudy.serviceAccount" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}

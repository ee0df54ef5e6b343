{{- with .Values.settings.data }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Values.settings.name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "understudy.labels" $ | nindent 4 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}

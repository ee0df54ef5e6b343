apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-metrics
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "understudy.labels" . | nindent 4 }}
spec:
  # A pod that is not ready is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "understudy.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.metrics.port }}
      targetPort: metrics

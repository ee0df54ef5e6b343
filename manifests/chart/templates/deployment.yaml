apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "understudy.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "understudy.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "understudy.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "understudy.serviceAccount" . }}
      automountServiceAccountToken: true
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- with .Values.runAsUser }}
        runAsUser: {{ int64 . }}
        runAsGroup: {{ int64 . }}
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: {{ include "understudy.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- if .Values.standalone }}
            - --standalone
            {{- end }}
            - --controllers={{ include "understudy.controllers" . }}
            - --enableReporting={{ if not .Values.standalone }}{{ join "," .Values.reporting }}{{ end }}
            - --omitEvents={{ join "," .Values.omitEvents }}
            - --enablePolicyException={{ .Values.policyExceptions.enabled }}
            {{- with .Values.policyExceptions.namespace }}
            - --exceptionNamespace={{ . }}
            {{- end }}
            - --loggingFormat={{ .Values.logging.format }}
            - --v={{ .Values.logging.verbosity }}
            - --metricsPort={{ .Values.metrics.port }}
            {{- if .Values.profiling.enabled }}
            - --profile
            - --profilePort={{ .Values.profiling.port }}
            {{- end }}
            {{- with .Values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: KYVERNO_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: KYVERNO_POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: KYVERNO_SERVICEACCOUNT_NAME
              value: {{ include "understudy.serviceAccount" . | quote }}
            - name: INIT_CONFIG
              value: {{ .Values.settings.name | quote }}
            - name: METRICS_CONFIG
              value: {{ .Values.settings.metricsName | quote }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: apicall-token
              mountPath: /var/run/secrets/kyverno/apicall
              readOnly: true
      volumes:
        # Service calls carry this token. Its audience keeps the API server from accepting it.
        - name: apicall-token
          projected:
            sources:
              - serviceAccountToken:
                  path: token
                  audience: kyverno-svc.kyverno.io
                  expirationSeconds: 3600
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 1
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "understudy.selector" . | nindent 20 }}
        {{- end }}

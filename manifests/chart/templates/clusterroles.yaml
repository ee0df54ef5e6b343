{{- if .Values.rbac.create }}
{{- $controllers := include "understudy.controllers" . }}
{{- $cleanup := contains "cleanup" $controllers }}
{{- $background := ne $controllers "cleanup" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}:core
  labels:
    {{- include "understudy.labels" . | nindent 4 }}
rules:
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies, policies, clustercleanuppolicies, cleanuppolicies, policyexceptions, globalcontextentries]
    verbs: [get, list, watch]
  - apiGroups: [policies.kyverno.io]
    resources:
      - generatingpolicies
      - namespacedgeneratingpolicies
      - mutatingpolicies
      - namespacedmutatingpolicies
      - deletingpolicies
      - namespaceddeletingpolicies
      - policyexceptions
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # To tell a kind that is gone from one that is only unreachable.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- if $background }}
  # Listed only to count them, as reports stop when too many wait.
  - apiGroups: [reports.kyverno.io]
    resources: [ephemeralreports, clusterephemeralreports]
    verbs: [create, list]
  {{- end }}
  {{- if .Values.standalone }}
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies/status, policies/status]
    verbs: [update]
  - apiGroups: [policies.kyverno.io]
    resources:
      - generatingpolicies/status
      - namespacedgeneratingpolicies/status
      - mutatingpolicies/status
      - namespacedmutatingpolicies/status
    verbs: [update]
  {{- end }}
  {{- if or .Values.standalone $cleanup }}
  # The status of a scheduled policy holds the time of its last run.
  - apiGroups: [kyverno.io]
    resources: [clustercleanuppolicies/status, cleanuppolicies/status]
    verbs: [update]
  - apiGroups: [policies.kyverno.io]
    resources: [deletingpolicies/status, namespaceddeletingpolicies/status]
    verbs: [update]
  {{- end }}
  {{- if $background }}
  - apiGroups: [kyverno.io]
    resources: [updaterequests]
    verbs: [get, list, watch, update, delete]
  - apiGroups: [kyverno.io]
    resources: [updaterequests/status]
    verbs: [update, patch]
  {{- end }}
{{- $roles := dict "core" (print .Release.Name ":core") "aggregated" (print .Release.Name ":aggregated") }}
{{- if or .Values.rbac.defaultTargets .Values.rbac.secrets .Values.rbac.extraRules }}
{{- $_ := set $roles "targets" (print .Release.Name ":targets") }}
{{- $verbs := ternary "[get, list, watch, create, update, patch, delete]" "[get, list, watch, delete]" $background }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}:targets
  labels:
    {{- include "understudy.labels" . | nindent 4 }}
rules:
  {{- if .Values.rbac.defaultTargets }}
  - apiGroups: [""]
    resources: [configmaps, resourcequotas, limitranges]
    verbs: {{ $verbs }}
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies, ingresses]
    verbs: {{ $verbs }}
  # Without escalate and bind, these can hand out only rights that the account has.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: {{ $verbs }}
  {{- end }}
  {{- if .Values.rbac.secrets }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: {{ $verbs }}
  {{- end }}
  {{- with .Values.rbac.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}:aggregated
  labels:
    {{- include "understudy.labels" . | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
    {{- if $background }}
    - matchLabels:
        rbac.kyverno.io/aggregate-to-background-controller: "true"
    {{- end }}
    {{- if $cleanup }}
    - matchLabels:
        rbac.kyverno.io/aggregate-to-cleanup-controller: "true"
    {{- end }}
{{- if .Values.rbac.view }}
{{- $_ := set $roles "view" "view" }}
{{- end }}
{{- range $suffix, $role := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $.Release.Name }}:{{ $suffix }}
  labels:
    {{- include "understudy.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role }}
{{ include "understudy.subjects" $ }}
{{- end }}
{{- end }}

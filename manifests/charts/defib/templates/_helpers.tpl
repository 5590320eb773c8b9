{{/* Names are fixed: a cluster has one defib, and its admission policies name its accounts. */}}
{{- define "defib.labels" -}}
app.kubernetes.io/name: defib
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "defib.image" -}}
{{- $version := print ":" (.Values.image.tag | default .Chart.AppVersion) }}
{{- with .Values.image.digest }}{{ $version = print "@" . }}{{ end -}}
image: {{ print .Values.image.repository $version | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* A pod's labels. The site's cannot replace those that select the pod. */}}
{{- define "defib.podLabels" -}}
{{ include "defib.labels" .component }}
{{- range $key, $value := omit (.values.podLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/component" }}
{{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}

{{- define "defib.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* What lifts a fence must be able to start behind one, or a one-node cluster would stay closed. */}}
{{- define "defib.placement" -}}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
priorityClassName: {{ quote .Values.reconciler.priorityClassName }}
nodeSelector: {{ toJson .Values.reconciler.nodeSelector }}
{{- with .Values.reconciler.affinity }}
affinity: {{ toJson . }}
{{- end }}
securityContext: {runAsNonRoot: true}
tolerations:
  - {key: defib.dev/recovery, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
  {{- range .Values.reconciler.tolerations }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* A service account, bound to the ClusterRole of the same name. */}}
{{- define "defib.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .name }}
  namespace: {{ .namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .name }}, namespace: {{ .namespace }}}
{{- end }}

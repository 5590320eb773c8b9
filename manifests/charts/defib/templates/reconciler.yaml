{{- $webhook := .Values.reconciler.webhook | default dict }}
{{- /* A value that is missing, as after `helm upgrade --reuse-values`, means on. */}}
{{- $firmwareUpdates := ne (toString .Values.reconciler.firmwareUpdates) "false" }}
{{- $driverUpgrades := ne (toString .Values.reconciler.driverUpgrades) "false" }}
{{- $dpuSets := ne (toString .Values.reconciler.dpuSets) "false" -}}
{{ include "defib.account" (dict "name" "defib-reconciler" "namespace" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: defib-reconciler
rules:
  - {apiGroups: [defib.dev], resources: [gpurecoveryplans, recoveryapprovals, recoveryrequests], verbs: [get, list, watch]}
  - {apiGroups: [defib.dev], resources: [gpurecoveryplans/status, recoveryapprovals/status, recoveryrequests/status], verbs: [patch]}
  # To label requests that have finished, and to delete the oldest of those that the defib command made.
  - {apiGroups: [defib.dev], resources: [recoveryrequests], verbs: [patch, delete]}
  # It deletes none. Some clusters ask for that right before an owner reference may be set.
  - {apiGroups: [defib.dev], resources: [noderecoveries], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [get, list, create, delete]}
  # To see whether Kernel Module Management would unload a GPU's driver from a fenced node.
  - {apiGroups: [kmm.sigs.x-k8s.io], resources: [modules], verbs: [list]}
  # To see whether cluster-autoscaler runs, which must not copy defib's taint.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- if $firmwareUpdates }}
  - {apiGroups: [defib.dev], resources: [gpufirmwareupdates], verbs: [get, list, watch]}
  - {apiGroups: [defib.dev], resources: [gpufirmwareupdates/status], verbs: [patch]}
  {{- end }}
  {{- if $driverUpgrades }}
  - {apiGroups: [defib.dev], resources: [driverupgrades], verbs: [get, list, watch]}
  - {apiGroups: [defib.dev], resources: [driverupgrades/status], verbs: [patch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
  {{- end }}
  {{- if $dpuSets }}
  - {apiGroups: [defib.dev], resources: [dpusets], verbs: [get, list, watch]}
  # For the finalizer that keeps one while it is in use.
  - {apiGroups: [defib.dev], resources: [bfbs, dpuflavors, dpuclusters], verbs: [get, list, watch, patch]}
  - {apiGroups: [defib.dev], resources: [dpus], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [defib.dev], resources: [dpusets/status, bfbs/status, dpuflavors/status, dpuclusters/status, dpus/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: defib-reconciler
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [defib-ledger], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [defib-coverage], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [defib-reconciler], verbs: [get, patch, update]}
  {{- with and $dpuSets .Values.reconciler.secrets }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
  {{- end }}
  {{- with and $dpuSets .Values.reconciler.kamajiClusters }}
  {{- $secrets := list }}
  {{- range . }}
  {{- $secrets = append $secrets (print . "-admin-kubeconfig") }}
  {{- end }}
  - {apiGroups: [kamaji.clastix.io], resources: [tenantcontrolplanes], resourceNames: {{ toJson . }}, verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [services], resourceNames: {{ toJson . }}, verbs: [get, create, patch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson $secrets }}, verbs: [get]}
  {{- end }}
  # In case someone deletes one. A right to create cannot be limited by name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: defib-reconciler
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: defib-reconciler}
subjects:
  - {kind: ServiceAccount, name: defib-reconciler, namespace: {{ .Release.Namespace }}}
---
# The reconciler fills these three. They are here so that they go when the chart does.
apiVersion: v1
kind: ConfigMap
metadata:
  name: defib-ledger
  namespace: {{ .Release.Namespace }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: defib-coverage
  namespace: {{ .Release.Namespace }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: defib-reconciler
  namespace: {{ .Release.Namespace }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: defib-reconciler
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "defib.labels" "reconciler" | nindent 4 }}
spec:
  replicas: {{ .Values.reconciler.replicas }}
  selector:
    matchLabels:
      {{- include "defib.labels" "reconciler" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "defib.podLabels" (dict "component" "reconciler" "values" .Values.reconciler) | nindent 8 }}
      {{- with .Values.reconciler.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: defib-reconciler
      {{- include "defib.placement" . | nindent 6 }}
      containers:
        - name: reconciler
          {{- include "defib.image" . | nindent 10 }}
          command:
            - defib-reconciler
            - run
            - --namespace={{ .Release.Namespace }}
            - --max-unavailable={{ .Values.reconciler.maxUnavailable }}
            {{- if .Values.reconciler.trustDeviceTaints }}
            - --trust-device-taints
            {{- end }}
            {{- if not $firmwareUpdates }}
            - --firmware-updates=false
            {{- end }}
            {{- if not $driverUpgrades }}
            - --driver-upgrades=false
            {{- end }}
            {{- if not $dpuSets }}
            - --dpu-sets=false
            {{- end }}
            - --metrics-address={{ ternary "[::]" "0.0.0.0" .Values.ipv6 }}:9475
            {{- if $webhook.secret }}
            - --webhook-secret=/etc/defib/webhook
            - --webhook-format={{ $webhook.format | default "json" }}
            {{- end }}
            {{- range .Values.reconciler.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.reconciler.env }}
          env:
            {{- range $name, $value := . }}
            - {name: {{ quote $name }}, value: {{ replace "$" "$$" $value | toJson }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 9475}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.reconciler.resources }}
          securityContext:
            {{- include "defib.unprivileged" . | nindent 12 }}
          {{- if or $webhook.secret .Values.reconciler.extraVolumeMounts }}
          volumeMounts:
            {{- if $webhook.secret }}
            - {name: webhook, mountPath: /etc/defib/webhook, readOnly: true}
            {{- end }}
            {{- range .Values.reconciler.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
          {{- end }}
      {{- if or $webhook.secret .Values.reconciler.extraVolumes }}
      volumes:
        {{- with $webhook.secret }}
        # One that is missing must not stop repairs.
        - name: webhook
          secret: {secretName: {{ quote . }}, optional: true}
        {{- end }}
        {{- range .Values.reconciler.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}

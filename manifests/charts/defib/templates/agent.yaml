{{ include "defib.account" (dict "name" "defib-agent" "namespace" .Release.Namespace) }}
---
# An admission policy narrows the writes to the agent's own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: defib-agent
rules:
  - {apiGroups: [defib.dev], resources: [noderecoveries], verbs: [get, list, watch, create]}
  - {apiGroups: [defib.dev], resources: [noderecoveries/status], verbs: [get, patch]}
  - {apiGroups: [defib.dev], resources: [devicehistories], verbs: [get, create, patch]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: defib-hooks
  namespace: {{ .Release.Namespace }}
data: {{ toJson .Values.agent.hooks }}
{{- with .Values.agent.caBundle }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: defib-ca
  namespace: {{ $.Release.Namespace }}
data:
  ca.crt: {{ toJson . }}
{{- end }}
{{- with .Values.agent.signatures }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: defib-signatures
  namespace: {{ $.Release.Namespace }}
data:
  signatures.yaml: |
    apiVersion: defib.dev/v1alpha1
    kind: FaultSignatures
    metadata: {name: chart}
    spec:
      rules:
        {{- range . }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- $tools := .Values.agent.toolImage | sha256sum | trunc 16 }}
{{- /* A state folder keeps the simulated host that it was first given, so each vendor has its own folder. */}}
{{- $vendor := toString .Values.simulate }}
{{- $state := "/var/lib/defib" }}
{{- if .Values.simulate }}
{{- $state = has $vendor (list "true" "intel") | ternary "" (print "-" $vendor) | print $state "-simulated" }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: defib-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "defib.labels" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "defib.labels" "agent" | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "defib.podLabels" (dict "component" "agent" "values" .Values.agent) | nindent 8 }}
      annotations:
        {{- range $key, $value := .Values.agent.podAnnotations }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
        defib.dev/config-checksum: {{ list .Values.agent.hooks .Values.agent.caBundle | toJson | sha256sum }}
        {{- with .Values.agent.signatures }}
        defib.dev/signatures-checksum: {{ toJson . | sha256sum }}
        {{- end }}
    spec:
      serviceAccountName: defib-agent
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ quote .Values.agent.priorityClassName }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.agent.nodeSelector | toJson }}
      {{- with .Values.agent.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      tolerations: {{ toJson .Values.agent.tolerations }}
      # An agent ends a reset that it has begun. If it is killed first, the next one ends it from the journal.
      terminationGracePeriodSeconds: 120
      {{- if not .Values.simulate }}
      # To see every process that holds a card.
      hostPID: true
      {{- end }}
      {{- with .Values.agent.toolImage }}
      # To the node, since a flash outlives the pod that began it.
      initContainers:
        - name: tools
          image: {{ quote . }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [sh, -ec, {{ $.Files.Get "files/copy-tools.sh" | toJson }}, copy-tools, {{ quote $tools }}]
          resources: {{ toJson $.Values.agent.resources }}
          securityContext: {runAsUser: 0, readOnlyRootFilesystem: true, privileged: {{ not $.Values.simulate }}}
          volumeMounts:
            - {name: state, mountPath: /defib/tools, subPath: tools}
            # In place of the agent's token, which must not be copied.
            - {name: scratch, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            {{- if not $.Values.simulate }}
            - {name: lock, mountPath: /defib/run, readOnly: true}
            {{- end }}
      {{- end }}
      containers:
        - name: agent
          {{- include "defib.image" . | nindent 10 }}
          command:
            - defib-agent
            - run
            - --node-name=$(NODE_NAME)
            - --metrics-address={{ ternary "[::]" "0.0.0.0" .Values.ipv6 }}:9474
            # The reconciler reads this pod's readiness, which costs no write.
            - --heartbeat-seconds=0
            {{- if .Values.agent.toolImage }}
            - --tool-root=/tools
            {{- end }}
            {{- if .Values.simulate }}
            - --simulate{{ if ne $vendor "true" }}={{ $vendor }}{{ end }}
            {{- else }}
            {{- range .Values.agent.toolRoots }}
            - {{ print "--tool-root=/proc/1/root" (clean .) | quote }}
            {{- end }}
            - --tool-root=/proc/1/root
            {{- end }}
            {{- if .Values.agent.dryRun }}
            - --dry-run
            {{- end }}
            {{- range .Values.agent.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- range $name, $value := .Values.agent.env }}
            - {name: {{ quote $name }}, value: {{ replace "$" "$$" $value | toJson }}}
            {{- end }}
          # The default is in /dev, which is the host's here.
          terminationMessagePath: /tmp/termination-log
          ports:
            - {name: metrics, containerPort: 9474}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            runAsUser: 0
            {{- if .Values.simulate }}
            {{- include "defib.unprivileged" . | nindent 12 }}
            {{- else }}
            privileged: true
            readOnlyRootFilesystem: true
            {{- end }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/defib}
            - {name: hooks, mountPath: /etc/defib/hooks}
            - {name: scratch, mountPath: /tmp}
            {{- if not .Values.simulate }}
            - {name: lock, mountPath: /run/defib}
            - {name: sys, mountPath: /sys}
            - {name: dev, mountPath: /dev}
            {{- end }}
            {{- range $index, $name := .Values.agent.secrets }}
            - {name: secret-{{ $index }}, mountPath: /etc/defib/secrets/{{ $name }}, readOnly: true}
            {{- end }}
            {{- if .Values.agent.caBundle }}
            - {name: ca, mountPath: /etc/defib/ca.crt, subPath: ca.crt}
            {{- end }}
            {{- if .Values.agent.signatures }}
            - {name: signatures, mountPath: /etc/defib/signatures.yaml, subPath: signatures.yaml}
            {{- end }}
            {{- if .Values.agent.firmwareVolume }}
            - {name: firmware, mountPath: /var/lib/defib/firmware, readOnly: true}
            {{- end }}
            {{- if .Values.agent.toolImage }}
            - {name: state, mountPath: /tools, subPath: tools/{{ $tools }}}
            - {name: state, mountPath: /tools/var/lib/defib/cache, subPath: cache, readOnly: true}
            {{- if not .Values.simulate }}
            - {name: sys, mountPath: /tools/sys}
            - {name: dev, mountPath: /tools/dev}
            - {name: proc, mountPath: /tools/proc}
            {{- end }}
            {{- end }}
            {{- range .Values.agent.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: {{ $state }}, type: DirectoryOrCreate}
        - name: hooks
          configMap: {name: defib-hooks, defaultMode: 0755}
        - name: scratch
          emptyDir: {}
        {{- range $index, $name := .Values.agent.secrets }}
        # One that is missing must not stop detection.
        - name: secret-{{ $index }}
          secret: {secretName: {{ quote $name }}, defaultMode: 0400, optional: true}
        {{- end }}
        {{- if .Values.agent.caBundle }}
        - name: ca
          configMap: {name: defib-ca}
        {{- end }}
        {{- if .Values.agent.signatures }}
        - name: signatures
          configMap: {name: defib-signatures}
        {{- end }}
        {{- with .Values.agent.firmwareVolume }}
        - {{ merge (dict "name" "firmware") . | toJson }}
        {{- end }}
        {{- if and .Values.agent.toolImage (not .Values.simulate) }}
        - name: proc
          hostPath: {path: /proc}
        {{- end }}
        {{- if not .Values.simulate }}
        # Shared with any agent under systemd, so that only one runs.
        - name: lock
          hostPath: {path: /run/defib, type: DirectoryOrCreate}
        - name: sys
          hostPath: {path: /sys}
        # A container's own /dev would miss the nodes that a reset makes anew.
        - name: dev
          hostPath: {path: /dev}
        {{- end }}
        {{- range .Values.agent.extraVolumes }}
        - {{ toJson . }}
        {{- end }}

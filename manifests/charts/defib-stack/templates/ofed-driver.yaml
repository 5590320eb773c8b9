{{- with .Values.ofedDriver }}
{{- $ofed := . }}
{{- $policy := deepCopy (.upgradePolicy | default dict) }}
{{- $prefix := "nvidia.com/ofed-driver-upgrade" }}
{{- if not $.Values.installDefib }}
{{- include "stack.need" (list $ "ofedDriver" "defib.dev/v1alpha1/DriverUpgrade" "the chart defib") }}
{{- end }}
{{- if not .systems }}
{{- fail `ofedDriver.systems must list the nodes' operating systems, as [{id: ubuntu, version: "24.04"}]` }}
{{- end }}
{{- include "stack.account" (dict "root" $ "name" "ofed-driver" "rights" (dict "allowPrivilegedContainer" true "allowHostNetwork" true)) }}
{{- if $policy.safeLoad }}
{{- include "stack.role" (dict "root" $ "name" "ofed-driver" "rules" `[
  {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, update]},
  {apiGroups: [""], resources: [configmaps], resourceNames: [ofed-safe-load], verbs: [get]}]`) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ofed-safe-load, namespace: {{ toJson $.Release.Namespace }}}
data:
  config.json: {{ dict "safeDriverLoad" (dict "enable" true "annotation" (print $prefix ".driver-wait-for-safe-load")) | toJson | toJson }}
{{- end }}

{{- /* NVIDIA's resources write an empty selector, or 0, where they mean none. */}}
{{- if not (dig "waitForCompletion" "podSelector" "" $policy) }}
{{- $_ := unset $policy "waitForCompletion" }}
{{- end }}
{{- if not (dig "waitForCompletion" "timeoutSeconds" 0 $policy) }}
{{- $_ := unset ($policy.waitForCompletion | default dict) "timeoutSeconds" }}
{{- end }}
{{- if not (dig "drain" "podSelector" "" $policy) }}
{{- $_ := unset ($policy.drain | default dict) "podSelector" }}
{{- end }}

{{- range .systems }}
{{- $arch := .arch | default "amd64" }}
{{- $system := printf "%s%s-%s" .id .version $arch }}
{{- $name := print "ofed-" $system }}
{{- $nodes := dict "kubernetes.io/arch" $arch "feature.node.kubernetes.io/pci-15b3.present" "true"
  "feature.node.kubernetes.io/system-os_release.ID" .id "feature.node.kubernetes.io/system-os_release.VERSION_ID" .version }}
{{- include "stack.daemonSet" (dict "root" $ "name" $name "account" "ofed-driver" "strategy" "OnDelete" "nodeSelector" (toJson $nodes)
  "affinity" (include "stack.nicAffinity" $ | fromJson) "pullSecrets" $ofed.imagePullSecrets "needsToken" $policy.safeLoad) }}
      hostNetwork: true
      terminationGracePeriodSeconds: {{ $ofed.terminationGracePeriodSeconds | default 300 | int }}
      {{- if $policy.safeLoad }}
      initContainers:
        - name: safe-load
          image: {{ required "safeLoad needs ofedDriver.initContainerImage, NVIDIA's network-operator-init-container" $ofed.initContainerImage | toJson }}
          args: [--node-name=$(NODE_NAME), --configmap-name=ofed-safe-load, --configmap-namespace={{ $.Release.Namespace }}, --configmap-key=config.json]
          env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
      {{- end }}
      containers:
        - name: driver
          image: {{ print (include "stack.image" $ofed) (hasPrefix "sha256:" $ofed.version | ternary "" (print "-" $system)) | toJson }}
          env: {{ $ofed.env | default list | toJson }}
          securityContext: {privileged: true, seLinuxOptions: {level: s0}}
          {{- $loaded := dict "exec" (dict "command" (list "grep" "-q" "^mlx5_core " "/proc/modules")) "periodSeconds" 30 }}
          {{- /* Older images keep the file in their own root, where the network plugins cannot see it. */}}
          {{- $built := dict "exec" (dict "command" (list "sh" "-c" "test -e /run/mellanox/drivers/.driver-ready || cp /.driver-ready /run/mellanox/drivers/")) "failureThreshold" 120 }}
          {{- range $probe, $own := dict "startupProbe" $built "livenessProbe" $loaded "readinessProbe" $loaded }}
          {{ $probe }}: {{ merge (deepCopy (get $ofed $probe | default dict)) $own | toJson }}
          {{- end }}
          {{- $folders := dict "etc" "/etc" "usr" "/usr" "udev" "/lib/udev" "modules" "/lib/modules" }}
          volumeMounts:
            - {name: drivers, mountPath: /run/mellanox/drivers, mountPropagation: Bidirectional}
            - {name: network, mountPath: /etc/network}
            {{- range $volume, $path := $folders }}
            - {name: {{ $volume }}, mountPath: /host{{ $path }}}
            {{- end }}
      volumes:
        - {name: drivers, hostPath: {path: /run/mellanox/drivers, type: DirectoryOrCreate}}
        - {name: network, hostPath: {path: /etc/network}}
        {{- range $volume, $path := $folders }}
        - {name: {{ $volume }}, hostPath: {path: {{ $path }}}}
        {{- end }}
---
{{- $module := dict "name" "mlx5_core" }}
{{- with $ofed.moduleVersion }}
{{- $_ := set $module "version" . }}
{{- end }}
apiVersion: defib.dev/v1alpha1
kind: DriverUpgrade
metadata: {name: {{ toJson $name }}}
spec: {{ merge (dict "daemonSet" (dict "namespace" $.Release.Namespace "name" $name) "modules" (list $module) "keyPrefix" $prefix) $policy | toJson }}
{{- end }}
{{- end }}

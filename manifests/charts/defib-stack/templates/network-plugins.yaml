{{- $plugins := list
  (dict "value" "rdmaSharedDevicePlugin" "name" "rdma-shared-device-plugin" "configFolder" "/k8s-rdma-shared-dev-plugin" "folder" "/dev")
  (dict "value" "sriovDevicePlugin" "name" "sriov-device-plugin" "configFolder" "/etc/pcidp" "folder" "/var/run/k8s.cni.cncf.io/devinfo/dp") }}
{{- $waits := dig "pluginsWait" false (.Values.ofedDriver | default dict) }}
{{- range $it := $plugins }}
{{- with get $.Values $it.value }}
{{- $config := include "stack.json" (list (print $it.value ".config") .config) }}
{{- $_ := merge $it (dict "config" $config "pullSecrets" .imagePullSecrets "affinity" (include "stack.nicAffinity" $ | fromJson)
  "nodeSelector" `{feature.node.kubernetes.io/pci-15b3.present: "true"}` "rights" (dict "allowPrivilegedContainer" true "allowHostNetwork" true)) }}
{{- include "stack.account" (set $it "root" $) }}
{{- include "stack.daemonSet" $it }}
      hostNetwork: true
      containers:
        - name: plugin
          image: {{ include "stack.image" . | toJson }}
          securityContext: {privileged: true}
          # The default is in /dev, which may be the host's here.
          terminationMessagePath: /tmp/termination-log
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: devices, mountPath: {{ $it.folder }}}
            - {name: config, mountPath: {{ $it.configFolder }}, readOnly: true}
            {{- if $waits }}
            - {name: driver-ready, mountPath: /run/driver-ready, readOnly: true}
            {{- end }}
      volumes:
        {{- if $waits }}
        # The kubelet starts no container until the driver's pod has made this file.
        - {name: driver-ready, hostPath: {path: /run/mellanox/drivers/.driver-ready, type: File}}
        {{- end }}
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins}}
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}
        - {name: devices, hostPath: {path: {{ $it.folder }}, type: DirectoryOrCreate}}
        - {name: config, configMap: {name: {{ $it.name }}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $it.name }}, namespace: {{ toJson $.Release.Namespace }}}
data: {config.json: {{ toJson $config }}}
{{- end }}
{{- end }}

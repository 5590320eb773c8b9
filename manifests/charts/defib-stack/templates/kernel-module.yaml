{{- with .Values.kernelModule }}
{{- include "stack.need" (list $ "kernelModule" "kmm.sigs.x-k8s.io/v1beta1/Module" "Kernel Module Management") }}
{{- $name := .moduleName | default "xe" }}
{{- if and .modulesLoadingOrder (ne (first .modulesLoadingOrder) $name) }}
{{- fail (printf "kernelModule.modulesLoadingOrder must begin with %s" $name) }}
{{- end }}
{{- $container := pick . "version" "registryTLS" "kernelMappings" | deepCopy }}
{{- range $container.kernelMappings }}
{{- $_ := set . "inTreeModulesToRemove" (prepend (.inTreeModulesToRemove | default list) $name | uniq) }}
{{- $_ = set . "containerImage" (.containerImage | default "") }}
{{- end }}
{{- $_ := set $container "modprobe" (set (pick . "modulesLoadingOrder" "firmwarePath") "moduleName" $name) }}
{{- include "stack.account" (dict "root" $ "name" "intel-gpu-module" "rights" (dict "allowPrivilegedContainer" true "allowedCapabilities" (list "SYS_MODULE") "volumes" (list "*"))) }}
---
apiVersion: kmm.sigs.x-k8s.io/v1beta1
kind: Module
metadata: {name: intel-gpu, namespace: {{ toJson $.Release.Namespace }}, labels: {app.kubernetes.io/part-of: defib-stack}}
spec:
  selector: {{ include "stack.gpuNodes" $ }}
  {{- /* KMM unloads the module under any taint that is not listed here, and a fence may be a cordon. */}}
  tolerations: {{ append (include "stack.tolerations" $ | fromJsonArray) (dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists") | toJson }}
  {{- with $.Values.pullSecret }}
  imageRepoSecret: {{ toJson . }}
  {{- end }}
  moduleLoader: {serviceAccountName: intel-gpu-module, container: {{ toJson $container }}}
{{- end }}

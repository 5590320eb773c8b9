{{- if eq .Values.resourceRegistration "dra" }}
{{- include "stack.need" (list . "resourceRegistration: dra" "resource.k8s.io/v1/DeviceClass" "Kubernetes 1.34") }}
{{- $dra := .Values.dra }}
{{- $it := dict "root" . "name" "intel-gpu-dra" "nodeSelector" (include "stack.readyGpuNodes" .) "affinity" $dra.affinity "needsToken" true }}
{{- $_ := set $it "rights" (dict "allowPrivilegedContainer" $dra.manageBinding) }}
{{- $_ = set $it "rules" `[
  {apiGroups: [""], resources: [nodes], verbs: [get]},
  {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]},
  {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [get, list, watch, create, update, patch, delete]}]` }}
{{- include "stack.account" $it }}
{{- include "stack.role" $it }}
{{- include "stack.daemonSet" $it }}
      containers:
        - name: driver
          image: {{ toJson $dra.image }}
          command: [/kubelet-gpu-plugin]
          args:
            - -v={{ max $dra.logLevel .Values.logLevel }}
            - --healthcheck-port={{ $dra.podHealthCheck | ternary 51516 -1 }}
            - --manage-binding={{ $dra.manageBinding }}
            {{- if hasKey .Values "health" }}
            - --health-monitoring=true
            {{- if $dra.deviceTaints }}
            - --ignore-health-warning=false
            {{- end }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: SYSFS_ROOT, value: /sysfs}
          {{- if $dra.podHealthCheck }}
          startupProbe: {grpc: {port: 51516, service: liveness}, failureThreshold: 60, timeoutSeconds: 10}
          livenessProbe: {grpc: {port: 51516, service: liveness}, periodSeconds: 30, timeoutSeconds: 10}
          {{- end }}
          securityContext:
            # Moving a GPU to vfio and back takes writes to sysfs.
            privileged: {{ $dra.manageBinding }}
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seLinuxOptions: {type: spc_t}
            seccompProfile: {type: RuntimeDefault}
          {{- $folders := dict "registry" "/var/lib/kubelet/plugins_registry" "plugins" "/var/lib/kubelet/plugins" "static-cdi" "/etc/cdi" "cdi" "/var/run/cdi" "xpumd" "/run/xpumd" }}
          volumeMounts:
            - {name: sysfs, mountPath: /sysfs, readOnly: {{ not $dra.manageBinding }}}
            {{- range $name, $path := $folders }}
            - {name: {{ $name }}, mountPath: {{ $path }}}
            {{- end }}
      volumes:
        - {name: sysfs, hostPath: {path: /sys}}
        {{- range $name, $path := $folders }}
        - {name: {{ $name }}, hostPath: {path: {{ $path }}, type: DirectoryOrCreate}}
        {{- end }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.intel.com}
spec:
  extendedResourceName: intel.com/gpu
  selectors: [{cel: {expression: device.driver == "gpu.intel.com"}}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu-vfio.intel.com}
spec:
  selectors:
    - cel: {expression: device.driver == "gpu.intel.com"}
    {{- if not $dra.manageBinding }}
    - cel: {expression: 'device.attributes["gpu.intel.com"].driver.endsWith("vfio-pci")'}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: defib-stack-own-slices}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceslices], operations: ["*"]}]
  matchConditions:
    - {name: driver, expression: 'request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:intel-gpu-dra"'}
  validations:
    - message: the DRA driver may write only the ResourceSlices of its own node
      expression: >-
        [object, oldObject].all(slice, slice == null || (has(slice.spec.nodeName) &&
        slice.spec.nodeName in request.userInfo.extra[?"authentication.kubernetes.io/node-name"].orValue([])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: defib-stack-own-slices}
spec: {policyName: defib-stack-own-slices, validationActions: [Deny]}
{{- end }}

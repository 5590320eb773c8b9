{{- if not .Values.installDefib }}
# GKE admits a pod with a critical priority class only to a namespace that has a quota for that class. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: defib-stack-critical-pods
  namespace: {{ toJson .Release.Namespace }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
{{- end }}

# For people. Each includes the one before it; bind them with a ClusterRoleBinding.
{{- range $rank, $role := list "viewer" "approver" "admin" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: defib-{{ $role }}
rules:
  - {apiGroups: [defib.dev], resources: [gpurecoveryplans, recoveryapprovals, recoveryrequests, gpufirmwareupdates, noderecoveries], verbs: [get, list, watch]}
  - {apiGroups: [defib.dev], resources: [driverupgrades, bfbs, dpuflavors, dpusets, dpus, dpuclusters, devicehistories], verbs: [get, list, watch]}
  # For the components of defib-stack. To see which of their pods are ready takes a right to list pods.
  - {apiGroups: [apps, kmm.sigs.x-k8s.io, kueue.x-k8s.io], resources: [daemonsets, modules, clusterqueues], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [defib-ledger, defib-coverage], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [defib-reconciler], verbs: [get]}
  # For `approve --dry-run`, which also needs to list pods and disruption budgets, as Kubernetes' own role view may.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices], verbs: [get, list]}
  {{- if ge $rank 1 }}
  # Approvals and holds are the audit trail, so this role deletes none. Whoever has the verb `approve` and lacks
  # `update` is held to the admission policy defib-approver, which allows a patch only to revoke, release or pause.
  - {apiGroups: [defib.dev], resources: [recoveryapprovals, recoveryrequests], verbs: [create, patch, approve]}
  - {apiGroups: [defib.dev], resources: [gpufirmwareupdates, driverupgrades, dpusets], verbs: [patch, approve]}
  {{- end }}
  {{- if ge $rank 2 }}
  - {apiGroups: [defib.dev], resources: [gpurecoveryplans, recoveryapprovals, recoveryrequests, gpufirmwareupdates], verbs: [create, update, patch, delete]}
  - {apiGroups: [defib.dev], resources: [driverupgrades, bfbs, dpuflavors, dpusets, dpuclusters], verbs: [create, update, patch, delete]}
  - {apiGroups: [defib.dev], resources: [noderecoveries, dpus, devicehistories], verbs: [delete]}
  {{- end }}
{{- end }}

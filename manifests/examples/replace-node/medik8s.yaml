# medik8s deletes the Machine of a node that has this condition, through Machine Deletion Remediation. A remediator that
# only reboots would not do: the Node must go. Approve with `defib approve EVENT --escalate-to replace-node`.
apiVersion: defib.dev/v1alpha1
kind: GPURecoveryPlan
metadata:
  name: gpus
spec:
  escalation: [reboot, replace-node]
  replaceCondition: {type: NeedsReplacement, status: "True"}
---
apiVersion: machine-deletion-remediation.medik8s.io/v1alpha1
kind: MachineDeletionRemediationTemplate
metadata:
  name: gpus-defib
  namespace: default
spec:
  template:
    spec: {}
---
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: gpus-defib
spec:
  selector:
    matchLabels: {nvidia.com/gpu.present: "true"}
  minHealthy: 51%
  unhealthyConditions:
    # For this long, a hold or a revocation can still call the replacement off.
    - {type: NeedsReplacement, status: "True", duration: 300s}
  remediationTemplate:
    apiVersion: machine-deletion-remediation.medik8s.io/v1alpha1
    kind: MachineDeletionRemediationTemplate
    namespace: default
    name: gpus-defib

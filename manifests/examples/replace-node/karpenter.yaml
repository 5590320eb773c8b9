# Karpenter on AWS deletes a node that has had this condition for 10 minutes, if its feature gate NodeRepair is on and
# at most 20% of the pool is unhealthy. Other providers read other conditions. EKS's node monitoring agent writes this
# one too, and would set it back, so do not run both. Approve with `defib approve EVENT --escalate-to replace-node`.
apiVersion: defib.dev/v1alpha1
kind: GPURecoveryPlan
metadata:
  name: gpus
spec:
  escalation: [reboot, replace-node]
  replaceCondition: {type: AcceleratedHardwareReady, status: "False"}

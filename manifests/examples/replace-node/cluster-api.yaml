# Cluster API deletes the Machine of a node that has this condition. Apply the plan to the workload cluster, and the
# MachineHealthCheck to the management cluster, with your own cluster's and MachineDeployment's names.
# Approve with `defib approve EVENT --escalate-to replace-node`.
apiVersion: defib.dev/v1alpha1
kind: GPURecoveryPlan
metadata:
  name: gpus
spec:
  escalation: [reboot, replace-node]
  replaceCondition: {type: NeedsReplacement, status: "True"}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: gpus-defib
spec:
  clusterName: example
  selector:
    matchLabels: {cluster.x-k8s.io/deployment-name: gpus}
  checks:
    unhealthyNodeConditions:
      # For this long, a hold or a revocation can still call the replacement off.
      - {type: NeedsReplacement, status: "True", timeoutSeconds: 300}

# Looks after every GPU in the cluster. It approves nothing: each repair waits for `kubectl defib approve`.
apiVersion: defib.dev/v1alpha1
kind: GPURecoveryPlan
metadata:
  name: gpus
spec:
  escalation: [slot]
  drain:
    # Evict only what may be using the card.
    scope: device
    timeoutSeconds: 900
  tests:
    # Each needs the vendor's OpenCL runtime on the host. Without it a card is released as "could not test".
    afterRepair: [quick]
    afterUpdate: [quick]

# Copy this to /etc/defib/, then run `systemctl reload defib-agent`. Every field is optional.
# As it stands it approves nothing: each repair waits for `defib approve`.
apiVersion: defib.dev/v1alpha1
kind: GPURecoveryPlan
metadata:
  name: gpus
spec:
  # With no ids, it covers every Intel, NVIDIA and AMD accelerator. Ids need their quotes.
  # deviceId: "0xe20b"

  # The agent picks the first reset. If that does not cure the card, cut its power.
  escalation: [slot]

  drain:
    # A scheduler lets running jobs finish, so allow for the longest one.
    timeoutSeconds: 86400

  pause:
    # Monitors that keep a card open. One that is not running is left alone.
    services: [xpum.service]

  tests:
    # Each needs the vendor's OpenCL runtime on the host. Without it a card is released as "could not test".
    afterRepair: [quick]
    afterUpdate: [quick]
  # To repair without asking on weekday nights:
  # approvals:
  #   - id: nights
  #     selector: {}
  #     persistent: true
  #     window: {days: [Mon, Tue, Wed, Thu, Fri], start: "22:00", end: "06:00", timeZone: UTC}

# Generated from the Rust types by `make manifests`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpurecoveryplans.defib.dev
spec:
  group: defib.dev
  names:
    categories:
    - defib
    kind: GPURecoveryPlan
    plural: gpurecoveryplans
    singular: gpurecoveryplan
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.deviceId
      name: Device
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.matchedNodes
      name: Nodes
      type: integer
    - jsonPath: .status.matchedDevices
      name: Devices
      type: integer
    - jsonPath: .spec.suspend
      name: Suspended
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for PlanSpec via `CustomResource`
        properties:
          spec:
            default: {}
            description: "Which devices defib looks after, and how it repairs them. Plans never merge: the most specific one wins."
            properties:
              approvals:
                default: []
                items:
                  description: An approval written in a plan. It covers that plan's devices only.
                  properties:
                    comment:
                      maxLength: 1024
                      nullable: true
                      type: string
                    consumed:
                      default: false
                      description: Counts as spent.
                      type: boolean
                    escalateTo:
                      description: >-
                        Also covers the steps of the plan's escalation that are no heavier than this
                        type.
                      enum:
                      - rebind
                      - flr
                      - sbr
                      - slot
                      - amc
                      - reflash
                      - reboot
                      - powercycle
                      type: string
                    eventId:
                      example: evt-4k7m2q9x
                      nullable: true
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    expiresAt:
                      example: "2030-01-31T18:00:00Z"
                      format: date-time
                      nullable: true
                      pattern: ^[0-8]
                      type: string
                    id:
                      description: Unset, it is derived from the approval's content.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      pattern: ^[a-zA-Z0-9._-]+$
                      type: string
                    override:
                      nullable: true
                      properties:
                        recoveryType:
                          description: The type to use in place of the suggested one.
                          enum:
                          - rebind
                          - flr
                          - sbr
                          - slot
                          - amc
                          - reflash
                          - reboot
                          - powercycle
                          type: string
                      required:
                      - recoveryType
                      type: object
                    persistent:
                      default: false
                      description: >-
                        A selector covers later events too. Otherwise it covers only those that were
                        open when it was first seen.
                      type: boolean
                    revoked:
                      default: false
                      type: boolean
                    selector:
                      nullable: true
                      properties:
                        nodeName:
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        nodeSelector:
                          additionalProperties:
                            type: string
                          default: {}
                          maxProperties: 64
                          type: object
                        recoveryType:
                          description: Unset, the selector covers resets only.
                          enum:
                          - rebind
                          - flr
                          - sbr
                          - slot
                          - amc
                          - reflash
                          - reboot
                          - powercycle
                          - driver-upgrade
                          - dpu-install
                          type: string
                      type: object
                    window:
                      description: >-
                        A repair may start from `start` until `end`. An `end` at or before `start` is
                        on the next day.
                      nullable: true
                      properties:
                        days:
                          default: []
                          description: The days on which the window opens. Empty means every day.
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          type: array
                        end:
                          example: 06:00
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        start:
                          example: "22:00"
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          default: UTC
                          description: An IANA name, such as `Europe/Berlin`.
                          example: Europe/Berlin
                          maxLength: 64
                          minLength: 1
                          pattern: ^[A-Z][A-Za-z0-9/_+-]*$
                          type: string
                          x-kubernetes-validations:
                          - message: is not a time zone; use an IANA name such as Europe/Berlin
                            rule: timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0
                      required:
                      - end
                      - start
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of eventId and selector
                    rule: has(self.eventId) != has(self.selector)
                  - message: "persistent needs a selector: an eventId covers one attempt"
                    rule: "!self.persistent || has(self.selector)"
                maxItems: 64
                type: array
                x-kubernetes-validations:
                - message: an id is used twice in this plan
                  rule: self.all(a, !has(a.id) || self.exists_one(b, has(b.id) && b.id == a.id))
              bmcCredentialsSecret:
                description: "For `powercycle`: a secret with the `address`, `username` and `password` of the host's BMC."
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              defaultResetType:
                description: Unset, the agent picks what this platform can do for the fault.
                enum:
                - rebind
                - flr
                - sbr
                - slot
                - amc
                type: string
              deviceId:
                example: "0xe20b"
                maxLength: 6
                nullable: true
                pattern: ^0x[0-9a-fA-F]{4}$
                type: string
              drain:
                default:
                  enable: true
                  namespacesToSkip: []
                  scope: node
                  timeoutSeconds: 300
                properties:
                  enable:
                    default: true
                    type: boolean
                  namespacesToSkip:
                    default: []
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 64
                    type: array
                  scope:
                    default: node
                    enum:
                    - node
                    - accelerators
                    - device
                    type: string
                  timeoutSeconds:
                    default: 300
                    description: Bounds the drain, and then the wait for processes that hold the card.
                    format: uint32
                    maximum: 2592000.0
                    minimum: 1.0
                    type: integer
                  waitForCompletion:
                    nullable: true
                    properties:
                      podSelector:
                        maxLength: 1024
                        minLength: 1
                        type: string
                      timeoutSeconds:
                        format: uint32
                        maximum: 2592000.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    required:
                    - podSelector
                    type: object
                type: object
              escalation:
                default: []
                description: >-
                  Types to try, in order, when verification fails. Each needs an approval that
                  covers it.
                items:
                  enum:
                  - rebind
                  - flr
                  - sbr
                  - slot
                  - amc
                  - reflash
                  - reboot
                  - powercycle
                  type: string
                maxItems: 8
                type: array
              firmware:
                description: What a `reflash` writes.
                nullable: true
                properties:
                  checksum:
                    maxLength: 71
                    nullable: true
                    pattern: ^sha256:[0-9a-fA-F]{64}$
                    type: string
                  file:
                    description: A bare file name.
                    example: gfx.bin
                    maxLength: 255
                    pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                    type: string
                  source:
                    properties:
                      containerSource:
                        nullable: true
                        properties:
                          imagePullSecret:
                            description: A secret with `.dockerconfigjson`, or with `username` and `password`.
                            maxLength: 253
                            nullable: true
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          insecureSkipTLSVerify:
                            default: false
                            type: boolean
                          name:
                            description: An image with the files in /fwupdate, or an artifact with a layer for each.
                            maxLength: 1024
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      urlSource:
                        nullable: true
                        properties:
                          url:
                            description: The file itself, or with a closing slash the folder that it is in.
                            example: https://example.com/firmware/
                            maxLength: 2048
                            pattern: ^https?://[^/@]+(/.*)?$
                            type: string
                        required:
                        - url
                        type: object
                      volumeSource:
                        nullable: true
                        properties:
                          name:
                            description: A folder under the agent's --firmware-root.
                            maxLength: 255
                            pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of containerSource, volumeSource and urlSource
                      rule: "[has(self.containerSource), has(self.volumeSource), has(self.urlSource)].exists_one(set, set)"
                  version:
                    description: What the card must report afterwards, as `defib firmware` shows it.
                    maxLength: 64
                    minLength: 1
                    nullable: true
                    type: string
                required:
                - file
                - source
                type: object
              health:
                default:
                  checkIntervalSeconds: 5
                  correctedErrorsPerHour: 100
                  engineResetsPerHour: 10
                properties:
                  baseline:
                    description: "A file that `defib learn` wrote: the kernel messages that healthy hosts have too."
                    nullable: true
                    properties:
                      checksum:
                        maxLength: 71
                        pattern: ^sha256:[0-9a-fA-F]{64}$
                        type: string
                      file:
                        example: baseline.txt
                        maxLength: 255
                        pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                        type: string
                      source:
                        properties:
                          containerSource:
                            nullable: true
                            properties:
                              imagePullSecret:
                                description: A secret with `.dockerconfigjson`, or with `username` and `password`.
                                maxLength: 253
                                nullable: true
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              insecureSkipTLSVerify:
                                default: false
                                type: boolean
                              name:
                                description: An image with the files in /fwupdate, or an artifact with a layer for each.
                                maxLength: 1024
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                          urlSource:
                            nullable: true
                            properties:
                              url:
                                description: The file itself, or with a closing slash the folder that it is in.
                                example: https://example.com/firmware/
                                maxLength: 2048
                                pattern: ^https?://[^/@]+(/.*)?$
                                type: string
                            required:
                            - url
                            type: object
                          volumeSource:
                            nullable: true
                            properties:
                              name:
                                description: A folder under the agent's --firmware-root.
                                maxLength: 255
                                pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                                type: string
                            required:
                            - name
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of containerSource, volumeSource and urlSource
                          rule: "[has(self.containerSource), has(self.volumeSource), has(self.urlSource)].exists_one(set, set)"
                    required:
                    - checksum
                    - file
                    - source
                    type: object
                  checkIntervalSeconds:
                    default: 5
                    description: >-
                      How often a card that is awake is checked for the faults that the kernel does
                      not announce.
                    format: uint32
                    maximum: 3600.0
                    minimum: 1.0
                    type: integer
                  coreTemperatureThreshold:
                    description: >-
                      From this many degrees Celsius a card is degraded. Unset, it is the sensor's
                      own critical temperature.
                    format: uint32
                    maximum: 130.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  correctedErrorsPerHour:
                    default: 100
                    description: >-
                      From this many corrected PCIe errors, or corrected RAS errors, a card is
                      degraded.
                    format: uint32
                    maximum: 1000000000.0
                    minimum: 1.0
                    type: integer
                  engineResetsPerHour:
                    default: 10
                    description: From this many hangs that its driver has cured by itself, a card is degraded.
                    format: uint32
                    maximum: 1000000000.0
                    minimum: 1.0
                    type: integer
                  memoryTemperatureThreshold:
                    format: uint32
                    maximum: 130.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              holders:
                default: wait
                description: What becomes of processes that still hold an affected device after the drain.
                enum:
                - wait
                - terminate
                type: string
              maxFaulty:
                default: 10%
                description: >-
                  While more nodes than this have open faults, no more are quarantined and
                  persistent approvals cover nothing.
                example: 10%
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                pattern: ^([1-9][0-9]?|100)%$
                x-kubernetes-int-or-string: true
              maxRetries:
                default: 3
                description: >-
                  Repairs of one card, failed or not, that selector approvals may cover within
                  the window.
                format: uint32
                maximum: 1000.0
                minimum: 0.0
                type: integer
              maxUnavailable:
                default: 1
                description: "Nodes under repair at once: a number, or a percentage of the matched nodes."
                example: 10%
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                pattern: ^([1-9][0-9]?|100)%$
                x-kubernetes-int-or-string: true
              nodeSelector:
                additionalProperties:
                  type: string
                default: {}
                description: Labels that a node must have.
                type: object
              pause:
                default:
                  nodeLabels: {}
                  restartPods: []
                  services: []
                description: What holds devices but is not drained.
                properties:
                  nodeLabels:
                    additionalProperties:
                      type: string
                    default: {}
                    description: >-
                      Node labels to set once the evictions are done, and to restore after the
                      repair. A DRA driver's is set last.
                    type: object
                  restartPods:
                    default: []
                    description: Pods to restart after the repair.
                    items:
                      properties:
                        namespace:
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        selector:
                          maxLength: 1024
                          minLength: 1
                          type: string
                      required:
                      - namespace
                      - selector
                      type: object
                    maxItems: 64
                    type: array
                  services:
                    default: []
                    description: systemd units to stop for the repair. Those that were running are started again.
                    items:
                      example: xpum.service
                      maxLength: 255
                      pattern: ^[a-zA-Z0-9_][a-zA-Z0-9_:@-]*((\.[a-zA-Z0-9_:@-]+)*\.(service|socket))?$
                      type: string
                    maxItems: 64
                    type: array
                type: object
              quarantine:
                default: true
                description: Keep new work off a faulty device until it is repaired or dismissed.
                type: boolean
              retryWindowSeconds:
                default: 604800
                format: uint32
                maximum: 31622400.0
                minimum: 1.0
                type: integer
              skipImageVerification:
                description: Accepted so that Intel's plans apply. It has no effect.
                nullable: true
                type: boolean
              subDeviceId:
                example: "0xe20b"
                maxLength: 6
                nullable: true
                pattern: ^0x[0-9a-fA-F]{4}$
                type: string
              subVendorId:
                example: "0xe20b"
                maxLength: 6
                nullable: true
                pattern: ^0x[0-9a-fA-F]{4}$
                type: string
              suspend:
                default: false
                description: Start nothing new.
                type: boolean
              timeouts:
                default:
                  rebootSeconds: 1800
                  reflashSeconds: 600
                  resetSeconds: 300
                  settleSeconds: 5
                properties:
                  rebootSeconds:
                    default: 1800
                    description: How long the host may take to go down, once it has been told to.
                    format: uint32
                    maximum: 86400.0
                    minimum: 1.0
                    type: integer
                  recoverySeconds:
                    description: >-
                      How long a driver's own recovery may take before it counts as a fault. Unset,
                      it depends on the driver.
                    format: uint32
                    maximum: 86400.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  reflashSeconds:
                    default: 600
                    description: When a flash of one file is reported overdue. It is never killed.
                    format: uint32
                    maximum: 86400.0
                    minimum: 1.0
                    type: integer
                  resetSeconds:
                    default: 300
                    description: >-
                      The deadline of each step of a reset, and of the `pause`, `validate` and
                      `resume` hooks.
                    format: uint32
                    maximum: 86400.0
                    minimum: 1.0
                    type: integer
                  settleSeconds:
                    default: 5
                    description: How long a fault must stay gone before a repair has succeeded.
                    format: uint32
                    maximum: 86400.0
                    minimum: 0.0
                    type: integer
                type: object
              tolerations:
                description: Accepted so that Intel's plans apply. It has no effect.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                nullable: true
                type: array
              vendorId:
                description: Without it, only Intel, NVIDIA and AMD accelerators match.
                example: "0xe20b"
                maxLength: 6
                nullable: true
                pattern: ^0x[0-9a-fA-F]{4}$
                type: string
              xpuSmi:
                description: Accepted so that Intel's plans apply. It has no effect.
                nullable: true
                properties:
                  image:
                    nullable: true
                    type: string
                  insecureSkipTLSVerify:
                    nullable: true
                    type: boolean
                  pullPolicy:
                    nullable: true
                    type: string
                type: object
            type: object
          status:
            nullable: true
            properties:
              approvals:
                additionalProperties:
                  properties:
                    conditions:
                      items:
                        properties:
                          lastTransitionTime:
                            format: date-time
                            type: string
                          message:
                            type: string
                          observedGeneration:
                            format: int64
                            nullable: true
                            type: integer
                          reason:
                            type: string
                          status:
                            description: "`True` or `False`."
                            type: string
                          type:
                            type: string
                        required:
                        - lastTransitionTime
                        - message
                        - reason
                        - status
                        - type
                        type: object
                      type: array
                    firstSeenAt:
                      format: date-time
                      nullable: true
                      type: string
                    openEvents:
                      additionalProperties:
                        format: uint32
                        maximum: 4294967295
                        minimum: 0.0
                        type: integer
                      default: {}
                      description: |-
                        The events that were open when the approval was first seen, each with the attempt that it had come to.
                        They bound a one-shot approval, with no clocks to compare.
                      type: object
                    state:
                      description: "`active`, `spent`, `expired`, `revoked` or `unmatched`."
                      nullable: true
                      type: string
                    uses:
                      default: []
                      description: The audit trail, oldest first.
                      items:
                        properties:
                          attempt:
                            format: uint32
                            maximum: 4294967295
                            minimum: 0.0
                            type: integer
                          device:
                            example: "0000:03:00.0"
                            nullable: true
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                            type: string
                          eventId:
                            example: evt-4k7m2q9x
                            pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                            type: string
                          firmwareDigest:
                            maxLength: 71
                            nullable: true
                            pattern: ^sha256:[0-9a-fA-F]{64}$
                            type: string
                          nodeName:
                            type: string
                          reason:
                            description: >-
                              Why the attempt ended. With `DrainTimeout` or `DrainFailed`, the repair itself
                              was never tried.
                            nullable: true
                            type: string
                          recoveryType:
                            type: string
                          result:
                            description: Absent while the attempt runs.
                            nullable: true
                            type: string
                          serial:
                            nullable: true
                            type: string
                          time:
                            format: date-time
                            type: string
                        required:
                        - attempt
                        - eventId
                        - nodeName
                        - recoveryType
                        - time
                        type: object
                      type: array
                  type: object
                default: {}
                description: The status of each approval in `spec.approvals`, by `PLAN/ID`.
                type: object
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              counts:
                additionalProperties:
                  format: uint32
                  maximum: 4294967295
                  minimum: 0.0
                  type: integer
                default: {}
                description: Open events, by state.
                type: object
              events:
                default: []
                description: The 50 oldest open events.
                items:
                  properties:
                    gpuBDF:
                      example: "0000:03:00.0"
                      nullable: true
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    id:
                      example: evt-4k7m2q9x
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    nodeName:
                      type: string
                    reason:
                      type: string
                    recoveryType:
                      properties:
                        refusedType:
                          description: >-
                            The reset that would have come first, if it is refused and the plan's next step
                            is suggested in its place.
                          nullable: true
                          type: string
                        suggestedType:
                          description: What the plan or the agent chose for this fault.
                          nullable: true
                          type: string
                        type:
                          description: >-
                            The type in use or up next, after overrides and escalation. Absent when no
                            repair applies.
                          nullable: true
                          type: string
                      type: object
                    state:
                      type: string
                    stateReason:
                      type: string
                  required:
                  - id
                  - nodeName
                  - reason
                  - recoveryType
                  - state
                  - stateReason
                  type: object
                type: array
              matchedDevices:
                default: 0
                format: uint32
                maximum: 4294967295
                minimum: 0.0
                type: integer
              matchedNodes:
                default: 0
                format: uint32
                maximum: 4294967295
                minimum: 0.0
                type: integer
              messages:
                default: []
                items:
                  type: string
                type: array
              resolvedImage:
                description: >-
                  The firmware image with the digest that its tag had when first pulled. Every
                  node pulls this.
                nullable: true
                type: string
              state:
                default: ""
                description: "`idle`, `active` while an event is open, or `error` while one has failed or `maxFaulty` is exceeded."
                type: string
            type: object
        required:
        - spec
        title: GPURecoveryPlan
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: recoveryapprovals.defib.dev
spec:
  group: defib.dev
  names:
    categories:
    - defib
    kind: RecoveryApproval
    plural: recoveryapprovals
    singular: recoveryapproval
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.eventId
      name: Event
      type: string
    - jsonPath: .spec.persistent
      name: Persistent
      type: boolean
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .spec.approvedBy
      name: By
      type: string
    - jsonPath: .spec.expiresAt
      name: Expires
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for ApprovalSpec via `CustomResource`
        properties:
          spec:
            description: Consent to repair one event, or the events that a selector matches.
            properties:
              approvedBy:
                maxLength: 512
                nullable: true
                type: string
              comment:
                maxLength: 1024
                nullable: true
                type: string
              escalateTo:
                description: >-
                  Also covers the steps of the plan's escalation that are no heavier than this
                  type.
                enum:
                - rebind
                - flr
                - sbr
                - slot
                - amc
                - reflash
                - reboot
                - powercycle
                type: string
              eventId:
                example: evt-4k7m2q9x
                nullable: true
                pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                type: string
              expiresAt:
                example: "2030-01-31T18:00:00Z"
                format: date-time
                nullable: true
                pattern: ^[0-8]
                type: string
              override:
                nullable: true
                properties:
                  recoveryType:
                    description: The type to use in place of the suggested one.
                    enum:
                    - rebind
                    - flr
                    - sbr
                    - slot
                    - amc
                    - reflash
                    - reboot
                    - powercycle
                    type: string
                required:
                - recoveryType
                type: object
              persistent:
                default: false
                description: >-
                  A selector covers later events too. Otherwise it covers only those that were
                  open when it was first seen.
                type: boolean
              revoked:
                default: false
                type: boolean
              revokedBy:
                description: Who set `revoked`.
                maxLength: 512
                nullable: true
                type: string
              selector:
                nullable: true
                properties:
                  nodeName:
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  nodeSelector:
                    additionalProperties:
                      type: string
                    default: {}
                    maxProperties: 64
                    type: object
                  recoveryType:
                    description: Unset, the selector covers resets only.
                    enum:
                    - rebind
                    - flr
                    - sbr
                    - slot
                    - amc
                    - reflash
                    - reboot
                    - powercycle
                    - driver-upgrade
                    - dpu-install
                    type: string
                type: object
              window:
                description: >-
                  A repair may start from `start` until `end`. An `end` at or before `start` is
                  on the next day.
                nullable: true
                properties:
                  days:
                    default: []
                    description: The days on which the window opens. Empty means every day.
                    items:
                      enum:
                      - Mon
                      - Tue
                      - Wed
                      - Thu
                      - Fri
                      - Sat
                      - Sun
                      type: string
                    maxItems: 7
                    type: array
                  end:
                    example: 06:00
                    pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                    type: string
                  start:
                    example: "22:00"
                    pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                    type: string
                  timeZone:
                    default: UTC
                    description: An IANA name, such as `Europe/Berlin`.
                    example: Europe/Berlin
                    maxLength: 64
                    minLength: 1
                    pattern: ^[A-Z][A-Za-z0-9/_+-]*$
                    type: string
                    x-kubernetes-validations:
                    - message: is not a time zone; use an IANA name such as Europe/Berlin
                      rule: timestamp('2030-01-01T00:00:00Z').getHours(self) >= 0
                required:
                - end
                - start
                type: object
            type: object
            x-kubernetes-validations:
            - message: set exactly one of eventId and selector
              rule: has(self.eventId) != has(self.selector)
            - message: "persistent needs a selector: an eventId covers one attempt"
              rule: "!self.persistent || has(self.selector)"
            - message: set revokedBy only together with revoked
              rule: self.revoked || !has(self.revokedBy)
            - message: approvedBy cannot be changed; create another approval
              rule: "has(self.approvedBy) ? has(oldSelf.approvedBy) && self.approvedBy == oldSelf.approvedBy : !has(oldSelf.approvedBy)"
            - message: comment cannot be changed; create another approval
              rule: "has(self.comment) ? has(oldSelf.comment) && self.comment == oldSelf.comment : !has(oldSelf.comment)"
            - message: escalateTo cannot be changed; create another approval
              rule: "has(self.escalateTo) ? has(oldSelf.escalateTo) && self.escalateTo == oldSelf.escalateTo : !has(oldSelf.escalateTo)"
            - message: eventId cannot be changed; create another approval
              rule: "has(self.eventId) ? has(oldSelf.eventId) && self.eventId == oldSelf.eventId : !has(oldSelf.eventId)"
            - message: expiresAt cannot be changed; create another approval
              rule: "has(self.expiresAt) ? has(oldSelf.expiresAt) && self.expiresAt == oldSelf.expiresAt : !has(oldSelf.expiresAt)"
            - message: override cannot be changed; create another approval
              rule: "has(self.override) ? has(oldSelf.override) && self.override == oldSelf.override : !has(oldSelf.override)"
            - message: persistent cannot be changed; create another approval
              rule: "has(self.persistent) ? has(oldSelf.persistent) && self.persistent == oldSelf.persistent : !has(oldSelf.persistent)"
            - message: selector cannot be changed; create another approval
              rule: "has(self.selector) ? has(oldSelf.selector) && self.selector == oldSelf.selector : !has(oldSelf.selector)"
            - message: window cannot be changed; create another approval
              rule: "has(self.window) ? has(oldSelf.window) && self.window == oldSelf.window : !has(oldSelf.window)"
            - message: a revoked approval stays revoked; create another
              rule: self.revoked || !oldSelf.revoked
            - message: revokedBy cannot be changed once the approval is revoked
              rule: "!oldSelf.revoked || (has(self.revokedBy) ? has(oldSelf.revokedBy) && self.revokedBy == oldSelf.revokedBy : !has(oldSelf.revokedBy))"
          status:
            nullable: true
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              firstSeenAt:
                format: date-time
                nullable: true
                type: string
              openEvents:
                additionalProperties:
                  format: uint32
                  maximum: 4294967295
                  minimum: 0.0
                  type: integer
                default: {}
                description: |-
                  The events that were open when the approval was first seen, each with the attempt that it had come to.
                  They bound a one-shot approval, with no clocks to compare.
                type: object
              state:
                description: "`active`, `spent`, `expired`, `revoked` or `unmatched`."
                nullable: true
                type: string
              uses:
                default: []
                description: The audit trail, oldest first.
                items:
                  properties:
                    attempt:
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    device:
                      example: "0000:03:00.0"
                      nullable: true
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    eventId:
                      example: evt-4k7m2q9x
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    firmwareDigest:
                      maxLength: 71
                      nullable: true
                      pattern: ^sha256:[0-9a-fA-F]{64}$
                      type: string
                    nodeName:
                      type: string
                    reason:
                      description: >-
                        Why the attempt ended. With `DrainTimeout` or `DrainFailed`, the repair itself
                        was never tried.
                      nullable: true
                      type: string
                    recoveryType:
                      type: string
                    result:
                      description: Absent while the attempt runs.
                      nullable: true
                      type: string
                    serial:
                      nullable: true
                      type: string
                    time:
                      format: date-time
                      type: string
                  required:
                  - attempt
                  - eventId
                  - nodeName
                  - recoveryType
                  - time
                  type: object
                type: array
            type: object
        required:
        - spec
        title: RecoveryApproval
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: recoveryrequests.defib.dev
spec:
  group: defib.dev
  names:
    categories:
    - defib
    kind: RecoveryRequest
    plural: recoveryrequests
    singular: recoveryrequest
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.action
      name: Action
      type: string
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for RequestSpec via `CustomResource`
        properties:
          spec:
            description: >-
              Raises an event (`repair`), closes one (`dismiss`), verifies a new card
              (`replaced`) or stops new work (`hold`).
            properties:
              action:
                enum:
                - repair
                - dismiss
                - replaced
                - hold
                - inject
                type: string
              comment:
                maxLength: 1024
                nullable: true
                type: string
              device:
                example: "0000:03:00.0"
                nullable: true
                pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                type: string
              eventId:
                example: evt-4k7m2q9x
                nullable: true
                pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                type: string
              expiresAt:
                description: When a hold ends, or when another request lapses if it has not been carried out.
                example: "2030-01-31T18:00:00Z"
                format: date-time
                nullable: true
                pattern: ^[0-8]
                type: string
              fault:
                description: "For `inject`, which only a simulated host obeys: a fault as `defib inject --help` lists them."
                maxLength: 63
                minLength: 1
                nullable: true
                type: string
              force:
                default: false
                description: >-
                  Dismiss an event even though its repair is stuck in the kernel, or its agent is
                  silent.
                type: boolean
              nodeName:
                description: A hold without it applies to every node.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              recoveryType:
                enum:
                - rebind
                - flr
                - sbr
                - slot
                - amc
                - reflash
                - reboot
                - powercycle
                type: string
              releasedBy:
                description: Who ended this hold early. Setting it ends the hold, which stays on record.
                maxLength: 512
                nullable: true
                type: string
              requestedBy:
                maxLength: 512
                nullable: true
                type: string
            required:
            - action
            type: object
            x-kubernetes-validations:
            - message: set fault for inject, and for no other action
              rule: (self.action == 'inject') == has(self.fault)
            - message: set device for repair, replaced and inject, and for no other action
              rule: (self.action in ['repair', 'replaced', 'inject']) == has(self.device)
            - message: a device needs its nodeName
              rule: "!has(self.device) || has(self.nodeName)"
            - message: set eventId for dismiss, and for no other action
              rule: (self.action == 'dismiss') == has(self.eventId)
            - message: only repair takes a recoveryType
              rule: self.action == 'repair' || !has(self.recoveryType)
            - message: only a hold can be released
              rule: self.action == 'hold' || !has(self.releasedBy)
            - message: a request cannot be changed; create another
              rule: "(has(self.action) ? has(oldSelf.action) && self.action == oldSelf.action : !has(oldSelf.action))"
            - message: a request cannot be changed; create another
              rule: "(has(self.comment) ? has(oldSelf.comment) && self.comment == oldSelf.comment : !has(oldSelf.comment))"
            - message: a request cannot be changed; create another
              rule: "(has(self.device) ? has(oldSelf.device) && self.device == oldSelf.device : !has(oldSelf.device))"
            - message: a request cannot be changed; create another
              rule: "(has(self.eventId) ? has(oldSelf.eventId) && self.eventId == oldSelf.eventId : !has(oldSelf.eventId))"
            - message: a request cannot be changed; create another
              rule: "(has(self.expiresAt) ? has(oldSelf.expiresAt) && self.expiresAt == oldSelf.expiresAt : !has(oldSelf.expiresAt))"
            - message: a request cannot be changed; create another
              rule: "(has(self.fault) ? has(oldSelf.fault) && self.fault == oldSelf.fault : !has(oldSelf.fault))"
            - message: a request cannot be changed; create another
              rule: "(has(self.force) ? has(oldSelf.force) && self.force == oldSelf.force : !has(oldSelf.force))"
            - message: a request cannot be changed; create another
              rule: "(has(self.nodeName) ? has(oldSelf.nodeName) && self.nodeName == oldSelf.nodeName : !has(oldSelf.nodeName))"
            - message: a request cannot be changed; create another
              rule: "(has(self.recoveryType) ? has(oldSelf.recoveryType) && self.recoveryType == oldSelf.recoveryType : !has(oldSelf.recoveryType))"
            - message: a request cannot be changed; create another
              rule: "!has(oldSelf.releasedBy) || (has(self.releasedBy) ? has(oldSelf.releasedBy) && self.releasedBy == oldSelf.releasedBy : !has(oldSelf.releasedBy))"
            - message: a request cannot be changed; create another
              rule: "(has(self.requestedBy) ? has(oldSelf.requestedBy) && self.requestedBy == oldSelf.requestedBy : !has(oldSelf.requestedBy))"
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              eventId:
                example: evt-4k7m2q9x
                nullable: true
                pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                type: string
              message:
                default: ""
                type: string
              state:
                default: ""
                description: "`pending`, then `done` or `failed`. A hold is `active`, then `expired` or `released`."
                type: string
            type: object
        required:
        - spec
        title: RecoveryRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpufirmwareupdates.defib.dev
spec:
  group: defib.dev
  names:
    categories:
    - defib
    kind: GPUFirmwareUpdate
    plural: gpufirmwareupdates
    singular: gpufirmwareupdate
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pciDeviceID
      name: Device
      type: string
    - jsonPath: .spec.updateMethod
      name: Method
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.progress
      name: Nodes
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for UpdateSpec via `CustomResource`
        properties:
          spec:
            description: >-
              Flashes firmware on the matching cards. Creating it is the approval; a card
              that has the firmware is left alone.
            properties:
              activation:
                default: reset
                enum:
                - reset
                - reboot
                - none
                type: string
              amcCredentialsSecret:
                description: >-
                  A secret with `username` and `password`. If it has an `address` too, AMC
                  firmware goes there by Redfish.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              content:
                properties:
                  containerImage:
                    maxLength: 1024
                    minLength: 1
                    nullable: true
                    type: string
                  files:
                    description: They are flashed in this order.
                    items:
                      properties:
                        allowDowngrade:
                          default: false
                          type: boolean
                        checksum:
                          maxLength: 71
                          nullable: true
                          pattern: ^sha256:[0-9a-fA-F]{64}$
                          type: string
                        filename:
                          example: gfx.bin
                          maxLength: 255
                          pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                          type: string
                        type:
                          enum:
                          - GFX
                          - GFX_DATA
                          - GFX_CODE_DATA
                          - GFX_PSCBIN
                          - AMC
                          - FAN_TABLE
                          - VR_CONFIG
                          - OPROM_CODE
                          - OPROM_DATA
                          - NIC
                          maxLength: 32
                          type: string
                        version:
                          description: >-
                            What the card will report, as `defib firmware` shows it. Unset, it is learnt
                            from the first card.
                          example: "1.10"
                          maxLength: 64
                          minLength: 1
                          nullable: true
                          type: string
                      required:
                      - filename
                      - type
                      type: object
                      x-kubernetes-validations:
                      - message: no version can be read for this type; remove version
                        rule: "!has(self.version) || !(self.type in ['FAN_TABLE', 'VR_CONFIG'])"
                    maxItems: 16
                    type: array
                  source:
                    nullable: true
                    properties:
                      containerSource:
                        nullable: true
                        properties:
                          imagePullSecret:
                            description: A secret with `.dockerconfigjson`, or with `username` and `password`.
                            maxLength: 253
                            nullable: true
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          insecureSkipTLSVerify:
                            default: false
                            type: boolean
                          name:
                            description: An image with the files in /fwupdate, or an artifact with a layer for each.
                            maxLength: 1024
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      urlSource:
                        nullable: true
                        properties:
                          url:
                            description: The file itself, or with a closing slash the folder that it is in.
                            example: https://example.com/firmware/
                            maxLength: 2048
                            pattern: ^https?://[^/@]+(/.*)?$
                            type: string
                        required:
                        - url
                        type: object
                      volumeSource:
                        nullable: true
                        properties:
                          name:
                            description: A folder under the agent's --firmware-root.
                            maxLength: 255
                            pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of containerSource, volumeSource and urlSource
                      rule: "[has(self.containerSource), has(self.volumeSource), has(self.urlSource)].exists_one(set, set)"
                required:
                - files
                type: object
                x-kubernetes-validations:
                - message: set exactly one of containerImage and source
                  rule: has(self.containerImage) != has(self.source)
                - message: list at least one file
                  rule: size(self.files) > 0
                - message: a filename or a type is listed twice
                  rule: >-
                    self.files.all(a, self.files.exists_one(b, a.filename == b.filename || a.type
                    == b.type))
                - message: with several files, the url must be their folder, and end in /
                  rule: >-
                    size(self.files) < 2 || !has(self.source) || !has(self.source.urlSource) ||
                    self.source.urlSource.url.endsWith('/')
              drain:
                default:
                  enable: true
                  namespacesToSkip: []
                  scope: node
                  timeoutSeconds: 300
                properties:
                  enable:
                    default: true
                    type: boolean
                  namespacesToSkip:
                    default: []
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 64
                    type: array
                  scope:
                    default: node
                    enum:
                    - node
                    - accelerators
                    - device
                    type: string
                  timeoutSeconds:
                    default: 300
                    description: Bounds the drain, and then the wait for processes that hold the card.
                    format: uint32
                    maximum: 2592000.0
                    minimum: 1.0
                    type: integer
                  waitForCompletion:
                    nullable: true
                    properties:
                      podSelector:
                        maxLength: 1024
                        minLength: 1
                        type: string
                      timeoutSeconds:
                        format: uint32
                        maximum: 2592000.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    required:
                    - podSelector
                    type: object
                type: object
              holdAfterCanary:
                default: false
                description: Wait after the canary until this is set to false.
                type: boolean
              imagePullSecret:
                description: For `content.containerImage`.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              insecureSkipTLSVerify:
                default: false
                description: For `content.containerImage`.
                type: boolean
              maxFailures:
                default: 0
                description: >-
                  With more failed nodes than this, no other begins. A failed canary always stops
                  it.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              maxUnavailable:
                default: 1
                description: "Nodes being updated at once: a number, or a percentage of the nodes that have such a card."
                example: 10%
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                pattern: ^([1-9][0-9]?|100)%$
                x-kubernetes-int-or-string: true
              nodeSelector:
                additionalProperties:
                  type: string
                default: {}
                maxProperties: 64
                type: object
              nodeTimeoutSeconds:
                description: >-
                  A node that takes longer has failed. Unset, it is the drain's timeout and two
                  hours.
                format: uint32
                maximum: 31622400.0
                minimum: 1.0
                nullable: true
                type: integer
              pciDeviceID:
                example: "0xe20b"
                maxLength: 6
                pattern: ^0x[0-9a-fA-F]{4}$
                type: string
              pciVendorID:
                default: "0x8086"
                example: "0xe20b"
                maxLength: 6
                pattern: ^0x[0-9a-fA-F]{4}$
                type: string
              retry:
                default: 0
                description: Raise it to try the failed and skipped nodes again.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              soakSeconds:
                default: 600
                description: How long the canary must be back in service without a fault.
                format: uint32
                maximum: 2592000.0
                minimum: 0.0
                type: integer
              suspend:
                default: false
                description: >-
                  Start nothing new. The status still shows each card's current and target
                  versions.
                type: boolean
              tolerations:
                description: Accepted so that Intel's updates apply. It has no effect.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                nullable: true
                type: array
              updateMethod:
                default: canary
                description: "`canary` updates one node, and watches it back in service, before any other."
                enum:
                - canary
                - direct
                type: string
              updateTaint:
                description: Accepted so that Intel's updates apply. It has no effect.
                nullable: true
                type: string
              updaterImage:
                description: Accepted so that Intel's updates apply. It has no effect.
                nullable: true
                type: string
            required:
            - content
            - pciDeviceID
            type: object
            x-kubernetes-validations:
            - message: "holdAfterCanary needs updateMethod: canary"
              rule: self.updateMethod == 'canary' || !self.holdAfterCanary
          status:
            nullable: true
            properties:
              allNodes:
                default: []
                items:
                  type: string
                type: array
              awaitedNodes:
                description: >-
                  How many selected nodes have yet to report their cards, or to fetch the files
                  if they were asked to.
                format: uint32
                maximum: 4294967295
                minimum: 0.0
                type: integer
              canaryNode:
                nullable: true
                type: string
              canaryPassed:
                default: false
                description: It has soaked, and was not held.
                type: boolean
              cards:
                default: []
                description: >-
                  The first 256 cards, those that need attention first. Each node's NodeRecovery
                  has all of its own.
                items:
                  properties:
                    address:
                      example: "0000:03:00.0"
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    eventId:
                      example: evt-4k7m2q9x
                      nullable: true
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    message:
                      nullable: true
                      type: string
                    nodeName:
                      description: Set in an update's status.
                      nullable: true
                      type: string
                    serial:
                      nullable: true
                      type: string
                    state:
                      type: string
                    versions:
                      items:
                        properties:
                          before:
                            description: Set once the card has had its turn.
                            nullable: true
                            type: string
                          current:
                            nullable: true
                            type: string
                          target:
                            nullable: true
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      type: array
                  required:
                  - address
                  - state
                  - versions
                  type: object
                type: array
              completedNodes:
                default: []
                items:
                  type: string
                type: array
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              counts:
                additionalProperties:
                  format: uint32
                  maximum: 4294967295
                  minimum: 0.0
                  type: integer
                default: {}
                description: All cards, by state.
                type: object
              drainingNodes:
                default: []
                items:
                  type: string
                type: array
              errorNodes:
                default: []
                items:
                  type: string
                type: array
              finishedAt:
                format: date-time
                nullable: true
                type: string
              firstSeenAt:
                format: date-time
                nullable: true
                type: string
              held:
                default: false
                description: It has soaked, and waits for `holdAfterCanary` to be set to false.
                type: boolean
              message:
                default: ""
                type: string
              pendingNodes:
                default: []
                items:
                  type: string
                type: array
              progress:
                default: ""
                description: Completed nodes, of all.
                type: string
              reasons:
                additionalProperties:
                  type: string
                default: {}
                description: Why each of those nodes has failed or was skipped, for the first 500.
                type: object
              resolved:
                description: What the first node found. Every node flashes these bytes.
                nullable: true
                properties:
                  files:
                    items:
                      properties:
                        checksum:
                          maxLength: 71
                          pattern: ^sha256:[0-9a-fA-F]{64}$
                          type: string
                        filename:
                          type: string
                        version:
                          description: Read from the file, or from a card that runs it.
                          nullable: true
                          type: string
                      required:
                      - checksum
                      - filename
                      type: object
                    type: array
                  image:
                    description: As `NAME@DIGEST`.
                    nullable: true
                    type: string
                required:
                - files
                type: object
              resolvingNodes:
                default: []
                description: The nodes that were asked to fetch the files first.
                items:
                  type: string
                type: array
              retry:
                default: 0
                format: uint32
                maximum: 4294967295
                minimum: 0.0
                type: integer
              revision:
                default: ""
                description: "The spec that this is for: a fingerprint of its frozen fields, and its `retry`."
                type: string
              silentSince:
                additionalProperties:
                  format: date-time
                  type: string
                default: {}
                description: The nodes that have had a turn and cannot read their cards now, and since when.
                type: object
              skippedNodes:
                default: []
                items:
                  type: string
                type: array
              soakStartedAt:
                description: When the canary was back in service.
                format: date-time
                nullable: true
                type: string
              startedAt:
                description: When the first node was given its turn.
                format: date-time
                nullable: true
                type: string
              state:
                description: Absent until the gate has seen the update.
                nullable: true
                type: string
              turns:
                additionalProperties:
                  format: date-time
                  type: string
                default: {}
                description: The nodes whose turn it is, and since when.
                type: object
              updatingNodes:
                default: []
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: GPUFirmwareUpdate
        type: object
        x-kubernetes-validations:
        - message: >-
            spec.updateMethod cannot be changed while the update runs; delete the update,
            and create another
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || oldSelf.status.state in ['completed', 'error'] || (has(self.spec.updateMethod) ? has(oldSelf.spec.updateMethod) && self.spec.updateMethod == oldSelf.spec.updateMethod : !has(oldSelf.spec.updateMethod))"
        - message: >-
            spec.nodeSelector cannot be changed while the update runs; delete the update,
            and create another
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || oldSelf.status.state in ['completed', 'error'] || (has(self.spec.nodeSelector) ? has(oldSelf.spec.nodeSelector) && self.spec.nodeSelector == oldSelf.spec.nodeSelector : !has(oldSelf.spec.nodeSelector))"
        - message: >-
            spec.pciVendorID cannot be changed while the update runs; delete the update,
            and create another
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || oldSelf.status.state in ['completed', 'error'] || (has(self.spec.pciVendorID) ? has(oldSelf.spec.pciVendorID) && self.spec.pciVendorID == oldSelf.spec.pciVendorID : !has(oldSelf.spec.pciVendorID))"
        - message: >-
            spec.pciDeviceID cannot be changed while the update runs; delete the update,
            and create another
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || oldSelf.status.state in ['completed', 'error'] || (has(self.spec.pciDeviceID) ? has(oldSelf.spec.pciDeviceID) && self.spec.pciDeviceID == oldSelf.spec.pciDeviceID : !has(oldSelf.spec.pciDeviceID))"
        - message: >-
            spec.content cannot be changed while the update runs; delete the update, and
            create another
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || oldSelf.status.state in ['completed', 'error'] || (has(self.spec.content) ? has(oldSelf.spec.content) && self.spec.content == oldSelf.spec.content : !has(oldSelf.spec.content))"
        - message: >-
            spec.activation cannot be changed while the update runs; delete the update, and
            create another
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || oldSelf.status.state in ['completed', 'error'] || (has(self.spec.activation) ? has(oldSelf.spec.activation) && self.spec.activation == oldSelf.spec.activation : !has(oldSelf.spec.activation))"
        - message: >-
            spec.amcCredentialsSecret cannot be changed while the update runs; delete the
            update, and create another
          rule: "!has(oldSelf.status) || !has(oldSelf.status.startedAt) || oldSelf.status.state in ['completed', 'error'] || (has(self.spec.amcCredentialsSecret) ? has(oldSelf.spec.amcCredentialsSecret) && self.spec.amcCredentialsSecret == oldSelf.spec.amcCredentialsSecret : !has(oldSelf.spec.amcCredentialsSecret))"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: driverupgrades.defib.dev
spec:
  group: defib.dev
  names:
    categories:
    - defib
    kind: DriverUpgrade
    plural: driverupgrades
    singular: driverupgrade
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.daemonSet.name
      name: DaemonSet
      type: string
    - jsonPath: .spec.autoUpgrade
      name: Auto
      type: boolean
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.progress
      name: Nodes
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for DriverUpgradeSpec via `CustomResource`
        properties:
          spec:
            description: >-
              Replaces the outdated pods of a driver's DaemonSet, and proves the driver on
              each node before the next.
            properties:
              autoUpgrade:
                default: false
                description: When false, each node waits for an approval.
                type: boolean
              daemonSet:
                description: Its update strategy must be `OnDelete`.
                properties:
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                - namespace
                type: object
              drain:
                default:
                  deleteEmptyDir: false
                  enable: true
                  force: false
                  timeoutSeconds: 300
                properties:
                  deleteEmptyDir:
                    default: false
                    description: Also evict pods that have an emptyDir volume.
                    type: boolean
                  enable:
                    default: true
                    type: boolean
                  force:
                    default: false
                    description: Also evict pods that no controller would create again.
                    type: boolean
                  podSelector:
                    description: Evict only the pods with these labels.
                    maxLength: 1024
                    minLength: 1
                    nullable: true
                    type: string
                  timeoutSeconds:
                    default: 300
                    format: uint32
                    maximum: 2592000.0
                    minimum: 1.0
                    type: integer
                type: object
              keyPrefix:
                default: defib.dev/driver-upgrade
                description: >-
                  PREFIX.skip=true skips a node, PREFIX-drain.skip=true spares a pod, and
                  PREFIX.driver-wait-for-safe-load asks for a safe load.
                example: nvidia.com/ofed-driver-upgrade
                maxLength: 253
                pattern: >-
                  ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                type: string
              maxParallelUpgrades:
                default: 1
                description: 0 is no limit.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              maxUnavailable:
                default: 25%
                description: >-
                  Counts the DaemonSet's nodes that are cordoned, fenced or not Ready for any
                  reason. A percentage is rounded up.
                example: 10%
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                pattern: ^([1-9][0-9]?|100)%$
                x-kubernetes-int-or-string: true
              modules:
                description: The kernel modules that its pods load.
                items:
                  properties:
                    name:
                      example: mlx5_core
                      maxLength: 55
                      pattern: ^[A-Za-z0-9_][A-Za-z0-9_-]*$
                      type: string
                    version:
                      description: >-
                        What /sys/module/NAME/version, or srcversion, must say afterwards. With none
                        stated, one module must change.
                      example: 24.10-1.1.4
                      maxLength: 128
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
              podDeletion:
                description: Evict only the pods that use devices. The drain follows only if that fails.
                nullable: true
                properties:
                  deleteEmptyDir:
                    default: false
                    description: Also evict pods that have an emptyDir volume.
                    type: boolean
                  force:
                    default: false
                    description: Also evict pods that no controller would create again.
                    type: boolean
                  timeoutSeconds:
                    default: 300
                    format: uint32
                    maximum: 2592000.0
                    minimum: 1.0
                    type: integer
                type: object
              retry:
                default: 0
                description: Raise it to try the failed and the skipped nodes again.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              safeLoad:
                default: false
                description: >-
                  Drain a node whose driver pod asks for that by an annotation, then remove the
                  annotation.
                type: boolean
              suspend:
                default: false
                description: Start nothing new.
                type: boolean
              timeoutSeconds:
                default: 1200
                description: How long the new pod may take to be ready, with its modules loaded.
                format: uint32
                maximum: 86400.0
                minimum: 1.0
                type: integer
              waitForCompletion:
                nullable: true
                properties:
                  podSelector:
                    maxLength: 1024
                    minLength: 1
                    type: string
                  timeoutSeconds:
                    format: uint32
                    maximum: 2592000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                required:
                - podSelector
                type: object
            required:
            - daemonSet
            - modules
            type: object
            x-kubernetes-validations:
            - message: list at least one kernel module in modules
              rule: size(self.modules) > 0
            - message: safeLoad needs autoUpgrade, or a node would have no driver after each boot
              rule: self.autoUpgrade || !self.safeLoad
          status:
            description: >-
              Where a rollout of whole nodes stands. Its `turns` are all that the gate has to
              remember.
            nullable: true
            properties:
              completedNodes:
                default: []
                items:
                  type: string
                type: array
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              drainingNodes:
                default: []
                items:
                  type: string
                type: array
              errorNodes:
                default: []
                items:
                  type: string
                type: array
              firstSeenAt:
                format: date-time
                nullable: true
                type: string
              held:
                default: false
                description: It can go no further until a person approves a node.
                type: boolean
              message:
                default: ""
                type: string
              pendingNodes:
                default: []
                items:
                  type: string
                type: array
              progress:
                default: ""
                description: Completed nodes, of all.
                type: string
              reasons:
                additionalProperties:
                  type: string
                default: {}
                description: Why each of those nodes has failed or was skipped, for the first 500.
                type: object
              revision:
                default: ""
                description: A fingerprint of what is being rolled out.
                type: string
              skippedNodes:
                default: []
                items:
                  type: string
                type: array
              state:
                nullable: true
                type: string
              turns:
                additionalProperties:
                  format: date-time
                  type: string
                default: {}
                description: >-
                  The nodes whose turn it is, and since when. A node that has failed keeps its
                  turn.
                type: object
              updatingNodes:
                default: []
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: DriverUpgrade
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bfbs.defib.dev
spec:
  group: defib.dev
  names:
    categories:
    - defib
    kind: BFB
    plural: bfbs
    singular: bfb
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for BfbSpec via `CustomResource`
        properties:
          spec:
            description: >-
              An installer for BlueField cards. Each agent fetches and validates it before
              its node is drained.
            properties:
              checksum:
                maxLength: 71
                nullable: true
                pattern: ^sha256:[0-9a-fA-F]{64}$
                type: string
              fileName:
                description: What messages call it.
                example: bf-bundle.bfb
                maxLength: 255
                nullable: true
                pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*\.bfb$
                type: string
              url:
                example: https://example.com/bf-bundle.bfb
                maxLength: 2048
                pattern: ^https?://[^/@]+/.*\.bfb$
                type: string
            required:
            - url
            type: object
            x-kubernetes-validations:
            - message: url cannot be changed; create another BFB
              rule: "has(self.url) ? has(oldSelf.url) && self.url == oldSelf.url : !has(oldSelf.url)"
            - message: fileName cannot be changed; create another BFB
              rule: "has(self.fileName) ? has(oldSelf.fileName) && self.fileName == oldSelf.fileName : !has(oldSelf.fileName)"
            - message: checksum cannot be changed; create another BFB
              rule: "has(self.checksum) ? has(oldSelf.checksum) && self.checksum == oldSelf.checksum : !has(oldSelf.checksum)"
          status:
            nullable: true
            properties:
              checksum:
                description: What the first node found. Every node installs these bytes.
                maxLength: 71
                nullable: true
                pattern: ^sha256:[0-9a-fA-F]{64}$
                type: string
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              message:
                default: ""
                type: string
              phase:
                default: ""
                description: "`Initializing` until a node needs it, then `Downloading`, `Ready` or `Error`; or `Deleting`."
                type: string
            type: object
        required:
        - spec
        title: BFB
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dpuflavors.defib.dev
spec:
  group: defib.dev
  names:
    categories:
    - defib
    kind: DPUFlavor
    plural: dpuflavors
    singular: dpuflavor
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].status
      name: In use
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for FlavorSpec via `CustomResource`
        properties:
          spec:
            default: {}
            description: >-
              The settings that an install gives a BlueField. They become its bf.cfg, and all
              text arrives as it is written.
            properties:
              bfcfgParameters:
                default: []
                description: >-
                  The installer's variables, as NAME=VALUE with no shell quotes. ubuntu_PASSWORD
                  is that user's password hash.
                items:
                  maxLength: 4096
                  pattern: ^[A-Za-z_][A-Za-z0-9_]*=[^\x00]*$
                  type: string
                maxItems: 256
                type: array
              configFiles:
                default: []
                items:
                  properties:
                    operation:
                      default: override
                      enum:
                      - override
                      - append
                      type: string
                    path:
                      example: /etc/mellanox/mlnx-bf.conf
                      maxLength: 4096
                      pattern: ^/[^\x00\r\n]+$
                      type: string
                    permissions:
                      example: "0644"
                      nullable: true
                      pattern: ^0?[0-7]{3,4}$
                      type: string
                    raw:
                      default: ""
                      maxLength: 131072
                      type: string
                  required:
                  - path
                  type: object
                maxItems: 256
                type: array
              containerdConfig:
                default: {}
                properties:
                  registryEndpoint:
                    description: A mirror for nvcr.io. Its certificate is verified.
                    example: https://mirror.example.com
                    maxLength: 2048
                    nullable: true
                    pattern: ^[!-~]+$
                    type: string
                type: object
              dpuResources:
                additionalProperties:
                  example: 16Gi
                  maxLength: 32
                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                  x-kubernetes-int-or-string: true
                description: For whatever places services on the card. It changes nothing there.
                maxProperties: 8
                type: object
              grub:
                default:
                  kernelParameters: []
                properties:
                  kernelParameters:
                    default: []
                    items:
                      maxLength: 1024
                      pattern: ^[^\x00\r\n]+$
                      type: string
                    maxItems: 256
                    type: array
                type: object
              nvconfig:
                default: []
                items:
                  properties:
                    device:
                      example: "*"
                      nullable: true
                      pattern: ^\*$
                      type: string
                    hostPowerCycleRequired:
                      default: false
                      description: Power-cycle the host after the install, in place of a warm reboot.
                      type: boolean
                    parameters:
                      default: []
                      description: For mlxconfig, as NAME=VALUE.
                      items:
                        maxLength: 256
                        pattern: ^[A-Za-z][^=\s\x00]*=[^\x00\r\n]*$
                        type: string
                      maxItems: 256
                      type: array
                  type: object
                maxItems: 1
                type: array
              ovs:
                default: {}
                properties:
                  rawConfigScript:
                    description: Run once by bash on the card, stopping at the first error.
                    maxLength: 131072
                    nullable: true
                    type: string
                type: object
              sysctl:
                default:
                  parameters: []
                properties:
                  parameters:
                    default: []
                    items:
                      maxLength: 1024
                      pattern: ^[^\x00\r\n]+$
                      type: string
                    maxItems: 256
                    type: array
                type: object
              systemReservedResources:
                additionalProperties:
                  example: 16Gi
                  maxLength: 32
                  pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                  x-kubernetes-int-or-string: true
                maxProperties: 8
                type: object
            type: object
            x-kubernetes-validations:
            - message: each of systemReservedResources must be in dpuResources, and no larger there
              rule: "!has(self.systemReservedResources) || (has(self.dpuResources) && self.systemReservedResources.all(name, name in self.dpuResources && (type(self.systemReservedResources[name]) == int ? quantity('0').add(int(self.systemReservedResources[name])) : quantity(self.systemReservedResources[name])).compareTo((type(self.dpuResources[name]) == int ? quantity('0').add(int(self.dpuResources[name])) : quantity(self.dpuResources[name]))) <= 0))"
            - message: a DPUFlavor cannot be changed; create another
              rule: self == oldSelf
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
            type: object
        required:
        - spec
        title: DPUFlavor
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dpusets.defib.dev
spec:
  group: defib.dev
  names:
    categories:
    - defib
    kind: DPUSet
    plural: dpusets
    singular: dpuset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.dpuTemplate.spec.bfb.name
      name: BFB
      type: string
    - jsonPath: .spec.dpuTemplate.spec.dpuFlavor
      name: Flavor
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.progress
      name: Nodes
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for DpuSetSpec via `CustomResource`
        properties:
          spec:
            description: >-
              Installs a BFB and a flavor on the BlueField cards that it selects. A card that
              has both is left alone.
            properties:
              dpuSelector:
                default: {}
                properties:
                  deviceId:
                    example: "0xe20b"
                    maxLength: 6
                    nullable: true
                    pattern: ^0x[0-9a-fA-F]{4}$
                    type: string
                  pciAddress:
                    example: "0000-03-00"
                    nullable: true
                    pattern: ^([0-9a-fA-F]{4,8}-)?[0-9a-fA-F]{2}-[0-9a-fA-F]{2}$
                    type: string
                type: object
              dpuTemplate:
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    default: {}
                    description: For each DPU object.
                    maxProperties: 64
                    type: object
                  spec:
                    description: The host's part in an install. A change to it installs nothing.
                    properties:
                      automaticNodeReboot:
                        default: true
                        description: When false, the install waits for a person to restart the host.
                        type: boolean
                      bfb:
                        properties:
                          name:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                      bmcCredentialsSecret:
                        description: "For a power cycle: a secret with the `address`, `username` and `password` of the host's BMC."
                        maxLength: 253
                        nullable: true
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      cluster:
                        default:
                          join: true
                          nodeLabels: {}
                        properties:
                          join:
                            default: true
                            description: When false, the cards join no cluster.
                            type: boolean
                          name:
                            description: A DPUCluster. It may be left out if there is only one.
                            maxLength: 253
                            nullable: true
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          nodeLabels:
                            additionalProperties:
                              type: string
                            default: {}
                            description: For each card's Node there.
                            maxProperties: 64
                            type: object
                        type: object
                      dpuFlavor:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      hostNetwork:
                        default:
                          bridge: br-dpu
                          numVFs: 16
                        properties:
                          bridge:
                            default: br-dpu
                            description: An existing bridge, for the first VF.
                            example: br-dpu
                            pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}$
                            type: string
                          numVFs:
                            default: 16
                            description: For each port that has none. With 0, the host's network is left alone.
                            format: uint16
                            maximum: 1024.0
                            minimum: 0.0
                            type: integer
                        type: object
                      nodeEffect:
                        description: Unset, the node is drained.
                        nullable: true
                        properties:
                          customAction:
                            description: The agent's `node-effect` hook is run, and finds this text in its event.
                            maxLength: 253
                            minLength: 1
                            nullable: true
                            type: string
                          customLabel:
                            additionalProperties:
                              type: string
                            maxProperties: 64
                            nullable: true
                            type: object
                          drain:
                            nullable: true
                            type: boolean
                          hold:
                            description: Each node waits for an approval.
                            nullable: true
                            type: boolean
                          noEffect:
                            nullable: true
                            type: boolean
                          taint:
                            nullable: true
                            properties:
                              effect:
                                enum:
                                - NoSchedule
                                - PreferNoSchedule
                                - NoExecute
                                type: string
                              key:
                                maxLength: 317
                                pattern: >-
                                  ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              value:
                                nullable: true
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                type: string
                            required:
                            - effect
                            - key
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of drain, taint, customLabel, hold, noEffect and customAction
                          rule: "[has(self.drain) && self.drain, has(self.taint), has(self.customLabel), has(self.hold) && self.hold, has(self.noEffect) && self.noEffect, has(self.customAction)].exists_one(set, set)"
                      timeoutSeconds:
                        default: 1800
                        description: How long one card may take to install and boot, and then to join its cluster.
                        format: uint32
                        maximum: 86400.0
                        minimum: 1.0
                        type: integer
                    required:
                    - bfb
                    - dpuFlavor
                    type: object
                required:
                - spec
                type: object
              nodeSelector:
                default:
                  matchExpressions: []
                  matchLabels: {}
                properties:
                  matchExpressions:
                    default: []
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          maxLength: 16
                          type: string
                        values:
                          default: []
                          items:
                            type: string
                          maxItems: 1000
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators take none
                        rule: (self.operator in ['In', 'NotIn']) == (size(self.values) > 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    default: {}
                    maxProperties: 64
                    type: object
                type: object
              retry:
                default: 0
                description: Raise it to install the failed and the skipped nodes' cards afresh.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              strategy:
                default:
                  rollingUpdate:
                    maxUnavailable: 1
                  type: RollingUpdate
                properties:
                  rollingUpdate:
                    default:
                      maxUnavailable: 1
                    properties:
                      maxUnavailable:
                        default: 1
                        description: >-
                          Cards out of service at once. A percentage is rounded up, and the cards of one
                          node always go together.
                        example: 10%
                        maximum: 1000000.0
                        minimum: 1.0
                        nullable: true
                        pattern: ^([1-9][0-9]?|100)%$
                        x-kubernetes-int-or-string: true
                    type: object
                  type:
                    default: RollingUpdate
                    description: "`Recreate` installs on all nodes at once, as far as the reconciler's --max-unavailable allows."
                    enum:
                    - RollingUpdate
                    - Recreate
                    type: string
                type: object
              suspend:
                default: false
                description: Start nothing new.
                type: boolean
            required:
            - dpuTemplate
            type: object
          status:
            description: >-
              Where a rollout of whole nodes stands. Its `turns` are all that the gate has to
              remember.
            nullable: true
            properties:
              completedNodes:
                default: []
                items:
                  type: string
                type: array
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              dpuStatistics:
                additionalProperties:
                  format: uint32
                  maximum: 4294967295
                  minimum: 0.0
                  type: integer
                default: {}
                description: Its cards, by phase.
                type: object
              drainingNodes:
                default: []
                items:
                  type: string
                type: array
              errorNodes:
                default: []
                items:
                  type: string
                type: array
              firstSeenAt:
                format: date-time
                nullable: true
                type: string
              held:
                default: false
                description: It can go no further until a person approves a node.
                type: boolean
              joins:
                additionalProperties:
                  description: "How one node's cards join their cluster. Nothing here is secret: each side derives the token from the other's key."
                  properties:
                    agentKey:
                      default: ""
                      type: string
                    caCertHashes:
                      default: []
                      items:
                        type: string
                      type: array
                    formerBoots:
                      additionalProperties:
                        type: string
                      default: {}
                      description: >-
                        The boot id that each card's Node had before the install. A Node that still has
                        it proves nothing.
                      type: object
                    gateKey:
                      default: ""
                      type: string
                    joined:
                      default: []
                      description: The cards whose Node is Ready and labelled.
                      items:
                        type: string
                      type: array
                    server:
                      default: ""
                      description: As `HOST:PORT`.
                      type: string
                  type: object
                description: For each node whose turn it is.
                type: object
              message:
                default: ""
                type: string
              pendingNodes:
                default: []
                items:
                  type: string
                type: array
              progress:
                default: ""
                description: Completed nodes, of all.
                type: string
              reasons:
                additionalProperties:
                  type: string
                default: {}
                description: Why each of those nodes has failed or was skipped, for the first 500.
                type: object
              revision:
                default: ""
                description: A fingerprint of what is being rolled out.
                type: string
              skippedNodes:
                default: []
                items:
                  type: string
                type: array
              state:
                nullable: true
                type: string
              turns:
                additionalProperties:
                  format: date-time
                  type: string
                default: {}
                description: >-
                  The nodes whose turn it is, and since when. A node that has failed keeps its
                  turn.
                type: object
              updatingNodes:
                default: []
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: DPUSet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dpus.defib.dev
spec:
  group: defib.dev
  names:
    categories:
    - defib
    kind: DPU
    plural: dpus
    singular: dpu
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.bfb
      name: BFB
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.firmware.NIC
      name: Firmware
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for DpuSpec via `CustomResource`
        properties:
          spec:
            description: >-
              One card of a DPUSet. The reconciler writes it, and replaces it when the card's
              turn for another system comes.
            properties:
              automaticNodeReboot:
                type: boolean
              bfb:
                maxLength: 253
                type: string
              cluster:
                properties:
                  join:
                    default: true
                    description: When false, the cards join no cluster.
                    type: boolean
                  name:
                    description: A DPUCluster. It may be left out if there is only one.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  nodeLabels:
                    additionalProperties:
                      type: string
                    default: {}
                    description: For each card's Node there.
                    maxProperties: 64
                    type: object
                type: object
              dpuFlavor:
                maxLength: 253
                type: string
              nodeEffect:
                description: >-
                  What is done to the node before an install. defib's own fence is on it
                  whichever is chosen.
                nullable: true
                properties:
                  customAction:
                    description: The agent's `node-effect` hook is run, and finds this text in its event.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  customLabel:
                    additionalProperties:
                      type: string
                    maxProperties: 64
                    nullable: true
                    type: object
                  drain:
                    nullable: true
                    type: boolean
                  hold:
                    description: Each node waits for an approval.
                    nullable: true
                    type: boolean
                  noEffect:
                    nullable: true
                    type: boolean
                  taint:
                    nullable: true
                    properties:
                      effect:
                        enum:
                        - NoSchedule
                        - PreferNoSchedule
                        - NoExecute
                        type: string
                      key:
                        maxLength: 317
                        pattern: >-
                          ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        type: string
                      value:
                        nullable: true
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                        type: string
                    required:
                    - effect
                    - key
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of drain, taint, customLabel, hold, noEffect and customAction
                  rule: "[has(self.drain) && self.drain, has(self.taint), has(self.customLabel), has(self.hold) && self.hold, has(self.noEffect) && self.noEffect, has(self.customAction)].exists_one(set, set)"
              nodeName:
                maxLength: 253
                type: string
              pciAddress:
                maxLength: 16
                type: string
            required:
            - automaticNodeReboot
            - bfb
            - cluster
            - dpuFlavor
            - nodeName
            - pciAddress
            type: object
            x-kubernetes-validations:
            - message: nodeName cannot be changed; create another DPU
              rule: "has(self.nodeName) ? has(oldSelf.nodeName) && self.nodeName == oldSelf.nodeName : !has(oldSelf.nodeName)"
            - message: pciAddress cannot be changed; create another DPU
              rule: "has(self.pciAddress) ? has(oldSelf.pciAddress) && self.pciAddress == oldSelf.pciAddress : !has(oldSelf.pciAddress)"
            - message: bfb cannot be changed; create another DPU
              rule: "has(self.bfb) ? has(oldSelf.bfb) && self.bfb == oldSelf.bfb : !has(oldSelf.bfb)"
            - message: dpuFlavor cannot be changed; create another DPU
              rule: "has(self.dpuFlavor) ? has(oldSelf.dpuFlavor) && self.dpuFlavor == oldSelf.dpuFlavor : !has(oldSelf.dpuFlavor)"
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              firmware:
                additionalProperties:
                  type: string
                default: {}
                type: object
              installed:
                description: >-
                  What it was last proven to run. An agent that has lost its state folder goes by
                  this.
                nullable: true
                properties:
                  checksum:
                    description: Absent in an order, until the first node has fetched the BFB.
                    maxLength: 71
                    nullable: true
                    pattern: ^sha256:[0-9a-fA-F]{64}$
                    type: string
                  cluster:
                    nullable: true
                    type: string
                  flavor:
                    description: The flavor's fingerprint.
                    type: string
                  url:
                    type: string
                required:
                - flavor
                - url
                type: object
              message:
                default: ""
                type: string
              phase:
                nullable: true
                type: string
              serial:
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: DPU
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dpuclusters.defib.dev
spec:
  group: defib.dev
  names:
    categories:
    - defib
    kind: DPUCluster
    plural: dpuclusters
    singular: dpucluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.maxNodes
      name: Max
      type: integer
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for DpuClusterSpec via `CustomResource`
        properties:
          spec:
            description: An existing cluster that installed cards join.
            properties:
              clusterEndpoint:
                description: Accepted so that NVIDIA's clusters apply. It has no effect.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              kubeconfig:
                description: A Secret in defib's namespace, with the key `admin.conf`.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              maxNodes:
                default: 1000
                description: No more cards than this are installed to join it.
                format: uint32
                maximum: 1000.0
                minimum: 1.0
                type: integer
              type:
                enum:
                - static
                - kamaji
                maxLength: 16
                type: string
              version:
                description: Accepted so that NVIDIA's clusters apply. It has no effect.
                maxLength: 64
                nullable: true
                type: string
            required:
            - type
            type: object
            x-kubernetes-validations:
            - message: "defib creates no control plane. Create the TenantControlPlane with Kamaji, copy its Secret NAME-admin-kubeconfig to defib's namespace, and set type: static and kubeconfig: NAME-admin-kubeconfig"
              rule: self.type != 'kamaji'
            - message: set kubeconfig to the name of a Secret with the key admin.conf
              rule: self.type == 'kamaji' || has(self.kubeconfig)
            - message: kubeconfig cannot be changed; create another DPUCluster
              rule: "has(self.kubeconfig) ? has(oldSelf.kubeconfig) && self.kubeconfig == oldSelf.kubeconfig : !has(oldSelf.kubeconfig)"
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              message:
                default: ""
                type: string
              phase:
                default: ""
                description: "`Ready`, `NotReady` while it cannot be reached, or `Failed` while its kubeconfig cannot be used."
                type: string
            type: object
        required:
        - spec
        title: DPUCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderecoveries.defib.dev
spec:
  group: defib.dev
  names:
    categories:
    - defib
    kind: NodeRecovery
    plural: noderecoveries
    singular: noderecovery
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.summary.devices
      name: Devices
      type: integer
    - jsonPath: .status.summary.faulty
      name: Faulty
      type: integer
    - jsonPath: .status.summary.event.id
      name: Event
      type: string
    - jsonPath: .status.summary.event.gpuBDF
      name: Device
      type: string
    - jsonPath: .status.summary.event.reason
      name: Reason
      type: string
    - jsonPath: .status.summary.event.recoveryType.type
      name: Type
      type: string
    - jsonPath: .status.summary.event.state
      name: State
      type: string
    - jsonPath: .status.summary.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for NodeSpec via `CustomResource`
        properties:
          spec:
            description: The gate's instructions for one node.
            properties:
              allowedAttempts:
                description: >-
                  The last attempts that the reconciler allowed. An approval's audit trail takes
                  no others from this node.
                items:
                  description: An attempt that the gate granted, or whose drain it gave up.
                  properties:
                    approvalId:
                      type: string
                    attempt:
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    eventId:
                      example: evt-4k7m2q9x
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    firmwareDigest:
                      maxLength: 71
                      nullable: true
                      pattern: ^sha256:[0-9a-fA-F]{64}$
                      type: string
                    time:
                      format: date-time
                      type: string
                    type:
                      type: string
                  required:
                  - approvalId
                  - attempt
                  - eventId
                  - time
                  - type
                  type: object
                type: array
              assignments:
                description: The driver upgrades and DPU sets that have work for this node, or may have.
                items:
                  description: Work on a whole node. It has one task, or none if it is from a newer release.
                  properties:
                    dpus:
                      nullable: true
                      properties:
                        fileName:
                          type: string
                        flavor:
                          description: It may be large, so it is sent only on the node's turn.
                          nullable: true
                          properties:
                            bfcfgParameters:
                              default: []
                              description: >-
                                The installer's variables, as NAME=VALUE with no shell quotes. ubuntu_PASSWORD
                                is that user's password hash.
                              items:
                                maxLength: 4096
                                pattern: ^[A-Za-z_][A-Za-z0-9_]*=[^\x00]*$
                                type: string
                              maxItems: 256
                              type: array
                            configFiles:
                              default: []
                              items:
                                properties:
                                  operation:
                                    default: override
                                    enum:
                                    - override
                                    - append
                                    type: string
                                  path:
                                    example: /etc/mellanox/mlnx-bf.conf
                                    maxLength: 4096
                                    pattern: ^/[^\x00\r\n]+$
                                    type: string
                                  permissions:
                                    example: "0644"
                                    nullable: true
                                    pattern: ^0?[0-7]{3,4}$
                                    type: string
                                  raw:
                                    default: ""
                                    maxLength: 131072
                                    type: string
                                required:
                                - path
                                type: object
                              maxItems: 256
                              type: array
                            containerdConfig:
                              default: {}
                              properties:
                                registryEndpoint:
                                  description: A mirror for nvcr.io. Its certificate is verified.
                                  example: https://mirror.example.com
                                  maxLength: 2048
                                  nullable: true
                                  pattern: ^[!-~]+$
                                  type: string
                              type: object
                            dpuResources:
                              additionalProperties:
                                example: 16Gi
                                maxLength: 32
                                pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                                x-kubernetes-int-or-string: true
                              description: For whatever places services on the card. It changes nothing there.
                              maxProperties: 8
                              type: object
                            grub:
                              default:
                                kernelParameters: []
                              properties:
                                kernelParameters:
                                  default: []
                                  items:
                                    maxLength: 1024
                                    pattern: ^[^\x00\r\n]+$
                                    type: string
                                  maxItems: 256
                                  type: array
                              type: object
                            nvconfig:
                              default: []
                              items:
                                properties:
                                  device:
                                    example: "*"
                                    nullable: true
                                    pattern: ^\*$
                                    type: string
                                  hostPowerCycleRequired:
                                    default: false
                                    description: Power-cycle the host after the install, in place of a warm reboot.
                                    type: boolean
                                  parameters:
                                    default: []
                                    description: For mlxconfig, as NAME=VALUE.
                                    items:
                                      maxLength: 256
                                      pattern: ^[A-Za-z][^=\s\x00]*=[^\x00\r\n]*$
                                      type: string
                                    maxItems: 256
                                    type: array
                                type: object
                              maxItems: 1
                              type: array
                            ovs:
                              default: {}
                              properties:
                                rawConfigScript:
                                  description: Run once by bash on the card, stopping at the first error.
                                  maxLength: 131072
                                  nullable: true
                                  type: string
                              type: object
                            sysctl:
                              default:
                                parameters: []
                              properties:
                                parameters:
                                  default: []
                                  items:
                                    maxLength: 1024
                                    pattern: ^[^\x00\r\n]+$
                                    type: string
                                  maxItems: 256
                                  type: array
                              type: object
                            systemReservedResources:
                              additionalProperties:
                                example: 16Gi
                                maxLength: 32
                                pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[mkMGTPE])?$
                                x-kubernetes-int-or-string: true
                              maxProperties: 8
                              type: object
                          type: object
                        host:
                          description: The host's part in an install. A change to it installs nothing.
                          properties:
                            automaticNodeReboot:
                              default: true
                              description: When false, the install waits for a person to restart the host.
                              type: boolean
                            bmcCredentialsSecret:
                              description: "For a power cycle: a secret with the `address`, `username` and `password` of the host's BMC."
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            hostNetwork:
                              default:
                                bridge: br-dpu
                                numVFs: 16
                              properties:
                                bridge:
                                  default: br-dpu
                                  description: An existing bridge, for the first VF.
                                  example: br-dpu
                                  pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}$
                                  type: string
                                numVFs:
                                  default: 16
                                  description: For each port that has none. With 0, the host's network is left alone.
                                  format: uint16
                                  maximum: 1024.0
                                  minimum: 0.0
                                  type: integer
                              type: object
                            timeoutSeconds:
                              default: 1800
                              description: How long one card may take to install and boot, and then to join its cluster.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              type: integer
                          type: object
                        join:
                          description: "How one node's cards join their cluster. Nothing here is secret: each side derives the token from the other's key."
                          nullable: true
                          properties:
                            agentKey:
                              default: ""
                              type: string
                            caCertHashes:
                              default: []
                              items:
                                type: string
                              type: array
                            formerBoots:
                              additionalProperties:
                                type: string
                              default: {}
                              description: >-
                                The boot id that each card's Node had before the install. A Node that still has
                                it proves nothing.
                              type: object
                            gateKey:
                              default: ""
                              type: string
                            joined:
                              default: []
                              description: The cards whose Node is Ready and labelled.
                              items:
                                type: string
                              type: array
                            server:
                              default: ""
                              description: As `HOST:PORT`.
                              type: string
                          type: object
                        nodeEffect:
                          description: >-
                            What is done to the node before an install. defib's own fence is on it
                            whichever is chosen.
                          nullable: true
                          properties:
                            customAction:
                              description: The agent's `node-effect` hook is run, and finds this text in its event.
                              maxLength: 253
                              minLength: 1
                              nullable: true
                              type: string
                            customLabel:
                              additionalProperties:
                                type: string
                              maxProperties: 64
                              nullable: true
                              type: object
                            drain:
                              nullable: true
                              type: boolean
                            hold:
                              description: Each node waits for an approval.
                              nullable: true
                              type: boolean
                            noEffect:
                              nullable: true
                              type: boolean
                            taint:
                              nullable: true
                              properties:
                                effect:
                                  enum:
                                  - NoSchedule
                                  - PreferNoSchedule
                                  - NoExecute
                                  type: string
                                key:
                                  maxLength: 317
                                  pattern: >-
                                    ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                  type: string
                                value:
                                  nullable: true
                                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                  type: string
                              required:
                              - effect
                              - key
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: set exactly one of drain, taint, customLabel, hold, noEffect and customAction
                            rule: "[has(self.drain) && self.drain, has(self.taint), has(self.customLabel), has(self.hold) && self.hold, has(self.noEffect) && self.noEffect, has(self.customAction)].exists_one(set, set)"
                        records:
                          description: What the cluster has on record of the cards that the agent knows nothing of.
                          items:
                            properties:
                              address:
                                example: "0000:03:00.0"
                                pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                                type: string
                              installed:
                                description: Absent from the start of an install until it is proven.
                                nullable: true
                                properties:
                                  checksum:
                                    description: Absent in an order, until the first node has fetched the BFB.
                                    maxLength: 71
                                    nullable: true
                                    pattern: ^sha256:[0-9a-fA-F]{64}$
                                    type: string
                                  cluster:
                                    nullable: true
                                    type: string
                                  flavor:
                                    description: The flavor's fingerprint.
                                    type: string
                                  url:
                                    type: string
                                required:
                                - flavor
                                - url
                                type: object
                              serial:
                                nullable: true
                                type: string
                            required:
                            - address
                            type: object
                          type: array
                        selector:
                          properties:
                            deviceId:
                              example: "0xe20b"
                              maxLength: 6
                              nullable: true
                              pattern: ^0x[0-9a-fA-F]{4}$
                              type: string
                            pciAddress:
                              example: "0000-03-00"
                              nullable: true
                              pattern: ^([0-9a-fA-F]{4,8}-)?[0-9a-fA-F]{2}-[0-9a-fA-F]{2}$
                              type: string
                          type: object
                        wanted:
                          description: Absent while the set's BFB, flavor or cluster is missing.
                          nullable: true
                          properties:
                            checksum:
                              description: Absent in an order, until the first node has fetched the BFB.
                              maxLength: 71
                              nullable: true
                              pattern: ^sha256:[0-9a-fA-F]{64}$
                              type: string
                            cluster:
                              nullable: true
                              type: string
                            flavor:
                              description: The flavor's fingerprint.
                              type: string
                            url:
                              type: string
                          required:
                          - flavor
                          - url
                          type: object
                      required:
                      - fileName
                      - host
                      - selector
                      type: object
                    drain:
                      properties:
                        enable:
                          default: true
                          type: boolean
                        namespacesToSkip:
                          default: []
                          items:
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          maxItems: 64
                          type: array
                        scope:
                          default: node
                          enum:
                          - node
                          - accelerators
                          - device
                          type: string
                        timeoutSeconds:
                          default: 300
                          description: Bounds the drain, and then the wait for processes that hold the card.
                          format: uint32
                          maximum: 2592000.0
                          minimum: 1.0
                          type: integer
                        waitForCompletion:
                          nullable: true
                          properties:
                            podSelector:
                              maxLength: 1024
                              minLength: 1
                              type: string
                            timeoutSeconds:
                              format: uint32
                              maximum: 2592000.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          required:
                          - podSelector
                          type: object
                      type: object
                    driver:
                      nullable: true
                      properties:
                        modules:
                          items:
                            properties:
                              name:
                                example: mlx5_core
                                maxLength: 55
                                pattern: ^[A-Za-z0-9_][A-Za-z0-9_-]*$
                                type: string
                              version:
                                description: >-
                                  What /sys/module/NAME/version, or srcversion, must say afterwards. With none
                                  stated, one module must change.
                                example: 24.10-1.1.4
                                maxLength: 128
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - name
                            type: object
                          maxItems: 32
                          type: array
                        namespace:
                          type: string
                        pod:
                          description: Absent between the old pod and the new.
                          nullable: true
                          properties:
                            message:
                              description: Why a container is not running.
                              nullable: true
                              type: string
                            name:
                              type: string
                            revision:
                              type: string
                            state:
                              type: string
                            uid:
                              type: string
                          required:
                          - name
                          - revision
                          - state
                          - uid
                          type: object
                        revision:
                          description: The hash of the DaemonSet's newest template.
                          type: string
                        safeLoadAnnotation:
                          nullable: true
                          type: string
                        timeoutSeconds:
                          format: uint32
                          maximum: 4294967295
                          minimum: 0.0
                          type: integer
                      required:
                      - modules
                      - namespace
                      - revision
                      - timeoutSeconds
                      type: object
                    evictions:
                      description: Tried in order. With none, `drain` evicts as it does for a repair.
                      items:
                        properties:
                          deleteEmptyDir:
                            default: false
                            description: Also evict pods that have an emptyDir volume.
                            type: boolean
                          force:
                            default: false
                            description: Also evict pods that no controller would create again.
                            type: boolean
                          podSelector:
                            nullable: true
                            type: string
                          scope:
                            type: string
                          sparingLabel:
                            description: A pod stays if this label is `true`.
                            nullable: true
                            type: string
                          timeoutSeconds:
                            default: 300
                            format: uint32
                            maximum: 2592000.0
                            minimum: 1.0
                            type: integer
                        required:
                        - scope
                        type: object
                      type: array
                    id:
                      description: The rollout, such as `driver:NAME`.
                      type: string
                    needsApproval:
                      description: If not, the rollout stands in for the approval.
                      type: boolean
                    retry:
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    run:
                      description: Differs between rollouts of one name, and whenever what is rolled out does.
                      type: string
                    stage:
                      type: string
                  required:
                  - drain
                  - id
                  - needsApproval
                  - retry
                  - run
                  - stage
                  type: object
                maxItems: 1000
                type: array
              decisions:
                default: []
                description: One for each open event.
                items:
                  description: A reason for programs, with its explanation for people.
                  properties:
                    claimBy:
                      description: >-
                        A grant cannot be claimed after this. A live gate renews it; one that is away
                        could not withdraw it.
                      format: date-time
                      nullable: true
                      type: string
                    claimsBlockingReset:
                      items:
                        type: string
                      type: array
                    drainStartedAt:
                      format: date-time
                      nullable: true
                      type: string
                    eventId:
                      example: evt-4k7m2q9x
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    message:
                      type: string
                    podsBlockingDrain:
                      items:
                        type: string
                      type: array
                    reason:
                      type: string
                    verdict:
                      type: string
                    work:
                      description: Absent until an approval covers the event.
                      nullable: true
                      properties:
                        affectedDevices:
                          items:
                            example: "0000:03:00.0"
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                            type: string
                          type: array
                        approvalId:
                          type: string
                        approvedBy:
                          nullable: true
                          type: string
                        attempt:
                          format: uint32
                          maximum: 4294967295
                          minimum: 0.0
                          type: integer
                        bootId:
                          type: string
                        byName:
                          default: false
                          description: Whether the approval names the event, or only selects it.
                          type: boolean
                        firmwareDigest:
                          maxLength: 71
                          nullable: true
                          pattern: ^sha256:[0-9a-fA-F]{64}$
                          type: string
                        plan:
                          description: The plan whose drain it was.
                          nullable: true
                          type: string
                        type:
                          type: string
                        uid:
                          description: The UID of this object, so that a copy restored from a backup grants nothing.
                          type: string
                      required:
                      - affectedDevices
                      - approvalId
                      - attempt
                      - bootId
                      - type
                      - uid
                      type: object
                  required:
                  - eventId
                  - message
                  - reason
                  - verdict
                  type: object
                type: array
              healthTaints:
                description: What a DRA driver says of the node's devices.
                items:
                  properties:
                    addedAt:
                      format: date-time
                      nullable: true
                      type: string
                    device:
                      example: "0000:03:00.0"
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    key:
                      type: string
                  required:
                  - device
                  - key
                  type: object
                type: array
              orders:
                default: []
                items:
                  description: A request, with a name that no other request has had.
                  properties:
                    name:
                      type: string
                    request:
                      description: >-
                        Raises an event (`repair`), closes one (`dismiss`), verifies a new card
                        (`replaced`) or stops new work (`hold`).
                      properties:
                        action:
                          enum:
                          - repair
                          - dismiss
                          - replaced
                          - hold
                          - inject
                          type: string
                        comment:
                          maxLength: 1024
                          nullable: true
                          type: string
                        device:
                          example: "0000:03:00.0"
                          nullable: true
                          pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                          type: string
                        eventId:
                          example: evt-4k7m2q9x
                          nullable: true
                          pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                          type: string
                        expiresAt:
                          description: When a hold ends, or when another request lapses if it has not been carried out.
                          example: "2030-01-31T18:00:00Z"
                          format: date-time
                          nullable: true
                          pattern: ^[0-8]
                          type: string
                        fault:
                          description: "For `inject`, which only a simulated host obeys: a fault as `defib inject --help` lists them."
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        force:
                          default: false
                          description: >-
                            Dismiss an event even though its repair is stuck in the kernel, or its agent is
                            silent.
                          type: boolean
                        nodeName:
                          description: A hold without it applies to every node.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        recoveryType:
                          enum:
                          - rebind
                          - flr
                          - sbr
                          - slot
                          - amc
                          - reflash
                          - reboot
                          - powercycle
                          type: string
                        releasedBy:
                          description: Who ended this hold early. Setting it ends the hold, which stays on record.
                          maxLength: 512
                          nullable: true
                          type: string
                        requestedBy:
                          maxLength: 512
                          nullable: true
                          type: string
                      required:
                      - action
                      type: object
                      x-kubernetes-validations:
                      - message: set fault for inject, and for no other action
                        rule: (self.action == 'inject') == has(self.fault)
                      - message: set device for repair, replaced and inject, and for no other action
                        rule: (self.action in ['repair', 'replaced', 'inject']) == has(self.device)
                      - message: a device needs its nodeName
                        rule: "!has(self.device) || has(self.nodeName)"
                      - message: set eventId for dismiss, and for no other action
                        rule: (self.action == 'dismiss') == has(self.eventId)
                      - message: only repair takes a recoveryType
                        rule: self.action == 'repair' || !has(self.recoveryType)
                      - message: only a hold can be released
                        rule: self.action == 'hold' || !has(self.releasedBy)
                  required:
                  - name
                  - request
                  type: object
                type: array
              policies:
                default: []
                description: The plans that select this node. For each device, the first that matches wins.
                items:
                  properties:
                    plan:
                      type: string
                    policy:
                      description: The part of a plan that the agent needs.
                      properties:
                        bmcCredentialsSecret:
                          description: "For `powercycle`: a secret with the `address`, `username` and `password` of the host's BMC."
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        defaultResetType:
                          description: Unset, the agent picks what this platform can do for the fault.
                          enum:
                          - rebind
                          - flr
                          - sbr
                          - slot
                          - amc
                          type: string
                        deviceId:
                          example: "0xe20b"
                          maxLength: 6
                          nullable: true
                          pattern: ^0x[0-9a-fA-F]{4}$
                          type: string
                        drain:
                          default:
                            enable: true
                            namespacesToSkip: []
                            scope: node
                            timeoutSeconds: 300
                          properties:
                            enable:
                              default: true
                              type: boolean
                            namespacesToSkip:
                              default: []
                              items:
                                maxLength: 63
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              maxItems: 64
                              type: array
                            scope:
                              default: node
                              enum:
                              - node
                              - accelerators
                              - device
                              type: string
                            timeoutSeconds:
                              default: 300
                              description: Bounds the drain, and then the wait for processes that hold the card.
                              format: uint32
                              maximum: 2592000.0
                              minimum: 1.0
                              type: integer
                            waitForCompletion:
                              nullable: true
                              properties:
                                podSelector:
                                  maxLength: 1024
                                  minLength: 1
                                  type: string
                                timeoutSeconds:
                                  format: uint32
                                  maximum: 2592000.0
                                  minimum: 1.0
                                  nullable: true
                                  type: integer
                              required:
                              - podSelector
                              type: object
                          type: object
                        escalation:
                          default: []
                          description: >-
                            Types to try, in order, when verification fails. Each needs an approval that
                            covers it.
                          items:
                            enum:
                            - rebind
                            - flr
                            - sbr
                            - slot
                            - amc
                            - reflash
                            - reboot
                            - powercycle
                            type: string
                          maxItems: 8
                          type: array
                        firmware:
                          description: What a `reflash` writes.
                          nullable: true
                          properties:
                            checksum:
                              maxLength: 71
                              nullable: true
                              pattern: ^sha256:[0-9a-fA-F]{64}$
                              type: string
                            file:
                              description: A bare file name.
                              example: gfx.bin
                              maxLength: 255
                              pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                              type: string
                            source:
                              properties:
                                containerSource:
                                  nullable: true
                                  properties:
                                    imagePullSecret:
                                      description: A secret with `.dockerconfigjson`, or with `username` and `password`.
                                      maxLength: 253
                                      nullable: true
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                    insecureSkipTLSVerify:
                                      default: false
                                      type: boolean
                                    name:
                                      description: An image with the files in /fwupdate, or an artifact with a layer for each.
                                      maxLength: 1024
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  type: object
                                urlSource:
                                  nullable: true
                                  properties:
                                    url:
                                      description: The file itself, or with a closing slash the folder that it is in.
                                      example: https://example.com/firmware/
                                      maxLength: 2048
                                      pattern: ^https?://[^/@]+(/.*)?$
                                      type: string
                                  required:
                                  - url
                                  type: object
                                volumeSource:
                                  nullable: true
                                  properties:
                                    name:
                                      description: A folder under the agent's --firmware-root.
                                      maxLength: 255
                                      pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                                      type: string
                                  required:
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: set exactly one of containerSource, volumeSource and urlSource
                                rule: "[has(self.containerSource), has(self.volumeSource), has(self.urlSource)].exists_one(set, set)"
                            version:
                              description: What the card must report afterwards, as `defib firmware` shows it.
                              maxLength: 64
                              minLength: 1
                              nullable: true
                              type: string
                          required:
                          - file
                          - source
                          type: object
                        health:
                          default:
                            checkIntervalSeconds: 5
                            correctedErrorsPerHour: 100
                            engineResetsPerHour: 10
                          properties:
                            baseline:
                              description: "A file that `defib learn` wrote: the kernel messages that healthy hosts have too."
                              nullable: true
                              properties:
                                checksum:
                                  maxLength: 71
                                  pattern: ^sha256:[0-9a-fA-F]{64}$
                                  type: string
                                file:
                                  example: baseline.txt
                                  maxLength: 255
                                  pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                                  type: string
                                source:
                                  properties:
                                    containerSource:
                                      nullable: true
                                      properties:
                                        imagePullSecret:
                                          description: A secret with `.dockerconfigjson`, or with `username` and `password`.
                                          maxLength: 253
                                          nullable: true
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                        insecureSkipTLSVerify:
                                          default: false
                                          type: boolean
                                        name:
                                          description: An image with the files in /fwupdate, or an artifact with a layer for each.
                                          maxLength: 1024
                                          minLength: 1
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    urlSource:
                                      nullable: true
                                      properties:
                                        url:
                                          description: The file itself, or with a closing slash the folder that it is in.
                                          example: https://example.com/firmware/
                                          maxLength: 2048
                                          pattern: ^https?://[^/@]+(/.*)?$
                                          type: string
                                      required:
                                      - url
                                      type: object
                                    volumeSource:
                                      nullable: true
                                      properties:
                                        name:
                                          description: A folder under the agent's --firmware-root.
                                          maxLength: 255
                                          pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  type: object
                                  x-kubernetes-validations:
                                  - message: set exactly one of containerSource, volumeSource and urlSource
                                    rule: "[has(self.containerSource), has(self.volumeSource), has(self.urlSource)].exists_one(set, set)"
                              required:
                              - checksum
                              - file
                              - source
                              type: object
                            checkIntervalSeconds:
                              default: 5
                              description: >-
                                How often a card that is awake is checked for the faults that the kernel does
                                not announce.
                              format: uint32
                              maximum: 3600.0
                              minimum: 1.0
                              type: integer
                            coreTemperatureThreshold:
                              description: >-
                                From this many degrees Celsius a card is degraded. Unset, it is the sensor's
                                own critical temperature.
                              format: uint32
                              maximum: 130.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            correctedErrorsPerHour:
                              default: 100
                              description: >-
                                From this many corrected PCIe errors, or corrected RAS errors, a card is
                                degraded.
                              format: uint32
                              maximum: 1000000000.0
                              minimum: 1.0
                              type: integer
                            engineResetsPerHour:
                              default: 10
                              description: From this many hangs that its driver has cured by itself, a card is degraded.
                              format: uint32
                              maximum: 1000000000.0
                              minimum: 1.0
                              type: integer
                            memoryTemperatureThreshold:
                              format: uint32
                              maximum: 130.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          type: object
                        holders:
                          default: wait
                          description: What becomes of processes that still hold an affected device after the drain.
                          enum:
                          - wait
                          - terminate
                          type: string
                        maxRetries:
                          default: 3
                          description: >-
                            Repairs of one card, failed or not, that selector approvals may cover within
                            the window.
                          format: uint32
                          maximum: 1000.0
                          minimum: 0.0
                          type: integer
                        pause:
                          default:
                            nodeLabels: {}
                            restartPods: []
                            services: []
                          description: What holds devices but is not drained.
                          properties:
                            nodeLabels:
                              additionalProperties:
                                type: string
                              default: {}
                              description: >-
                                Node labels to set once the evictions are done, and to restore after the
                                repair. A DRA driver's is set last.
                              type: object
                            restartPods:
                              default: []
                              description: Pods to restart after the repair.
                              items:
                                properties:
                                  namespace:
                                    maxLength: 63
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  selector:
                                    maxLength: 1024
                                    minLength: 1
                                    type: string
                                required:
                                - namespace
                                - selector
                                type: object
                              maxItems: 64
                              type: array
                            services:
                              default: []
                              description: systemd units to stop for the repair. Those that were running are started again.
                              items:
                                example: xpum.service
                                maxLength: 255
                                pattern: ^[a-zA-Z0-9_][a-zA-Z0-9_:@-]*((\.[a-zA-Z0-9_:@-]+)*\.(service|socket))?$
                                type: string
                              maxItems: 64
                              type: array
                          type: object
                        retryWindowSeconds:
                          default: 604800
                          format: uint32
                          maximum: 31622400.0
                          minimum: 1.0
                          type: integer
                        subDeviceId:
                          example: "0xe20b"
                          maxLength: 6
                          nullable: true
                          pattern: ^0x[0-9a-fA-F]{4}$
                          type: string
                        subVendorId:
                          example: "0xe20b"
                          maxLength: 6
                          nullable: true
                          pattern: ^0x[0-9a-fA-F]{4}$
                          type: string
                        timeouts:
                          default:
                            rebootSeconds: 1800
                            reflashSeconds: 600
                            resetSeconds: 300
                            settleSeconds: 5
                          properties:
                            rebootSeconds:
                              default: 1800
                              description: How long the host may take to go down, once it has been told to.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              type: integer
                            recoverySeconds:
                              description: >-
                                How long a driver's own recovery may take before it counts as a fault. Unset,
                                it depends on the driver.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            reflashSeconds:
                              default: 600
                              description: When a flash of one file is reported overdue. It is never killed.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              type: integer
                            resetSeconds:
                              default: 300
                              description: >-
                                The deadline of each step of a reset, and of the `pause`, `validate` and
                                `resume` hooks.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              type: integer
                            settleSeconds:
                              default: 5
                              description: How long a fault must stay gone before a repair has succeeded.
                              format: uint32
                              maximum: 86400.0
                              minimum: 0.0
                              type: integer
                          type: object
                        vendorId:
                          description: Without it, only Intel, NVIDIA and AMD accelerators match.
                          example: "0xe20b"
                          maxLength: 6
                          nullable: true
                          pattern: ^0x[0-9a-fA-F]{4}$
                          type: string
                      type: object
                  required:
                  - plan
                  - policy
                  type: object
                maxItems: 1000
                type: array
              uid:
                default: ""
                description: >-
                  The UID of the object that this was written for. The agent ignores any other,
                  such as one from a backup.
                type: string
              updates:
                description: The firmware updates that select this node.
                items:
                  properties:
                    activation:
                      type: string
                    amcCredentialsSecret:
                      nullable: true
                      type: string
                    deviceId:
                      example: "0xe20b"
                      maxLength: 6
                      pattern: ^0x[0-9a-fA-F]{4}$
                      type: string
                    drain:
                      properties:
                        enable:
                          default: true
                          type: boolean
                        namespacesToSkip:
                          default: []
                          items:
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          maxItems: 64
                          type: array
                        scope:
                          default: node
                          enum:
                          - node
                          - accelerators
                          - device
                          type: string
                        timeoutSeconds:
                          default: 300
                          description: Bounds the drain, and then the wait for processes that hold the card.
                          format: uint32
                          maximum: 2592000.0
                          minimum: 1.0
                          type: integer
                        waitForCompletion:
                          nullable: true
                          properties:
                            podSelector:
                              maxLength: 1024
                              minLength: 1
                              type: string
                            timeoutSeconds:
                              format: uint32
                              maximum: 2592000.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          required:
                          - podSelector
                          type: object
                      type: object
                    files:
                      items:
                        properties:
                          allowDowngrade:
                            default: false
                            type: boolean
                          checksum:
                            maxLength: 71
                            nullable: true
                            pattern: ^sha256:[0-9a-fA-F]{64}$
                            type: string
                          filename:
                            example: gfx.bin
                            maxLength: 255
                            pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                            type: string
                          type:
                            enum:
                            - GFX
                            - GFX_DATA
                            - GFX_CODE_DATA
                            - GFX_PSCBIN
                            - AMC
                            - FAN_TABLE
                            - VR_CONFIG
                            - OPROM_CODE
                            - OPROM_DATA
                            - NIC
                            maxLength: 32
                            type: string
                          version:
                            description: >-
                              What the card will report, as `defib firmware` shows it. Unset, it is learnt
                              from the first card.
                            example: "1.10"
                            maxLength: 64
                            minLength: 1
                            nullable: true
                            type: string
                        required:
                        - filename
                        - type
                        type: object
                        x-kubernetes-validations:
                        - message: no version can be read for this type; remove version
                          rule: "!has(self.version) || !(self.type in ['FAN_TABLE', 'VR_CONFIG'])"
                      maxItems: 16
                      type: array
                    name:
                      type: string
                    retry:
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    run:
                      description: Differs between updates of one name, and between their revisions.
                      type: string
                    source:
                      description: With all that has been resolved filled in, as are the files.
                      properties:
                        containerSource:
                          nullable: true
                          properties:
                            imagePullSecret:
                              description: A secret with `.dockerconfigjson`, or with `username` and `password`.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            insecureSkipTLSVerify:
                              default: false
                              type: boolean
                            name:
                              description: An image with the files in /fwupdate, or an artifact with a layer for each.
                              maxLength: 1024
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                        urlSource:
                          nullable: true
                          properties:
                            url:
                              description: The file itself, or with a closing slash the folder that it is in.
                              example: https://example.com/firmware/
                              maxLength: 2048
                              pattern: ^https?://[^/@]+(/.*)?$
                              type: string
                          required:
                          - url
                          type: object
                        volumeSource:
                          nullable: true
                          properties:
                            name:
                              description: A folder under the agent's --firmware-root.
                              maxLength: 255
                              pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                              type: string
                          required:
                          - name
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of containerSource, volumeSource and urlSource
                        rule: "[has(self.containerSource), has(self.volumeSource), has(self.urlSource)].exists_one(set, set)"
                    stage:
                      type: string
                    vendorId:
                      example: "0xe20b"
                      maxLength: 6
                      pattern: ^0x[0-9a-fA-F]{4}$
                      type: string
                  required:
                  - activation
                  - deviceId
                  - drain
                  - files
                  - name
                  - retry
                  - run
                  - source
                  - stage
                  - vendorId
                  type: object
                maxItems: 1000
                type: array
            type: object
          status:
            nullable: true
            properties:
              assignments:
                description: One for each assignment in `spec`.
                items:
                  properties:
                    checksum:
                      description: Set once the BFB is on the node, and valid.
                      maxLength: 71
                      nullable: true
                      pattern: ^sha256:[0-9a-fA-F]{64}$
                      type: string
                    declined:
                      description: "Why the node is left out: its event was dismissed."
                      nullable: true
                      type: string
                    dpus:
                      items:
                        properties:
                          address:
                            example: "0000:03:00.0"
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                            type: string
                          due:
                            type: boolean
                          firmware:
                            additionalProperties:
                              type: string
                            default: {}
                            type: object
                          installed:
                            description: Absent from the start of an install until it is proven.
                            nullable: true
                            properties:
                              checksum:
                                description: Absent in an order, until the first node has fetched the BFB.
                                maxLength: 71
                                nullable: true
                                pattern: ^sha256:[0-9a-fA-F]{64}$
                                type: string
                              cluster:
                                nullable: true
                                type: string
                              flavor:
                                description: The flavor's fingerprint.
                                type: string
                              url:
                                type: string
                            required:
                            - flavor
                            - url
                            type: object
                          known:
                            description: Whether the journal has a record of the card at all.
                            type: boolean
                          message:
                            description: Why the host's network is not as it should be.
                            nullable: true
                            type: string
                          name:
                            type: string
                          phase:
                            type: string
                          serial:
                            nullable: true
                            type: string
                        required:
                        - address
                        - due
                        - known
                        - name
                        - phase
                        type: object
                      type: array
                    id:
                      default: ""
                      description: These three are the assignment's that it answers.
                      type: string
                    joinKey:
                      description: Set while the agent needs a bootstrap token.
                      nullable: true
                      type: string
                    retry:
                      default: 0
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    run:
                      default: ""
                      type: string
                    unfetched:
                      description: Why it is not, though it is wanted.
                      nullable: true
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                  type: object
                type: array
              bootId:
                default: ""
                type: string
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              detectors:
                default: []
                items:
                  properties:
                    error:
                      description: Why it is not working.
                      nullable: true
                      type: string
                    name:
                      description: "`kmsg`, `uevent` or `sysfs`."
                      type: string
                    overruns:
                      description: How often the kernel dropped messages before they were read.
                      format: uint64
                      minimum: 0.0
                      type: integer
                  required:
                  - name
                  - overruns
                  type: object
                type: array
              devices:
                default: []
                items:
                  properties:
                    address:
                      example: "0000:03:00.0"
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    companions:
                      default: []
                      description: The card's other functions, such as audio.
                      items:
                        example: "0000:03:00.0"
                        pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                        type: string
                      type: array
                    deviceId:
                      example: "0xe20b"
                      maxLength: 6
                      pattern: ^0x[0-9a-fA-F]{4}$
                      type: string
                    deviceNodes:
                      default: []
                      items:
                        type: string
                      type: array
                    driver:
                      nullable: true
                      type: string
                    firmware:
                      additionalProperties:
                        type: string
                      description: As last read.
                      type: object
                    firmwareMessage:
                      description: Why it could not be read.
                      nullable: true
                      type: string
                    health:
                      type: string
                    healthMessage:
                      nullable: true
                      type: string
                    link:
                      description: The link between the card and its port.
                      nullable: true
                      properties:
                        maxWidth:
                          format: uint8
                          maximum: 255.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        speed:
                          nullable: true
                          type: string
                        width:
                          format: uint8
                          maximum: 255.0
                          minimum: 0.0
                          type: integer
                      required:
                      - width
                      type: object
                    model:
                      type: string
                    nodeName:
                      description: Set by the `defib` command, when it lists a cluster's devices.
                      nullable: true
                      type: string
                    plan:
                      nullable: true
                      type: string
                    serial:
                      nullable: true
                      type: string
                    slot:
                      nullable: true
                      type: string
                    sriov:
                      nullable: true
                      properties:
                        numVFs:
                          format: uint16
                          maximum: 65535.0
                          minimum: 0.0
                          type: integer
                        totalVFs:
                          format: uint16
                          maximum: 65535.0
                          minimum: 0.0
                          type: integer
                      required:
                      - numVFs
                      - totalVFs
                      type: object
                    subDeviceId:
                      example: "0xe20b"
                      maxLength: 6
                      pattern: ^0x[0-9a-fA-F]{4}$
                      type: string
                    subVendorId:
                      example: "0xe20b"
                      maxLength: 6
                      pattern: ^0x[0-9a-fA-F]{4}$
                      type: string
                    upstream:
                      default: []
                      description: The bridges above the device, from the root down.
                      items:
                        example: "0000:03:00.0"
                        pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                        type: string
                      type: array
                    vendorId:
                      example: "0xe20b"
                      maxLength: 6
                      pattern: ^0x[0-9a-fA-F]{4}$
                      type: string
                    virtualFunctions:
                      description: Those of its VFs that are in the PCI tree.
                      items:
                        example: "0000:03:00.0"
                        pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                        type: string
                      type: array
                  required:
                  - address
                  - deviceId
                  - health
                  - model
                  - subDeviceId
                  - subVendorId
                  - vendorId
                  type: object
                type: array
              events:
                default: []
                description: All open events and the last 20 finished ones, oldest first.
                items:
                  properties:
                    approvalId:
                      nullable: true
                      type: string
                    approvedBy:
                      nullable: true
                      type: string
                    attempts:
                      default: []
                      items:
                        properties:
                          affectedDevices:
                            items:
                              example: "0000:03:00.0"
                              pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                              type: string
                            type: array
                          approvalId:
                            type: string
                          approvedBy:
                            nullable: true
                            type: string
                          escalatesTo:
                            description: >-
                              The next step of the plan's escalation, when this attempt failed and there is
                              one.
                            nullable: true
                            type: string
                          finishedAt:
                            format: date-time
                            nullable: true
                            type: string
                          firmwareDigest:
                            maxLength: 71
                            nullable: true
                            pattern: ^sha256:[0-9a-fA-F]{64}$
                            type: string
                          message:
                            nullable: true
                            type: string
                          number:
                            description: Counts from 1, and is never reused within an event.
                            format: uint32
                            maximum: 4294967295
                            minimum: 0.0
                            type: integer
                          reason:
                            nullable: true
                            type: string
                          result:
                            description: Absent while the attempt runs.
                            nullable: true
                            type: string
                          startedAt:
                            format: date-time
                            type: string
                          touchedHardware:
                            type: boolean
                          type:
                            type: string
                        required:
                        - affectedDevices
                        - approvalId
                        - number
                        - startedAt
                        - type
                        type: object
                      type: array
                    claimsBlockingReset:
                      items:
                        type: string
                      type: array
                    customAction:
                      description: A `DPUSet`'s, for the `node-effect` hook.
                      nullable: true
                      type: string
                    detectedAt:
                      format: date-time
                      type: string
                    drainStartedAt:
                      format: date-time
                      nullable: true
                      type: string
                    evidence:
                      default: []
                      items:
                        properties:
                          count:
                            format: uint32
                            maximum: 4294967295
                            minimum: 0.0
                            type: integer
                          message:
                            type: string
                          source:
                            description: "`kmsg`, `uevent`, `probe`, `taint`, `request` or `agent`."
                            type: string
                          time:
                            description: When the agent first saw it.
                            format: date-time
                            type: string
                        required:
                        - count
                        - message
                        - source
                        - time
                        type: object
                      type: array
                    finishedAt:
                      format: date-time
                      nullable: true
                      type: string
                    gpuBDF:
                      description: Absent when the event concerns the whole node.
                      example: "0000:03:00.0"
                      nullable: true
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    holders:
                      default: []
                      items:
                        description: A process that has an affected device open or mapped.
                        properties:
                          command:
                            type: string
                          deviceNode:
                            type: string
                          owner:
                            description: The pod, container or systemd unit that the process runs in.
                            nullable: true
                            type: string
                          pid:
                            format: int32
                            type: integer
                        required:
                        - command
                        - deviceNode
                        - pid
                        type: object
                      type: array
                    id:
                      example: evt-4k7m2q9x
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    lastUpdated:
                      format: date-time
                      type: string
                    needsEventApproval:
                      description: "Set when selector approvals do not cover this event: only an approval that names it does."
                      nullable: true
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    nodeName:
                      type: string
                    notReady:
                      description: Set while the agent would not start a repair, approved or not.
                      nullable: true
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    options:
                      default: []
                      items:
                        description: "One way to repair a device: what it would take down, or why it is refused."
                        properties:
                          affectedDevices:
                            items:
                              example: "0000:03:00.0"
                              pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                              type: string
                            type: array
                          firmwareDigest:
                            maxLength: 71
                            nullable: true
                            pattern: ^sha256:[0-9a-fA-F]{64}$
                            type: string
                          firmwareImage:
                            description: The image that the firmware came from, with its digest.
                            nullable: true
                            type: string
                          method:
                            description: What would be done, and where.
                            nullable: true
                            type: string
                          refusal:
                            nullable: true
                            type: string
                          refusalReason:
                            description: "`NoFirmware` or `Preparing`, for a refusal that may lift by itself."
                            nullable: true
                            type: string
                          type:
                            type: string
                        required:
                        - type
                        type: object
                      type: array
                    plan:
                      nullable: true
                      type: string
                    podsBlockingDrain:
                      items:
                        type: string
                      type: array
                    reason:
                      type: string
                    recoveryType:
                      properties:
                        refusedType:
                          description: >-
                            The reset that would have come first, if it is refused and the plan's next step
                            is suggested in its place.
                          nullable: true
                          type: string
                        suggestedType:
                          description: What the plan or the agent chose for this fault.
                          nullable: true
                          type: string
                        type:
                          description: >-
                            The type in use or up next, after overrides and escalation. Absent when no
                            repair applies.
                          nullable: true
                          type: string
                      type: object
                    rollout:
                      description: The `GPUFirmwareUpdate`, `DriverUpgrade` or `DPUSet` that ordered it.
                      nullable: true
                      type: string
                    serial:
                      nullable: true
                      type: string
                    state:
                      type: string
                    stateMessage:
                      type: string
                    stateReason:
                      type: string
                    step:
                      nullable: true
                      type: string
                    unproven:
                      description: >-
                        The card was reset and has not been proven since. It is not handed back,
                        whatever the plan says of quarantine.
                      type: boolean
                  required:
                  - detectedAt
                  - id
                  - lastUpdated
                  - nodeName
                  - reason
                  - recoveryType
                  - state
                  - stateMessage
                  - stateReason
                  type: object
                type: array
              orderResults:
                default: []
                description: One for each order in `spec` that has been dealt with.
                items:
                  description: What the agent made of an order.
                  properties:
                    done:
                      type: boolean
                    eventId:
                      example: evt-4k7m2q9x
                      nullable: true
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    message:
                      type: string
                    name:
                      type: string
                  required:
                  - done
                  - message
                  - name
                  type: object
                type: array
              repairing:
                description: >-
                  The event whose repair has the node's hardware. It may outlast the event, if
                  that was dismissed by force.
                example: evt-4k7m2q9x
                nullable: true
                pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                type: string
              summary:
                description: For `kubectl get`.
                nullable: true
                properties:
                  agentVersion:
                    type: string
                  devices:
                    format: uint32
                    maximum: 4294967295
                    minimum: 0.0
                    type: integer
                  dryRun:
                    type: boolean
                  event:
                    description: The event under repair, or else the oldest open one.
                    nullable: true
                    properties:
                      gpuBDF:
                        example: "0000:03:00.0"
                        nullable: true
                        pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                        type: string
                      id:
                        example: evt-4k7m2q9x
                        pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                        type: string
                      nodeName:
                        type: string
                      reason:
                        type: string
                      recoveryType:
                        properties:
                          refusedType:
                            description: >-
                              The reset that would have come first, if it is refused and the plan's next step
                              is suggested in its place.
                            nullable: true
                            type: string
                          suggestedType:
                            description: What the plan or the agent chose for this fault.
                            nullable: true
                            type: string
                          type:
                            description: >-
                              The type in use or up next, after overrides and escalation. Absent when no
                              repair applies.
                            nullable: true
                            type: string
                        type: object
                      state:
                        type: string
                      stateReason:
                        type: string
                    required:
                    - id
                    - nodeName
                    - reason
                    - recoveryType
                    - state
                    - stateReason
                    type: object
                  faulty:
                    format: uint32
                    maximum: 4294967295
                    minimum: 0.0
                    type: integer
                  message:
                    nullable: true
                    type: string
                  simulated:
                    type: boolean
                required:
                - agentVersion
                - devices
                - dryRun
                - faulty
                - simulated
                type: object
              uid:
                description: >-
                  The UID of the object that this was written for. The gate ignores any other,
                  such as one from a backup.
                nullable: true
                type: string
              unknownMessages:
                description: Kernel messages that no signature knows, and that are new or suddenly frequent.
                items:
                  properties:
                    device:
                      example: "0000:03:00.0"
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    example:
                      type: string
                    noticedAt:
                      format: date-time
                      type: string
                    reason:
                      description: "`new` or `frequent`."
                      type: string
                    template:
                      type: string
                  required:
                  - device
                  - example
                  - noticedAt
                  - reason
                  - template
                  type: object
                type: array
              updates:
                description: One for each update in `spec`.
                items:
                  properties:
                    cards:
                      items:
                        properties:
                          address:
                            example: "0000:03:00.0"
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                            type: string
                          eventId:
                            example: evt-4k7m2q9x
                            nullable: true
                            pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                            type: string
                          message:
                            nullable: true
                            type: string
                          nodeName:
                            description: Set in an update's status.
                            nullable: true
                            type: string
                          serial:
                            nullable: true
                            type: string
                          state:
                            type: string
                          versions:
                            items:
                              properties:
                                before:
                                  description: Set once the card has had its turn.
                                  nullable: true
                                  type: string
                                current:
                                  nullable: true
                                  type: string
                                target:
                                  nullable: true
                                  type: string
                                type:
                                  type: string
                              required:
                              - type
                              type: object
                            type: array
                        required:
                        - address
                        - state
                        - versions
                        type: object
                      type: array
                    name:
                      type: string
                    resolved:
                      description: Set once the files are on the node.
                      nullable: true
                      properties:
                        files:
                          items:
                            properties:
                              checksum:
                                maxLength: 71
                                pattern: ^sha256:[0-9a-fA-F]{64}$
                                type: string
                              filename:
                                type: string
                              version:
                                description: Read from the file, or from a card that runs it.
                                nullable: true
                                type: string
                            required:
                            - checksum
                            - filename
                            type: object
                          type: array
                        image:
                          description: As `NAME@DIGEST`.
                          nullable: true
                          type: string
                      required:
                      - files
                      type: object
                    retry:
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    run:
                      description: These two are the order's that it answers.
                      type: string
                    unfetched:
                      description: Why they are not, though they are wanted.
                      nullable: true
                      properties:
                        message:
                          type: string
                        reason:
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                  required:
                  - cards
                  - name
                  - retry
                  - run
                  type: object
                type: array
            type: object
        required:
        - spec
        title: NodeRecovery
        type: object
    served: true
    storage: true
    subresources:
      status: {}

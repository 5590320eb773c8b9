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
                description: >-
                  Up to 64 approvals that cover this plan's devices only. RecoveryApproval
                  objects apply as well.
                items:
                  description: An approval written in a plan. It covers that plan's devices only.
                  properties:
                    comment:
                      description: Free text for people, such as the reason for the approval.
                      maxLength: 1024
                      nullable: true
                      type: string
                    consumed:
                      default: false
                      description: When true, the approval counts as spent and starts nothing. Defaults to false.
                      type: boolean
                    escalateTo:
                      description: |-
                        Also covers the steps of the plan's escalation that are no heavier than this type.
                        Unset, only a persistent selector that matches a step covers it. `replace-node` is the heaviest step.
                      enum:
                      - rebind
                      - flr
                      - sbr
                      - slot
                      - amc
                      - reflash
                      - reboot
                      - powercycle
                      - replace-node
                      type: string
                    eventId:
                      description: >-
                        The event to approve, for one attempt. Set exactly one of `eventId` and
                        `selector`.
                      example: evt-4k7m2q9x
                      nullable: true
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    expiresAt:
                      description: >-
                        The RFC 3339 time from which the approval starts nothing. Unset, it does not
                        expire.
                      example: "2030-01-31T18:00:00Z"
                      format: date-time
                      nullable: true
                      pattern: ^[0-8]
                      type: string
                    id:
                      description: >-
                        A name for the approval that is unique in the plan. Unset, it is derived from
                        the approval's content.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      pattern: ^[a-zA-Z0-9._-]+$
                      type: string
                    override:
                      description: >-
                        Approves another type of repair than the suggested one. Unset, the suggested
                        type is used.
                      nullable: true
                      properties:
                        recoveryType:
                          description: |-
                            The type of repair to use in place of the suggested one.
                            Under a selector, it can only swap one reset for another.
                          enum:
                          - rebind
                          - flr
                          - sbr
                          - slot
                          - amc
                          - reflash
                          - reboot
                          - powercycle
                          - replace-node
                          type: string
                      required:
                      - recoveryType
                      type: object
                    persistent:
                      default: false
                      description: |-
                        When true, the selector covers later events too.
                        By default it covers only the events that were open when the approval was first seen.
                      type: boolean
                    revoked:
                      default: false
                      description: >-
                        Set to true to withdraw the approval. A repair that has already written to
                        hardware is still finished.
                      type: boolean
                    selector:
                      description: Approves the events that match. Set exactly one of `eventId` and `selector`.
                      nullable: true
                      properties:
                        nodeName:
                          description: Covers only the events of this node. Unset, the node's name does not matter.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        nodeSelector:
                          additionalProperties:
                            type: string
                          default: {}
                          description: >-
                            Covers only the events of nodes that have all of these labels. Unset, labels do
                            not matter.
                          maxProperties: 64
                          type: object
                        recoveryType:
                          description: >-
                            The type of repair or rollout work to cover. Unset, the selector covers every
                            type of reset, and nothing else.
                          enum:
                          - rebind
                          - flr
                          - sbr
                          - slot
                          - amc
                          - reflash
                          - reboot
                          - powercycle
                          - replace-node
                          - driver-upgrade
                          - dpu-install
                          type: string
                      type: object
                    window:
                      description: >-
                        The hours in which a repair may start under this approval. Unset, it may start
                        at any time.
                      nullable: true
                      properties:
                        days:
                          default: []
                          description: >-
                            The days on which the window opens, as `Mon` to `Sun`. Unset or empty, it opens
                            every day.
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
                          description: |-
                            The time of day at which the window closes, as `HH:MM` in `timeZone`.
                            If it is at or before `start`, it is on the next day.
                          example: 06:00
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        start:
                          description: The time of day at which the window opens, as `HH:MM` in `timeZone`.
                          example: "22:00"
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          default: UTC
                          description: >-
                            The window's time zone, as an IANA name such as `Europe/Berlin`. Defaults to
                            `UTC`.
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
                description: |-
                  The name of a secret with the `address`, `username` and `password` of the host's BMC.
                  Unset, `powercycle` is refused.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              defaultResetType:
                description: >-
                  The reset to try first. Unset, the agent picks one that suits the fault and
                  that the platform can do.
                enum:
                - rebind
                - flr
                - sbr
                - slot
                - amc
                type: string
              deviceId:
                description: The PCI device id to match, in quotes, such as "0xe20b". Unset, any matches.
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
                  when: now
                description: How workloads are moved off the node before a repair.
                properties:
                  enable:
                    default: true
                    description: |-
                      Whether to evict pods before the work, or on a standalone host to run the `drain` hook. Defaults to true.
                      A `reboot`, `powercycle` or `replace-node` drains the whole node whatever this says.
                    type: boolean
                  idleTimeoutSeconds:
                    description: "Seconds after which `when: idle` stops waiting, and evicts. Unset, it waits for as long as the pods run."
                    format: uint32
                    maximum: 31622400.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  namespacesToSkip:
                    default: []
                    description: Namespaces whose pods the drain does not evict.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 64
                    type: array
                  scope:
                    default: node
                    description: |-
                      Which pods to evict: all on the `node`, which is the default; those that use any `accelerators`; or those that
                      may use an affected `device`.
                    enum:
                    - node
                    - accelerators
                    - device
                    type: string
                  timeoutSeconds:
                    default: 300
                    description: |-
                      Seconds that the drain may take before the attempt fails; defaults to 300.
                      Processes that still hold the card are then waited for as long again.
                    format: uint32
                    maximum: 2592000.0
                    minimum: 1.0
                    type: integer
                  waitForCompletion:
                    description: >-
                      Pods that may finish before the drain evicts anything. Unset, eviction starts
                      at once.
                    nullable: true
                    properties:
                      podSelector:
                        description: >-
                          A label selector for the pods that may finish before anything is evicted, such
                          as `workload=training`.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      timeoutSeconds:
                        description: |-
                          Seconds to wait for the pods to finish, on top of the drain's timeout.
                          Unset, a DriverUpgrade waits 30 days, and other work fails if the pods outlast the drain's timeout.
                        format: uint32
                        maximum: 2592000.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    required:
                    - podSelector
                    type: object
                  when:
                    default: now
                    description: |-
                      `now`, the default, evicts as soon as the budget has room. `idle` first closes the node or card to new work, and
                      waits for the pods in `scope` to end, with no place in the budget and nothing paused.
                    enum:
                    - now
                    - idle
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "idleTimeoutSeconds needs when: idle"
                  rule: "!has(self.idleTimeoutSeconds) || self.when == 'idle'"
              escalation:
                default: []
                description: |-
                  The types of repair to try, in order, when the first reset is refused or an attempt does not cure the card.
                  Each needs an approval that covers it, and one that is refused is skipped. Unset, nothing further is tried.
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
                  - replace-node
                  type: string
                maxItems: 9
                type: array
              firmware:
                description: The firmware that a `reflash` writes. Unset, no card is reflashed.
                nullable: true
                properties:
                  checksum:
                    description: >-
                      The file's expected digest, as `sha256:HEX`. Unset, the file is not checked
                      against one.
                    maxLength: 71
                    nullable: true
                    pattern: ^sha256:[0-9a-fA-F]{64}$
                    type: string
                  file:
                    description: The firmware file's name in its source, without a folder.
                    example: gfx.bin
                    maxLength: 255
                    pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                    type: string
                  source:
                    description: Where the firmware file is fetched from.
                    properties:
                      containerSource:
                        description: Fetches the files from a container registry. Set exactly one kind of source.
                        nullable: true
                        properties:
                          imagePullSecret:
                            description: |-
                              The name of a secret with the registry's `.dockerconfigjson`, or `username` and `password`.
                              The chart's `agent.secrets` must list it.
                            maxLength: 253
                            nullable: true
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          insecureSkipTLSVerify:
                            default: false
                            description: >-
                              When true, the registry's certificate is not verified, and plain HTTP is
                              allowed. Defaults to false.
                            type: boolean
                          name:
                            description: >-
                              The name of an image with the files in /fwupdate, or of an OCI artifact with a
                              layer for each file.
                            maxLength: 1024
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      urlSource:
                        description: Downloads the files over HTTP or HTTPS. Set exactly one kind of source.
                        nullable: true
                        properties:
                          url:
                            description: >-
                              The URL of the file itself, or of its folder if it ends in a slash. It must
                              hold no login.
                            example: https://example.com/firmware/
                            maxLength: 2048
                            pattern: ^https?://[^/@]+(/.*)?$
                            type: string
                        required:
                        - url
                        type: object
                      volumeSource:
                        description: Reads the files from a folder on the node. Set exactly one kind of source.
                        nullable: true
                        properties:
                          name:
                            description: >-
                              The name of the folder that holds the files, under the agent's
                              `--firmware-root`.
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
                    description: >-
                      The version that the card must report after the flash, as `defib firmware`
                      shows it. Optional.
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
                description: >-
                  How often the hardware is checked, what a good host has, and what each finding
                  leads to.
                properties:
                  actions:
                    description: |-
                      What a finding of each cause leads to: `watch` only reports it, `quarantine` raises an event that waits for a
                      person, and `repair` raises one that selector approvals may cover.
                    properties:
                      battery:
                        description: The BMC reports a low or failed battery. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      board:
                        description: >-
                          The BMC reports a failed processor, or a critical voltage or temperature.
                          Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      core-temperature:
                        description: The card's core has reached its limit. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      disk:
                        description: An NVMe disk is dead, or has a critical warning. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      engine-resets:
                        description: Many hangs that the driver cured itself. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      fabric-errors:
                        description: NVLink errors at a high rate. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      fabric-link:
                        description: An NVLink or XGMI link that was up is down. Defaults to `repair`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      fabric-state:
                        description: >-
                          An NVIDIA GPU has not joined its fabric, or finds it unhealthy. Defaults to
                          `quarantine`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      fan:
                        description: >-
                          The BMC reports a failed fan, or that the fans have lost their redundancy.
                          Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      health-taint:
                        description: >-
                          Intel's DRA driver has tainted the card, for something other than a wedge or
                          survivability mode. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      host-errors:
                        description: >-
                          Corrected errors of the host's memory or processors at a high rate. Defaults to
                          `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      host-memory:
                        description: A DIMM has had an uncorrected error. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      host-setup:
                        description: >-
                          The host lacks something that the driver needs to start the card. Defaults to
                          `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      inforom:
                        description: An NVIDIA GPU's infoROM is corrupted. Defaults to `repair`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      link-width:
                        description: The card's PCIe link is narrower than it has been. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      machine-check:
                        description: >-
                          An uncorrected machine check or firmware error record, in this boot or at the
                          end of the last. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      memory-errors:
                        description: >-
                          Corrected memory errors at a high rate, or an uncorrected one in amdgpu's RAS
                          counters. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      memory-temperature:
                        description: The card's memory has reached its limit. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      memory-worn:
                        description: >-
                          The card's memory is past repair, so the card must be replaced. Defaults to
                          `repair`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      missing-devices:
                        description: >-
                          The host has fewer accelerators or NVSwitches than `expect` says. Defaults to
                          `quarantine`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      missing-ports:
                        description: The host has fewer active ports than `expect` says. Defaults to `quarantine`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      not-listed:
                        description: nvidia-smi does not find a GPU that is on the bus. Defaults to `repair`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      odd-one-out:
                        description: >-
                          The card's temperature, clock, errors or links stay apart from its siblings'.
                          Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      pcie-errors:
                        description: >-
                          Corrected PCIe errors or replays at a high rate, or an error that was not
                          fatal. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      port-down:
                        description: >-
                          A network port that was active is down, or its adapter is gone. Defaults to
                          `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      port-errors:
                        description: A network port's error counters are rising. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      port-flaps:
                        description: A network port keeps going down. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      port-gid:
                        description: An active network port has lost its GID. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      port-rate:
                        description: >-
                          A network port, or its adapter's PCIe link, is slower than it has been.
                          Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      power-supply:
                        description: >-
                          The BMC reports a failed power supply, or that the supplies have lost their
                          redundancy. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      reboot-required:
                        description: NVIDIA's driver says that the host needs a reboot. Defaults to `repair`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      remap-pending:
                        description: >-
                          A bad row or page waits for a reset to be retired. The event is raised once the
                          card is idle. Defaults to `repair`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      reported:
                        description: Someone has reported the card with `defib fault`. Defaults to `repair`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      reset-required:
                        description: NVIDIA's driver says that the GPU needs a reset. Defaults to `repair`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      slow-link:
                        description: >-
                          The card's PCIe link is narrower or slower than `expect` says. Defaults to
                          `quarantine`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      slow-under-load:
                        description: >-
                          A figure of the card's last load test is far below its earlier ones or its
                          siblings'. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      slowdown:
                        description: >-
                          An NVIDIA GPU is in a hardware slowdown, for lack of power or cooling. Defaults
                          to `quarantine`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      throttling:
                        description: The card keeps lowering its clocks because of heat. Defaults to `watch`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      tool-hangs:
                        description: nvidia-smi hangs. Defaults to `repair`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                      uncorrected-ecc:
                        description: >-
                          An NVIDIA GPU has had an uncorrected ECC error since its last reset. Defaults
                          to `repair`.
                        enum:
                        - watch
                        - quarantine
                        - repair
                        type: string
                    type: object
                  baseline:
                    description: |-
                      A file from `defib learn` that lists the kernel messages of healthy hosts, so that they are not reported as new.
                      Unset, each agent goes by what it has seen itself.
                    nullable: true
                    properties:
                      checksum:
                        description: The baseline file's digest, as `sha256:HEX`. `defib learn` prints it.
                        maxLength: 71
                        pattern: ^sha256:[0-9a-fA-F]{64}$
                        type: string
                      file:
                        description: The baseline file's name in its source, without a folder.
                        example: baseline.txt
                        maxLength: 255
                        pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                        type: string
                      source:
                        description: Where the baseline file is fetched from.
                        properties:
                          containerSource:
                            description: Fetches the files from a container registry. Set exactly one kind of source.
                            nullable: true
                            properties:
                              imagePullSecret:
                                description: |-
                                  The name of a secret with the registry's `.dockerconfigjson`, or `username` and `password`.
                                  The chart's `agent.secrets` must list it.
                                maxLength: 253
                                nullable: true
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              insecureSkipTLSVerify:
                                default: false
                                description: >-
                                  When true, the registry's certificate is not verified, and plain HTTP is
                                  allowed. Defaults to false.
                                type: boolean
                              name:
                                description: >-
                                  The name of an image with the files in /fwupdate, or of an OCI artifact with a
                                  layer for each file.
                                maxLength: 1024
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                          urlSource:
                            description: Downloads the files over HTTP or HTTPS. Set exactly one kind of source.
                            nullable: true
                            properties:
                              url:
                                description: >-
                                  The URL of the file itself, or of its folder if it ends in a slash. It must
                                  hold no login.
                                example: https://example.com/firmware/
                                maxLength: 2048
                                pattern: ^https?://[^/@]+(/.*)?$
                                type: string
                            required:
                            - url
                            type: object
                          volumeSource:
                            description: Reads the files from a folder on the node. Set exactly one kind of source.
                            nullable: true
                            properties:
                              name:
                                description: >-
                                  The name of the folder that holds the files, under the agent's
                                  `--firmware-root`.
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
                      Seconds between the checks of an awake card for faults that the kernel does not
                      announce. Defaults to 5.
                    format: uint32
                    maximum: 3600.0
                    minimum: 1.0
                    type: integer
                  coreTemperatureThreshold:
                    description: |-
                      The core temperature, in degrees Celsius, from which a card is degraded.
                      Unset, it is the sensor's own critical temperature.
                    format: uint32
                    maximum: 130.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  correctedErrorsPerHour:
                    default: 100
                    description: |-
                      The number of corrected errors in an hour from which a card's link, its memory or the host's is degraded.
                      Defaults to 100.
                    format: uint32
                    maximum: 1000000000.0
                    minimum: 1.0
                    type: integer
                  engineResetsPerHour:
                    default: 10
                    description: >-
                      The number of hangs in an hour, each cured by the driver itself, from which a
                      card is degraded. Defaults to 10.
                    format: uint32
                    maximum: 1000000000.0
                    minimum: 1.0
                    type: integer
                  expect:
                    description: What a good host has, as `defib scan` prints it. A shortfall raises an event.
                    nullable: true
                    properties:
                      accelerators:
                        description: >-
                          The least number of accelerators that match this plan, NVSwitches aside. Unset,
                          they are not counted.
                        format: uint32
                        maximum: 1024.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      activePorts:
                        description: >-
                          The least number of active InfiniBand, RoCE and EFA ports, VFs aside. Unset,
                          they are not counted.
                        format: uint32
                        maximum: 1024.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      linkSpeed:
                        description: "The least speed of each card's PCIe link, in GT/s: 16 for Gen4, 32 for Gen5. Unset, any will do."
                        enum:
                        - 5
                        - 8
                        - 16
                        - 32
                        - 64
                        - 128
                        format: uint8
                        maximum: 255.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      linkWidth:
                        description: >-
                          The least width of each card's PCIe link, in lanes, such as 16. Unset, any will
                          do.
                        format: uint8
                        maximum: 32.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      nvswitches:
                        description: The least number of NVSwitches. Unset, they are not counted.
                        format: uint32
                        maximum: 1024.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                  memoryTemperatureThreshold:
                    description: |-
                      The memory temperature, in degrees Celsius, from which a card is degraded.
                      Unset, it is the sensor's own critical temperature.
                    format: uint32
                    maximum: 130.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              holders:
                default: wait
                description: |-
                  What becomes of processes that still hold an affected device after the drain.
                  `wait`, the default, waits for them; `terminate` sends SIGTERM, and SIGKILL 10 seconds later.
                enum:
                - wait
                - terminate
                type: string
              maxFaulty:
                default: 10%
                description: |-
                  While more nodes than this have open faults, no more are quarantined and persistent approvals cover nothing.
                  A number, or a percentage of the plan's nodes that counts as at least 2; defaults to 10%.
                example: 10%
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                pattern: ^([1-9][0-9]?|100)%$
                x-kubernetes-int-or-string: true
              maxRetries:
                default: 3
                description: |-
                  How many repairs of one card, failed or not, selector approvals may cover within `retryWindowSeconds`.
                  Further repairs need an approval that names the event, or go on to `replace-node` if `escalation` has it. At 0,
                  selectors cover nothing. Defaults to 3.
                format: uint32
                maximum: 1000.0
                minimum: 0.0
                type: integer
              maxUnavailable:
                default: 1
                description: |-
                  The most nodes under repair at once: a number, or a percentage of the plan's nodes, rounded down to at least 1.
                  Defaults to 1.
                example: 10%
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                pattern: ^([1-9][0-9]?|100)%$
                x-kubernetes-int-or-string: true
              nodeAnnotations:
                additionalProperties:
                  maxLength: 1024
                  type: string
                description: |-
                  Annotations that a node has for as long as it is fenced under this plan, such as another controller's opt-out.
                  There may be 16.
                maxProperties: 16
                type: object
                x-kubernetes-validations:
                - message: >-
                    each key must be an annotation's, such as example.com/keep, and outside
                    defib.dev
                  rule: >-
                    self.all(key, size(key) <= 253 &&
                    key.matches(r'^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') &&
                    !key.startsWith('defib.dev/'))
              nodeSelector:
                additionalProperties:
                  type: string
                default: {}
                description: >-
                  Labels that a node must have for the plan to apply to it. Unset, the plan
                  applies to every node.
                type: object
              pause:
                default:
                  nodeLabels: {}
                  restartPods: []
                  services: []
                description: >-
                  What to stop for a repair that holds the devices but is not drained, such as
                  GPU monitors.
                properties:
                  nodeLabels:
                    additionalProperties:
                      type: string
                    default: {}
                    description: |-
                      Node labels to set once the evictions are done, so that the DaemonSets they rule out leave the node.
                      A DRA driver's label is set last, and all are restored after the repair.
                    type: object
                  restartPods:
                    default: []
                    description: The node's pods to restart after the repair, such as a device plugin.
                    items:
                      properties:
                        namespace:
                          description: The namespace of the pods.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        selector:
                          description: A label selector for the pods, such as `app=device-plugin`.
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
                    description: |-
                      The systemd units to stop for the repair. Those that were running are started again afterwards.
                      A host without systemd ignores this field.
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
                description: >-
                  Whether to keep new work off a faulty device until it is repaired or dismissed.
                  Defaults to true.
                type: boolean
              replaceCondition:
                description: >-
                  The Node condition that `replace-node` sets. Unset, that step is refused in a
                  cluster.
                nullable: true
                properties:
                  status:
                    description: "The status that asks for the replacement, in quotes: \"True\" or \"False\"."
                    enum:
                    - "True"
                    - "False"
                    type: string
                  type:
                    description: The condition's type, such as `AcceleratedHardwareReady`.
                    example: NeedsReplacement
                    maxLength: 317
                    pattern: >-
                      ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                required:
                - status
                - type
                type: object
                x-kubernetes-validations:
                - message: >-
                    Kubernetes or defib writes that type for another purpose; choose one such as
                    NeedsReplacement
                  rule: "!(self.type in ['Ready', 'MemoryPressure', 'DiskPressure', 'PIDPressure', 'NetworkUnavailable', 'DeviceFault'])"
              retryWindowSeconds:
                default: 604800
                description: >-
                  Seconds for which a card's repair counts against `maxRetries`. Defaults to
                  604800, which is 7 days.
                format: uint32
                maximum: 31622400.0
                minimum: 1.0
                type: integer
              skipImageVerification:
                description: Has no effect. It is accepted so that manifests for Intel's operator apply.
                nullable: true
                type: boolean
              subDeviceId:
                description: The PCI subsystem device id to match, in quotes. Unset, any matches.
                example: "0xe20b"
                maxLength: 6
                nullable: true
                pattern: ^0x[0-9a-fA-F]{4}$
                type: string
              subVendorId:
                description: The PCI subsystem vendor id to match, in quotes. Unset, any matches.
                example: "0xe20b"
                maxLength: 6
                nullable: true
                pattern: ^0x[0-9a-fA-F]{4}$
                type: string
              suspend:
                default: false
                description: When true, no new repair starts under this plan. Defaults to false.
                type: boolean
              tests:
                description: >-
                  Which tests put a card under load, and when. Unset, none runs unless someone
                  asks for it.
                nullable: true
                properties:
                  afterRepair:
                    default: []
                    description: |-
                      The tests that a card must pass before it is released after a repair, a replacement or a recovery by other
                      means: `quick`, `long` or `vendor`.
                    items:
                      enum:
                      - quick
                      - long
                      - vendor
                      type: string
                    maxItems: 3
                    type: array
                  afterUpdate:
                    default: []
                    description: The tests that a card must pass after a firmware update or a driver upgrade.
                    items:
                      enum:
                      - quick
                      - long
                      - vendor
                      type: string
                    maxItems: 3
                    type: array
                  firstStart:
                    default: []
                    description: >-
                      The tests to run, as soon as it is idle, on a card that the node's agent has
                      not seen before.
                    items:
                      enum:
                      - quick
                      - long
                      - vendor
                      type: string
                    maxItems: 3
                    type: array
                  ignoreProcesses:
                    default: []
                    description: >-
                      The names of monitors that keep a card open and put no work on it, besides
                      those that defib knows.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  longSeconds:
                    default: 600
                    description: Seconds for which the `long` test loads a card. Defaults to 600.
                    format: uint32
                    maximum: 86400.0
                    minimum: 1.0
                    type: integer
                  periodSeconds:
                    default: 86400
                    description: Seconds between two periodic tests of a card. Defaults to 86400, which is a day.
                    format: uint32
                    maximum: 31622400.0
                    minimum: 60.0
                    type: integer
                  periodic:
                    default: []
                    description: "The tests to run on each idle card once in `periodSeconds`: `quick` or `long`. They stop when work arrives."
                    items:
                      enum:
                      - quick
                      - long
                      type: string
                    maxItems: 2
                    type: array
                  required:
                    default: false
                    description: >-
                      When true, a card that could not be tested after a repair or an update is not
                      released. Defaults to false.
                    type: boolean
                  vendorLevel:
                    default: 2
                    description: How thorough the `vendor` test is, from 1 to 3. Defaults to 2.
                    format: uint8
                    maximum: 3.0
                    minimum: 1.0
                    type: integer
                type: object
              timeouts:
                default:
                  rebootSeconds: 1800
                  reflashSeconds: 600
                  replaceSeconds: 3600
                  resetSeconds: 300
                  settleSeconds: 5
                description: The time limits of a repair, and of a driver's own recovery.
                properties:
                  rebootSeconds:
                    default: 1800
                    description: >-
                      Seconds that the host may take to go down, once it has been told to restart.
                      Defaults to 1800.
                    format: uint32
                    maximum: 86400.0
                    minimum: 1.0
                    type: integer
                  recoverySeconds:
                    description: |-
                      Seconds that a driver's own recovery may take before it counts as a fault.
                      Unset, it is 600 for amdgpu and 75 for other drivers.
                    format: uint32
                    maximum: 86400.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  reflashSeconds:
                    default: 600
                    description: >-
                      Seconds after which the flash of one file is reported overdue; it is never
                      killed. Defaults to 600.
                    format: uint32
                    maximum: 86400.0
                    minimum: 1.0
                    type: integer
                  replaceSeconds:
                    default: 3600
                    description: >-
                      Seconds that a node may still be there after `replace-node` has handed it over.
                      Defaults to 3600.
                    format: uint32
                    maximum: 604800.0
                    minimum: 1.0
                    type: integer
                  resetSeconds:
                    default: 300
                    description: >-
                      Seconds allowed for each step of a reset, and for the `pause`, `validate` and
                      `resume` hooks. Defaults to 300.
                    format: uint32
                    maximum: 86400.0
                    minimum: 1.0
                    type: integer
                  settleSeconds:
                    default: 5
                    description: >-
                      Seconds that a fault must stay gone before a repair has succeeded. Defaults to
                      5.
                    format: uint32
                    maximum: 86400.0
                    minimum: 0.0
                    type: integer
                type: object
              tolerations:
                description: Has no effect. It is accepted so that manifests for Intel's operator apply.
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
              topologyBudgets:
                description: |-
                  Limits on the nodes under repair at once in each rack, zone or other group of nodes that a label names.
                  There may be 16.
                items:
                  properties:
                    label:
                      description: >-
                        The key of a node label, such as `topology.kubernetes.io/zone`. The nodes that
                        lack it count as one group.
                      example: topology.kubernetes.io/zone
                      maxLength: 317
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    maxUnavailable:
                      description: >-
                        The most nodes with one value of the label that may be under repair at once,
                        under any plan or rollout.
                      format: uint32
                      maximum: 1000000.0
                      minimum: 1.0
                      type: integer
                  required:
                  - label
                  - maxUnavailable
                  type: object
                maxItems: 16
                type: array
              vendorId:
                description: >-
                  The PCI vendor id to match, in quotes, such as "0x8086". Unset, only Intel,
                  NVIDIA and AMD accelerators match.
                example: "0xe20b"
                maxLength: 6
                nullable: true
                pattern: ^0x[0-9a-fA-F]{4}$
                type: string
              xpuSmi:
                description: Has no effect. It is accepted so that manifests for Intel's operator apply.
                nullable: true
                properties:
                  image:
                    description: Has no effect. It is accepted so that manifests for Intel's operator apply.
                    nullable: true
                    type: string
                  insecureSkipTLSVerify:
                    description: Has no effect. It is accepted so that manifests for Intel's operator apply.
                    nullable: true
                    type: boolean
                  pullPolicy:
                    description: Has no effect. It is accepted so that manifests for Intel's operator apply.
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
                      description: >-
                        The condition `Active` says whether the approval can start a repair, and if
                        not, why.
                      items:
                        properties:
                          lastTransitionTime:
                            description: When the condition's status last changed.
                            format: date-time
                            type: string
                          message:
                            description: Why the condition has its status, for people. It may be empty.
                            type: string
                          observedGeneration:
                            description: The object's `metadata.generation` when the condition was worked out.
                            format: int64
                            nullable: true
                            type: integer
                          reason:
                            description: Why the condition has its status, as one PascalCase word for programs.
                            type: string
                          status:
                            description: "Whether the condition holds: `True` or `False`."
                            type: string
                          type:
                            description: The condition's name, in PascalCase.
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
                      description: When defib first saw the approval.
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
                        The events that were open when the approval was first seen, each with the number of its running or next attempt.
                        An approval that is not persistent covers only these, so no clocks have to be compared.
                      type: object
                    state:
                      description: "`active`, `spent`, `expired`, `revoked`, or `unmatched` if the approval was never used and covers no open event."
                      nullable: true
                      type: string
                    uses:
                      default: []
                      description: |-
                        The audit trail of attempts made under the approval, oldest first.
                        The last 200 are kept, or 50 for an approval in a plan.
                      items:
                        description: One attempt that was made under an approval.
                        properties:
                          attempt:
                            description: The attempt's number within its event, from 1.
                            format: uint32
                            maximum: 4294967295
                            minimum: 0.0
                            type: integer
                          device:
                            description: The device's PCI address. Absent for work on a whole node.
                            example: "0000:03:00.0"
                            nullable: true
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                            type: string
                          eventId:
                            description: The event that the attempt belongs to.
                            example: evt-4k7m2q9x
                            pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                            type: string
                          firmwareDigest:
                            description: >-
                              The SHA-256 digest that identifies the firmware or the rollout's content.
                              Absent if the work has none.
                            maxLength: 71
                            nullable: true
                            pattern: ^sha256:[0-9a-fA-F]{64}$
                            type: string
                          nodeName:
                            description: The node on which the attempt was made.
                            type: string
                          reason:
                            description: >-
                              Why the attempt ended. With `DrainTimeout` or `DrainFailed`, the repair itself
                              was never tried.
                            nullable: true
                            type: string
                          recoveryType:
                            description: The type of repair or rollout work that was attempted.
                            type: string
                          result:
                            description: "`succeeded`, `failed`, or `withdrawn` before any hardware write. Absent while the attempt runs."
                            nullable: true
                            type: string
                          serial:
                            description: The card's serial number, if known.
                            nullable: true
                            type: string
                          time:
                            description: When the reconciler allowed the attempt.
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
                description: |-
                  `Matched` says whether the plan applies to any device, and `WithinMaxFaulty` whether `maxFaulty` is kept to.
                  `Watched` says whether each of its GPU nodes has an agent that reports, and `SlotsMoving` whether every slot of
                  the budget is held by work that can go on.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why the condition has its status, for people. It may be empty.
                      type: string
                    observedGeneration:
                      description: The object's `metadata.generation` when the condition was worked out.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why the condition has its status, as one PascalCase word for programs.
                      type: string
                    status:
                      description: "Whether the condition holds: `True` or `False`."
                      type: string
                    type:
                      description: The condition's name, in PascalCase.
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
                description: The number of the plan's open events in each state.
                type: object
              events:
                default: []
                description: The plan's 50 oldest open events.
                items:
                  description: The main fields of an event. The node's NodeRecovery has the rest.
                  properties:
                    gpuBDF:
                      description: The device's PCI address. Absent when the event concerns the whole node.
                      example: "0000:03:00.0"
                      nullable: true
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    id:
                      description: The event's id, by which an approval or a dismissal names it.
                      example: evt-4k7m2q9x
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    nodeName:
                      description: The node that the event is on.
                      type: string
                    reason:
                      description: >-
                        Why the event was raised, such as `gpu-wedged`, `gpu-lost`, `requested` or
                        `firmware-update`.
                      type: string
                    recoveryType:
                      description: The type of repair that was suggested for the event, and the type in use.
                      properties:
                        refusedType:
                          description: |-
                            The reset that would have come first, if it is refused and a step of the plan's escalation is suggested in its
                            place. Absent otherwise.
                          nullable: true
                          type: string
                        suggestedType:
                          description: >-
                            The type of repair that the plan or the agent chose for the fault. Absent when
                            no repair applies.
                          nullable: true
                          type: string
                        type:
                          description: >-
                            The type of repair in use or up next, after overrides and escalation. Absent
                            when no repair applies.
                          nullable: true
                          type: string
                      type: object
                    state:
                      description: |-
                        `waiting-approval`, `missing-firmware`, `blocked`, `draining`, `in-progress`, `failed` or `awaiting-part` while
                        the event is open; then `succeeded` or `cancelled`.
                      type: string
                    stateReason:
                      description: Why the event is in its state, as one PascalCase word for programs.
                      type: string
                    xid:
                      description: The Xid with which NVIDIA's driver announced the fault, if it did.
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      nullable: true
                      type: integer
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
                description: >-
                  The number of devices under this plan. A device that a more specific plan wins
                  does not count.
                format: uint32
                maximum: 4294967295
                minimum: 0.0
                type: integer
              matchedNodes:
                default: 0
                description: The number of nodes that have a device under this plan.
                format: uint32
                maximum: 4294967295
                minimum: 0.0
                type: integer
              messages:
                default: []
                description: Warnings about the plan, such as that it matches no device or is suspended.
                items:
                  type: string
                type: array
              resolvedImage:
                description: |-
                  The firmware image, with the digest that its tag had when it was first pulled.
                  Every node pulls this digest; absent until a reflash has needed the image.
                nullable: true
                type: string
              state:
                default: ""
                description: "`idle`, `active` while an event is open, or `error` while an event has failed or `maxFaulty` is exceeded."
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
                description: >-
                  Who gave the approval, for the audit trail. In a cluster it must be the
                  caller's user name, or unset.
                maxLength: 512
                nullable: true
                type: string
              comment:
                description: Free text for people, such as the reason for the approval.
                maxLength: 1024
                nullable: true
                type: string
              escalateTo:
                description: |-
                  Also covers the steps of the plan's escalation that are no heavier than this type.
                  Unset, only a persistent selector that matches a step covers it. `replace-node` is the heaviest step.
                enum:
                - rebind
                - flr
                - sbr
                - slot
                - amc
                - reflash
                - reboot
                - powercycle
                - replace-node
                type: string
              eventId:
                description: >-
                  The event to approve, for one attempt. Set exactly one of `eventId` and
                  `selector`.
                example: evt-4k7m2q9x
                nullable: true
                pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                type: string
              expiresAt:
                description: >-
                  The RFC 3339 time from which the approval starts nothing. Unset, it does not
                  expire.
                example: "2030-01-31T18:00:00Z"
                format: date-time
                nullable: true
                pattern: ^[0-8]
                type: string
              override:
                description: >-
                  Approves another type of repair than the suggested one. Unset, the suggested
                  type is used.
                nullable: true
                properties:
                  recoveryType:
                    description: |-
                      The type of repair to use in place of the suggested one.
                      Under a selector, it can only swap one reset for another.
                    enum:
                    - rebind
                    - flr
                    - sbr
                    - slot
                    - amc
                    - reflash
                    - reboot
                    - powercycle
                    - replace-node
                    type: string
                required:
                - recoveryType
                type: object
              persistent:
                default: false
                description: |-
                  When true, the selector covers later events too.
                  By default it covers only the events that were open when the approval was first seen.
                type: boolean
              revoked:
                default: false
                description: >-
                  Set to true to withdraw the approval. A repair that has already written to
                  hardware is still finished.
                type: boolean
              revokedBy:
                description: >-
                  Who revoked the approval. In a cluster it must be the caller's user name, or
                  unset.
                maxLength: 512
                nullable: true
                type: string
              selector:
                description: Approves the events that match. Set exactly one of `eventId` and `selector`.
                nullable: true
                properties:
                  nodeName:
                    description: Covers only the events of this node. Unset, the node's name does not matter.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  nodeSelector:
                    additionalProperties:
                      type: string
                    default: {}
                    description: >-
                      Covers only the events of nodes that have all of these labels. Unset, labels do
                      not matter.
                    maxProperties: 64
                    type: object
                  recoveryType:
                    description: >-
                      The type of repair or rollout work to cover. Unset, the selector covers every
                      type of reset, and nothing else.
                    enum:
                    - rebind
                    - flr
                    - sbr
                    - slot
                    - amc
                    - reflash
                    - reboot
                    - powercycle
                    - replace-node
                    - driver-upgrade
                    - dpu-install
                    type: string
                type: object
              window:
                description: >-
                  The hours in which a repair may start under this approval. Unset, it may start
                  at any time.
                nullable: true
                properties:
                  days:
                    default: []
                    description: >-
                      The days on which the window opens, as `Mon` to `Sun`. Unset or empty, it opens
                      every day.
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
                    description: |-
                      The time of day at which the window closes, as `HH:MM` in `timeZone`.
                      If it is at or before `start`, it is on the next day.
                    example: 06:00
                    pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                    type: string
                  start:
                    description: The time of day at which the window opens, as `HH:MM` in `timeZone`.
                    example: "22:00"
                    pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                    type: string
                  timeZone:
                    default: UTC
                    description: >-
                      The window's time zone, as an IANA name such as `Europe/Berlin`. Defaults to
                      `UTC`.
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
                description: >-
                  The condition `Active` says whether the approval can start a repair, and if
                  not, why.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why the condition has its status, for people. It may be empty.
                      type: string
                    observedGeneration:
                      description: The object's `metadata.generation` when the condition was worked out.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why the condition has its status, as one PascalCase word for programs.
                      type: string
                    status:
                      description: "Whether the condition holds: `True` or `False`."
                      type: string
                    type:
                      description: The condition's name, in PascalCase.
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
                description: When defib first saw the approval.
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
                  The events that were open when the approval was first seen, each with the number of its running or next attempt.
                  An approval that is not persistent covers only these, so no clocks have to be compared.
                type: object
              state:
                description: "`active`, `spent`, `expired`, `revoked`, or `unmatched` if the approval was never used and covers no open event."
                nullable: true
                type: string
              uses:
                default: []
                description: |-
                  The audit trail of attempts made under the approval, oldest first.
                  The last 200 are kept, or 50 for an approval in a plan.
                items:
                  description: One attempt that was made under an approval.
                  properties:
                    attempt:
                      description: The attempt's number within its event, from 1.
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    device:
                      description: The device's PCI address. Absent for work on a whole node.
                      example: "0000:03:00.0"
                      nullable: true
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    eventId:
                      description: The event that the attempt belongs to.
                      example: evt-4k7m2q9x
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    firmwareDigest:
                      description: >-
                        The SHA-256 digest that identifies the firmware or the rollout's content.
                        Absent if the work has none.
                      maxLength: 71
                      nullable: true
                      pattern: ^sha256:[0-9a-fA-F]{64}$
                      type: string
                    nodeName:
                      description: The node on which the attempt was made.
                      type: string
                    reason:
                      description: >-
                        Why the attempt ended. With `DrainTimeout` or `DrainFailed`, the repair itself
                        was never tried.
                      nullable: true
                      type: string
                    recoveryType:
                      description: The type of repair or rollout work that was attempted.
                      type: string
                    result:
                      description: "`succeeded`, `failed`, or `withdrawn` before any hardware write. Absent while the attempt runs."
                      nullable: true
                      type: string
                    serial:
                      description: The card's serial number, if known.
                      nullable: true
                      type: string
                    time:
                      description: When the reconciler allowed the attempt.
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
            description: |-
              Raises an event (`repair`, `fault`), closes one (`dismiss`), verifies a new card (`replaced`), tests a card (`test`),
              marks one for return (`rma`) or stops new work (`hold`).
            properties:
              action:
                description: |-
                  `repair` raises an event, which still needs an approval; `fault` also marks the card as faulty; `dismiss` closes
                  an event; `replaced` verifies a new card; `test` starts a test under load; `rma` marks a card for return;
                  `hold` stops new work; and `inject` gives a simulated card a fault.
                enum:
                - repair
                - dismiss
                - replaced
                - hold
                - inject
                - fault
                - test
                - rma
                type: string
              comment:
                description: Free text for people, such as the reason for the request.
                maxLength: 1024
                nullable: true
                type: string
              device:
                description: >-
                  The device's PCI address. Refused for `dismiss` and `hold`, and required for
                  the other actions.
                example: "0000:03:00.0"
                nullable: true
                pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                type: string
              eventId:
                description: The event to close. Required for `dismiss`, and refused for other actions.
                example: evt-4k7m2q9x
                nullable: true
                pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                type: string
              expiresAt:
                description: |-
                  The RFC 3339 time at which a hold ends, or another request lapses if it has not been carried out.
                  Unset, the request does not expire.
                example: "2030-01-31T18:00:00Z"
                format: date-time
                nullable: true
                pattern: ^[0-8]
                type: string
              fault:
                description: |-
                  The fault that `inject` gives a simulated card, as `defib inject --help` lists them.
                  A real host does not obey it.
                maxLength: 63
                minLength: 1
                nullable: true
                type: string
              force:
                default: false
                description: |-
                  When true, `dismiss` closes the event even if its repair is stuck in the kernel, or its agent is silent.
                  Defaults to false.
                type: boolean
              nodeName:
                description: >-
                  The node that the request is for. Required with `device`; a hold without it
                  applies to every node.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              reason:
                description: >-
                  What is wrong with the card, which becomes the event's evidence. Required for
                  `fault`, and refused for others.
                maxLength: 1024
                minLength: 1
                nullable: true
                type: string
              recoveryType:
                description: >-
                  The type of repair that a `repair` request asks for. Unset, the plan or the
                  agent chooses.
                enum:
                - rebind
                - flr
                - sbr
                - slot
                - amc
                - reflash
                - reboot
                - powercycle
                - replace-node
                type: string
              releasedBy:
                description: Who ended a hold early. Setting it ends the hold, which stays on record.
                maxLength: 512
                nullable: true
                type: string
              requestedBy:
                description: Who made the request. In a cluster it must be the caller's user name, or unset.
                maxLength: 512
                nullable: true
                type: string
              test:
                description: >-
                  The test that `test` starts. Unset, it is the quick one. The result is the
                  device's `lastTest`.
                nullable: true
                properties:
                  kind:
                    description: "`quick`, `long` or `vendor`."
                    enum:
                    - quick
                    - long
                    - vendor
                    type: string
                  seconds:
                    description: >-
                      Seconds for which a `long` test loads the card. Unset, the plan's
                      `tests.longSeconds` applies.
                    format: uint32
                    maximum: 86400.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                required:
                - kind
                type: object
              ticket:
                description: >-
                  The vendor's ticket for the card's return. Required for `rma`, and refused for
                  others.
                maxLength: 128
                minLength: 1
                nullable: true
                type: string
            required:
            - action
            type: object
            x-kubernetes-validations:
            - message: set fault for inject, and for no other action
              rule: (self.action == 'inject') == has(self.fault)
            - message: >-
                set device for repair, fault, replaced, inject, test and rma, and for no other
                action
              rule: >-
                (self.action in ['repair', 'fault', 'replaced', 'inject', 'test', 'rma']) ==
                has(self.device)
            - message: set reason for fault, and for no other action
              rule: (self.action == 'fault') == has(self.reason)
            - message: set ticket for rma, and for no other action
              rule: (self.action == 'rma') == has(self.ticket)
            - message: only the action test takes the field test
              rule: self.action == 'test' || !has(self.test)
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
              rule: "(has(self.reason) ? has(oldSelf.reason) && self.reason == oldSelf.reason : !has(oldSelf.reason))"
            - message: a request cannot be changed; create another
              rule: "(has(self.recoveryType) ? has(oldSelf.recoveryType) && self.recoveryType == oldSelf.recoveryType : !has(oldSelf.recoveryType))"
            - message: a request cannot be changed; create another
              rule: "!has(oldSelf.releasedBy) || (has(self.releasedBy) ? has(oldSelf.releasedBy) && self.releasedBy == oldSelf.releasedBy : !has(oldSelf.releasedBy))"
            - message: a request cannot be changed; create another
              rule: "(has(self.requestedBy) ? has(oldSelf.requestedBy) && self.requestedBy == oldSelf.requestedBy : !has(oldSelf.requestedBy))"
            - message: a request cannot be changed; create another
              rule: "(has(self.test) ? has(oldSelf.test) && self.test == oldSelf.test : !has(oldSelf.test))"
            - message: a request cannot be changed; create another
              rule: "(has(self.ticket) ? has(oldSelf.ticket) && self.ticket == oldSelf.ticket : !has(oldSelf.ticket))"
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: |-
                  `Accepted` says whether the request has taken effect.
                  Except for a hold, `Delivered` says whether it has reached the node's NodeRecovery.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why the condition has its status, for people. It may be empty.
                      type: string
                    observedGeneration:
                      description: The object's `metadata.generation` when the condition was worked out.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why the condition has its status, as one PascalCase word for programs.
                      type: string
                    status:
                      description: "Whether the condition holds: `True` or `False`."
                      type: string
                    type:
                      description: The condition's name, in PascalCase.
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
                description: The event that the request raised or concerns, if any.
                example: evt-4k7m2q9x
                nullable: true
                pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                type: string
              message:
                default: ""
                description: What became of the request, or what it is waiting for.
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
  labels:
    defib.dev/optional: "true"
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
                description: |-
                  What makes the cards run the new firmware: a `reset` of each card, which is the default; one `reboot` of the
                  node; or `none`, which leaves the firmware staged.
                enum:
                - reset
                - reboot
                - none
                type: string
              amcCredentialsSecret:
                description: |-
                  The name of a secret with the `username` and `password` for flashing `AMC` files.
                  If the secret has an `address` too, AMC firmware is sent there by Redfish.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              content:
                description: The firmware files, and where they are fetched from.
                properties:
                  containerImage:
                    description: >-
                      The name of an image with the firmware files in /fwupdate. Set exactly one of
                      `containerImage` and `source`.
                    maxLength: 1024
                    minLength: 1
                    nullable: true
                    type: string
                  files:
                    description: Up to 16 firmware files, in the order in which they are flashed.
                    items:
                      properties:
                        allowDowngrade:
                          default: false
                          description: >-
                            When true, a card with a newer version, or one of another form, is flashed too.
                            By default it is skipped.
                          type: boolean
                        checksum:
                          description: >-
                            The file's expected digest, as `sha256:HEX`. Unset, every node must get the
                            bytes that the first node got.
                          maxLength: 71
                          nullable: true
                          pattern: ^sha256:[0-9a-fA-F]{64}$
                          type: string
                        filename:
                          description: The file's name in its source, without a folder.
                          example: gfx.bin
                          maxLength: 255
                          pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                          type: string
                        type:
                          description: The part of the card's firmware that the file holds.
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
                          description: |-
                            The version that the card will report, as `defib firmware` shows it.
                            Unset, it is read from the file, or else learnt from the first card.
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
                    description: >-
                      The registry, folder or URL that has the firmware files. Set exactly one of
                      `containerImage` and `source`.
                    nullable: true
                    properties:
                      containerSource:
                        description: Fetches the files from a container registry. Set exactly one kind of source.
                        nullable: true
                        properties:
                          imagePullSecret:
                            description: |-
                              The name of a secret with the registry's `.dockerconfigjson`, or `username` and `password`.
                              The chart's `agent.secrets` must list it.
                            maxLength: 253
                            nullable: true
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          insecureSkipTLSVerify:
                            default: false
                            description: >-
                              When true, the registry's certificate is not verified, and plain HTTP is
                              allowed. Defaults to false.
                            type: boolean
                          name:
                            description: >-
                              The name of an image with the files in /fwupdate, or of an OCI artifact with a
                              layer for each file.
                            maxLength: 1024
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      urlSource:
                        description: Downloads the files over HTTP or HTTPS. Set exactly one kind of source.
                        nullable: true
                        properties:
                          url:
                            description: >-
                              The URL of the file itself, or of its folder if it ends in a slash. It must
                              hold no login.
                            example: https://example.com/firmware/
                            maxLength: 2048
                            pattern: ^https?://[^/@]+(/.*)?$
                            type: string
                        required:
                        - url
                        type: object
                      volumeSource:
                        description: Reads the files from a folder on the node. Set exactly one kind of source.
                        nullable: true
                        properties:
                          name:
                            description: >-
                              The name of the folder that holds the files, under the agent's
                              `--firmware-root`.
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
                  when: now
                description: How workloads are moved off each node before its cards are flashed.
                properties:
                  enable:
                    default: true
                    description: |-
                      Whether to evict pods before the work, or on a standalone host to run the `drain` hook. Defaults to true.
                      A `reboot`, `powercycle` or `replace-node` drains the whole node whatever this says.
                    type: boolean
                  idleTimeoutSeconds:
                    description: "Seconds after which `when: idle` stops waiting, and evicts. Unset, it waits for as long as the pods run."
                    format: uint32
                    maximum: 31622400.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  namespacesToSkip:
                    default: []
                    description: Namespaces whose pods the drain does not evict.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 64
                    type: array
                  scope:
                    default: node
                    description: |-
                      Which pods to evict: all on the `node`, which is the default; those that use any `accelerators`; or those that
                      may use an affected `device`.
                    enum:
                    - node
                    - accelerators
                    - device
                    type: string
                  timeoutSeconds:
                    default: 300
                    description: |-
                      Seconds that the drain may take before the attempt fails; defaults to 300.
                      Processes that still hold the card are then waited for as long again.
                    format: uint32
                    maximum: 2592000.0
                    minimum: 1.0
                    type: integer
                  waitForCompletion:
                    description: >-
                      Pods that may finish before the drain evicts anything. Unset, eviction starts
                      at once.
                    nullable: true
                    properties:
                      podSelector:
                        description: >-
                          A label selector for the pods that may finish before anything is evicted, such
                          as `workload=training`.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      timeoutSeconds:
                        description: |-
                          Seconds to wait for the pods to finish, on top of the drain's timeout.
                          Unset, a DriverUpgrade waits 30 days, and other work fails if the pods outlast the drain's timeout.
                        format: uint32
                        maximum: 2592000.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    required:
                    - podSelector
                    type: object
                  when:
                    default: now
                    description: |-
                      `now`, the default, evicts as soon as the budget has room. `idle` first closes the node or card to new work, and
                      waits for the pods in `scope` to end, with no place in the budget and nothing paused.
                    enum:
                    - now
                    - idle
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "idleTimeoutSeconds needs when: idle"
                  rule: "!has(self.idleTimeoutSeconds) || self.when == 'idle'"
              holdAfterCanary:
                default: false
                description: >-
                  When true, the update waits after the canary's soak until this field is set to
                  false. Defaults to false.
                type: boolean
              imagePullSecret:
                description: |-
                  The name of a secret with the credentials for the firmware image's registry.
                  The chart's `agent.secrets` must list it.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              insecureSkipTLSVerify:
                default: false
                description: |-
                  When true, the certificate of the firmware image's registry is not verified, and plain HTTP is allowed.
                  Defaults to false.
                type: boolean
              maxFailures:
                default: 0
                description: >-
                  The update stops when more nodes than this have failed; defaults to 0. A failed
                  canary always stops it.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              maxUnavailable:
                default: 1
                description: |-
                  The most nodes being updated at once: a number, or a percentage of the nodes that have a matching card.
                  Defaults to 1.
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
                description: Labels that a node must have to be updated. Unset, every node is selected.
                maxProperties: 64
                type: object
              nodeTimeoutSeconds:
                description: |-
                  Seconds that a node's turn may last before the node has failed. Unset, it is the drain's timeout plus two hours.
                  The time starts again after a pause, a hold or a wait for the budget.
                format: uint32
                maximum: 31622400.0
                minimum: 1.0
                nullable: true
                type: integer
              pciDeviceID:
                description: The PCI device id of the cards to update, in quotes, such as "0xe20b".
                example: "0xe20b"
                maxLength: 6
                pattern: ^0x[0-9a-fA-F]{4}$
                type: string
              pciVendorID:
                default: "0x8086"
                description: >-
                  The PCI vendor id of the cards to update, in quotes. Defaults to Intel's,
                  "0x8086".
                example: "0xe20b"
                maxLength: 6
                pattern: ^0x[0-9a-fA-F]{4}$
                type: string
              retry:
                default: 0
                description: A counter, from 0. Raise it to try the failed and the skipped nodes again.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              soakSeconds:
                default: 600
                description: >-
                  Seconds that the canary node must be back in service without a fault. Defaults
                  to 600.
                format: uint32
                maximum: 2592000.0
                minimum: 0.0
                type: integer
              suspend:
                default: false
                description: |-
                  When true, nothing new starts; defaults to false.
                  The status still shows each card's current and target versions.
                type: boolean
              tolerations:
                description: Has no effect. It is accepted so that manifests for Intel's operator apply.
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
                description: |-
                  `canary`, the default, updates one node and watches it back in service before any other.
                  `direct` has no such trial.
                enum:
                - canary
                - direct
                type: string
              updateTaint:
                description: Has no effect. It is accepted so that manifests for Intel's operator apply.
                nullable: true
                type: string
              updaterImage:
                description: Has no effect. It is accepted so that manifests for Intel's operator apply.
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
                description: The selected nodes that have such a card.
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
                description: The node that goes first.
                nullable: true
                type: string
              canaryPassed:
                default: false
                description: True once the canary has soaked and the other nodes may begin.
                type: boolean
              cards:
                default: []
                description: >-
                  The first 256 cards, those that need attention first. Each node's NodeRecovery
                  has all of its own.
                items:
                  description: Where one card stands in a firmware update.
                  properties:
                    address:
                      description: The card's PCI address.
                      example: "0000:03:00.0"
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    eventId:
                      description: The event under which the card is flashed. Absent until one is raised.
                      example: evt-4k7m2q9x
                      nullable: true
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    message:
                      description: Explains the card's state, if there is anything to say.
                      nullable: true
                      type: string
                    nodeName:
                      description: The card's node. Present only in a GPUFirmwareUpdate's status.
                      nullable: true
                      type: string
                    serial:
                      description: The card's serial number, if known.
                      nullable: true
                      type: string
                    state:
                      description: |-
                        `reading`, `pending`, `updating`, `staged` (flashed, but not yet running it), `updated`, `up-to-date`, `skipped`
                        or `failed`.
                      type: string
                    versions:
                      description: The card's versions, for each part of the firmware that the update flashes.
                      items:
                        properties:
                          before:
                            description: >-
                              The version that the card ran before the update. Absent until the card has had
                              its turn.
                            nullable: true
                            type: string
                          current:
                            description: The version that the card runs now. Absent if it cannot be read.
                            nullable: true
                            type: string
                          target:
                            description: The version that the update brings. Absent until it is known.
                            nullable: true
                            type: string
                          type:
                            description: The part of the card's firmware, such as `GFX`.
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
                description: The nodes that are up to date.
                items:
                  type: string
                type: array
              conditions:
                default: []
                description: The conditions `Complete` and `Failed`, for `kubectl wait`.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why the condition has its status, for people. It may be empty.
                      type: string
                    observedGeneration:
                      description: The object's `metadata.generation` when the condition was worked out.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why the condition has its status, as one PascalCase word for programs.
                      type: string
                    status:
                      description: "Whether the condition holds: `True` or `False`."
                      type: string
                    type:
                      description: The condition's name, in PascalCase.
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
                description: The number of cards in each state.
                type: object
              drainingNodes:
                default: []
                description: The nodes that have a turn, and whose work has not begun.
                items:
                  type: string
                type: array
              errorNodes:
                default: []
                description: The nodes that have failed.
                items:
                  type: string
                type: array
              finishedAt:
                description: When the update completed or stopped.
                format: date-time
                nullable: true
                type: string
              firstSeenAt:
                description: When defib first saw this revision and this retry.
                format: date-time
                nullable: true
                type: string
              held:
                default: false
                description: >-
                  True while the canary has soaked and the update waits for `holdAfterCanary` to
                  be set to false.
                type: boolean
              message:
                default: ""
                description: What the rollout is doing or waiting for, or why it has stopped.
                type: string
              pendingNodes:
                default: []
                description: The nodes that wait for a turn, or have yet to report.
                items:
                  type: string
                type: array
              progress:
                default: ""
                description: The number of completed nodes and of all nodes, as `3/10`.
                type: string
              reasons:
                additionalProperties:
                  type: string
                default: {}
                description: By node, why it has failed or was skipped, for the first 500.
                type: object
              resolved:
                description: >-
                  The image digest and the checksums that the first node found. Every node
                  flashes these bytes.
                nullable: true
                properties:
                  files:
                    description: Each firmware file's digest and version.
                    items:
                      properties:
                        checksum:
                          description: The file's SHA-256 digest.
                          maxLength: 71
                          pattern: ^sha256:[0-9a-fA-F]{64}$
                          type: string
                        filename:
                          description: The file's name in its source.
                          type: string
                        version:
                          description: |-
                            The file's firmware version, as stated, or read from the file or from a card that runs it.
                            Absent until it is known.
                          nullable: true
                          type: string
                      required:
                      - checksum
                      - filename
                      type: object
                    type: array
                  image:
                    description: The image that the files came from, as `NAME@DIGEST`. Absent for other sources.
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
                description: The spec's `retry` that this status is for.
                format: uint32
                maximum: 4294967295
                minimum: 0.0
                type: integer
              revision:
                default: ""
                description: A fingerprint of the spec's fields that say what is flashed where.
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
                description: The nodes that are left out.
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
                description: |-
                  `pending`, `suspended`, `draining`, `updating`, `canary_done`, `completed`, `error_cleanup` (stopped, with a
                  flash still running) or `error`. Unset until defib has seen the update.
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
                description: The nodes whose work has begun, and that are not back in service yet.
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
  labels:
    defib.dev/optional: "true"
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
                description: >-
                  When true, a node is upgraded as soon as it has its turn. By default each node
                  waits for an approval.
                type: boolean
              daemonSet:
                description: The driver's DaemonSet. Its update strategy must be `OnDelete`.
                properties:
                  name:
                    description: The DaemonSet's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: The DaemonSet's namespace.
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
                description: How the node is drained.
                properties:
                  deleteEmptyDir:
                    default: false
                    description: Also evict pods that have an emptyDir volume.
                    type: boolean
                  enable:
                    default: true
                    description: When false, the node is not drained. Defaults to true.
                    type: boolean
                  force:
                    default: false
                    description: Also evict pods that no controller would create again.
                    type: boolean
                  podSelector:
                    description: "A label selector: only the pods that match are evicted. Unset, all are."
                    maxLength: 1024
                    minLength: 1
                    nullable: true
                    type: string
                  timeoutSeconds:
                    default: 300
                    description: How many seconds the evictions may take. Defaults to 300.
                    format: uint32
                    maximum: 2592000.0
                    minimum: 1.0
                    type: integer
                type: object
              holdAfterCanary:
                default: false
                description: >-
                  When true, the other nodes wait after the canary's soak until this is set to
                  false, or `defib rollout promote`.
                type: boolean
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
              maxFailures:
                default: 0
                description: |-
                  With more failed nodes than this, no other node begins. Defaults to 0. A failed canary always stops the rollout.
                  A failed node stays fenced, and so counts against `maxUnavailable`.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              maxParallelUpgrades:
                default: 1
                description: How many nodes may be upgraded at once. Defaults to 1, and 0 is no limit.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              maxUnavailable:
                default: 25%
                description: |-
                  How many of the DaemonSet's nodes may be cordoned, fenced or not Ready, for any reason: a number, or a
                  percentage, which is rounded up. Defaults to 25%.
                example: 10%
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                pattern: ^([1-9][0-9]?|100)%$
                x-kubernetes-int-or-string: true
              modules:
                description: The kernel modules that the DaemonSet's pods load. List at least one.
                items:
                  properties:
                    name:
                      description: The module's name, as in /sys/module.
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
                description: >-
                  When set, only the pods that use devices are evicted, and the drain follows
                  only if that fails.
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
                    description: How many seconds the evictions may take. Defaults to 300.
                    format: uint32
                    maximum: 2592000.0
                    minimum: 1.0
                    type: integer
                type: object
              retry:
                default: 0
                description: Raise this number to try the failed and the skipped nodes again.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              safeLoad:
                default: false
                description: |-
                  When true, a node whose driver pod asks for a safe load by a Node annotation is drained, and then the annotation
                  is removed.
                type: boolean
              soakSeconds:
                default: 600
                description: >-
                  How many seconds the canary must be back in service without a fault. Defaults
                  to 600.
                format: uint32
                maximum: 2592000.0
                minimum: 0.0
                type: integer
              suspend:
                default: false
                description: >-
                  When true, no new work starts. `defib rollout pause` has the same effect, and
                  leaves this field as it is.
                type: boolean
              timeoutSeconds:
                default: 1200
                description: >-
                  How many seconds the new pod may take to be ready, with its modules loaded.
                  Defaults to 1200.
                format: uint32
                maximum: 86400.0
                minimum: 1.0
                type: integer
              updateMethod:
                default: direct
                description: "`canary` changes one node, and watches it back in service, before any other. `direct`, the default, does not."
                enum:
                - canary
                - direct
                type: string
              waitForCompletion:
                description: Pods that are left to finish before any eviction. Unset, none is waited for.
                nullable: true
                properties:
                  podSelector:
                    description: >-
                      A label selector for the pods that may finish before anything is evicted, such
                      as `workload=training`.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  timeoutSeconds:
                    description: |-
                      Seconds to wait for the pods to finish, on top of the drain's timeout.
                      Unset, a DriverUpgrade waits 30 days, and other work fails if the pods outlast the drain's timeout.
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
            - message: "holdAfterCanary needs updateMethod: canary"
              rule: self.updateMethod == 'canary' || !self.holdAfterCanary
          status:
            description: >-
              Where a rollout of whole nodes stands. This is also all that defib remembers of
              the rollout.
            nullable: true
            properties:
              canaryNode:
                description: The node that goes first.
                nullable: true
                type: string
              canaryPassed:
                description: True once the canary has soaked and the other nodes may begin.
                type: boolean
              completedNodes:
                default: []
                description: The nodes that are up to date.
                items:
                  type: string
                type: array
              conditions:
                default: []
                description: The conditions `Complete` and `Failed`, for `kubectl wait`.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why the condition has its status, for people. It may be empty.
                      type: string
                    observedGeneration:
                      description: The object's `metadata.generation` when the condition was worked out.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why the condition has its status, as one PascalCase word for programs.
                      type: string
                    status:
                      description: "Whether the condition holds: `True` or `False`."
                      type: string
                    type:
                      description: The condition's name, in PascalCase.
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
                description: The nodes that have a turn, and whose work has not begun.
                items:
                  type: string
                type: array
              errorNodes:
                default: []
                description: The nodes that have failed.
                items:
                  type: string
                type: array
              firstSeenAt:
                description: When defib first saw this revision.
                format: date-time
                nullable: true
                type: string
              held:
                default: false
                description: >-
                  True while the rollout can go no further until a person approves a node, or
                  promotes the canary.
                type: boolean
              message:
                default: ""
                description: What the rollout is doing or waiting for, or why it has stopped.
                type: string
              pendingNodes:
                default: []
                description: The nodes that wait for a turn, or have yet to report.
                items:
                  type: string
                type: array
              progress:
                default: ""
                description: The number of completed nodes and of all nodes, as `3/10`.
                type: string
              reasons:
                additionalProperties:
                  type: string
                default: {}
                description: By node, why it has failed or was skipped, for the first 500.
                type: object
              retry:
                description: "The spec's `retry` when this status was written. Set only under `updateMethod: canary`."
                format: uint32
                maximum: 4294967295
                minimum: 0.0
                nullable: true
                type: integer
              revision:
                default: ""
                description: A fingerprint of what is being rolled out. Each new one needs a new canary.
                type: string
              skippedNodes:
                default: []
                description: The nodes that are left out.
                items:
                  type: string
                type: array
              soakStartedAt:
                description: When the canary was back in service.
                format: date-time
                nullable: true
                type: string
              state:
                description: |-
                  `pending`, `suspended`, `draining`, `updating`, `canary_done`, `completed`, `error_cleanup` (stopped, with work
                  still running) or `error`. Unset until defib has seen the rollout.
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
                description: The nodes whose work has begun, and that are not back in service yet.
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
  labels:
    defib.dev/optional: "true"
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
                description: >-
                  The bundle's expected digest, as `sha256:HEX`. Unset, every node must get the
                  bytes that the first node got.
                maxLength: 71
                nullable: true
                pattern: ^sha256:[0-9a-fA-F]{64}$
                type: string
              fileName:
                description: >-
                  The name by which messages refer to the bundle. Unset, it is this object's name
                  with `.bfb` added.
                example: bf-bundle.bfb
                maxLength: 255
                nullable: true
                pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]*\.bfb$
                type: string
              url:
                description: The HTTP or HTTPS URL of the bundle. It must end in `.bfb`, and hold no login.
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
                description: >-
                  The SHA-256 digest of the bundle as the first node fetched it. Every node
                  installs these bytes.
                maxLength: 71
                nullable: true
                pattern: ^sha256:[0-9a-fA-F]{64}$
                type: string
              conditions:
                default: []
                description: >-
                  The condition `InUse` is true while a DPUSet or a DPU uses this object, whose
                  deletion then waits.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why the condition has its status, for people. It may be empty.
                      type: string
                    observedGeneration:
                      description: The object's `metadata.generation` when the condition was worked out.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why the condition has its status, as one PascalCase word for programs.
                      type: string
                    status:
                      description: "Whether the condition holds: `True` or `False`."
                      type: string
                    type:
                      description: The condition's name, in PascalCase.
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
                description: Explains the bundle's phase, such as why a download failed.
                type: string
              phase:
                default: ""
                description: "`Initializing` until a node needs the bundle, then `Downloading`, `Ready` or `Error`; or `Deleting`."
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
  labels:
    defib.dev/optional: "true"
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
            description: |-
              The settings that an install gives a BlueField card.
              They become the card's bf.cfg, and all text reaches the card exactly as it is written.
            properties:
              bfcfgParameters:
                default: []
                description: |-
                  The installer's variables, as `NAME=VALUE` with no shell quotes.
                  `ubuntu_PASSWORD` is the password hash of the user ubuntu; without it, that password is locked.
                items:
                  maxLength: 4096
                  pattern: ^[A-Za-z_][A-Za-z0-9_]*=[^\x00]*$
                  type: string
                maxItems: 256
                type: array
              configFiles:
                default: []
                description: Files to write on the card at its first boot.
                items:
                  properties:
                    operation:
                      default: override
                      description: "`override` replaces the file's content, and `append` adds to it. Defaults to `override`."
                      enum:
                      - override
                      - append
                      type: string
                    path:
                      description: The file's absolute path on the card.
                      example: /etc/mellanox/mlnx-bf.conf
                      maxLength: 4096
                      pattern: ^/[^\x00\r\n]+$
                      type: string
                    permissions:
                      description: The file's mode, in octal. Defaults to `0644`.
                      example: "0644"
                      nullable: true
                      pattern: ^0?[0-7]{3,4}$
                      type: string
                    raw:
                      default: ""
                      description: The text to write to the file. Defaults to empty.
                      maxLength: 131072
                      type: string
                  required:
                  - path
                  type: object
                maxItems: 256
                type: array
              containerdConfig:
                default: {}
                description: Settings for containerd on the card.
                properties:
                  registryEndpoint:
                    description: >-
                      A registry mirror for nvcr.io, whose certificate is verified. Unset, no mirror
                      is set up.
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
                description: |-
                  The least that a card must have, as quantities by name. A card with less `cpu` or `memory` is refused. Other
                  names are only validated.
                maxProperties: 8
                type: object
              grub:
                default:
                  kernelParameters: []
                description: Settings for the card's boot loader.
                properties:
                  kernelParameters:
                    default: []
                    description: >-
                      The parameters for `GRUB_CMDLINE_LINUX` on the card. Unset, the BFB's own are
                      kept.
                    items:
                      maxLength: 1024
                      pattern: ^[^\x00\r\n]+$
                      type: string
                    maxItems: 256
                    type: array
                type: object
              nvconfig:
                default: []
                description: >-
                  Settings for the card's NIC firmware, as at most one entry. Unset, none are
                  changed.
                items:
                  properties:
                    device:
                      description: "The devices on the card to configure. Only `*` is accepted, and unset means the same: all of them."
                      example: "*"
                      nullable: true
                      pattern: ^\*$
                      type: string
                    hostPowerCycleRequired:
                      default: false
                      description: >-
                        When true, the host is power-cycled after the install, in place of a warm
                        reboot. Defaults to false.
                      type: boolean
                    parameters:
                      default: []
                      description: >-
                        Settings for mlxconfig, as `NAME=VALUE`. `PF_TOTAL_SF` also creates that many
                        scalable functions.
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
                description: Settings for Open vSwitch on the card.
                properties:
                  rawConfigScript:
                    description: >-
                      A script that bash runs once as root on the card, stopping at the first error.
                      Unset, none is run.
                    maxLength: 131072
                    nullable: true
                    type: string
                type: object
              sysctl:
                default:
                  parameters: []
                description: Settings for the card's running kernel.
                properties:
                  parameters:
                    default: []
                    description: Lines for a sysctl.d file on the card, each as `NAME=VALUE`.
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
                description: |-
                  The part of `dpuResources` that is reserved for the card's system, as quantities by name. defib validates them
                  and never sends them to the card.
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
                description: >-
                  The condition `InUse` is true while a DPUSet or a DPU uses this object, whose
                  deletion then waits.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why the condition has its status, for people. It may be empty.
                      type: string
                    observedGeneration:
                      description: The object's `metadata.generation` when the condition was worked out.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why the condition has its status, as one PascalCase word for programs.
                      type: string
                    status:
                      description: "Whether the condition holds: `True` or `False`."
                      type: string
                    type:
                      description: The condition's name, in PascalCase.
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
  labels:
    defib.dev/optional: "true"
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
                description: Which of a node's cards get the system. Unset, all of them.
                properties:
                  deviceId:
                    description: The card's PCI device id, such as 0xa2dc.
                    example: "0xe20b"
                    maxLength: 6
                    nullable: true
                    pattern: ^0x[0-9a-fA-F]{4}$
                    type: string
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      Labels that the card must all have. A Node's label `PREFIX/dpu-0000-03-00-NAME` gives the card at that address
                      the label `PREFIX/NAME`. So does `PREFIX/dpu-0-NAME`, for the card that NVIDIA's detector numbers 0.
                    maxProperties: 64
                    type: object
                  pciAddress:
                    description: The card's PCI address, with dashes and without the function.
                    example: "0000-03-00"
                    nullable: true
                    pattern: ^([0-9a-fA-F]{4,8}-)?[0-9a-fA-F]{2}-[0-9a-fA-F]{2}$
                    type: string
                type: object
              dpuTemplate:
                description: What is installed, and how.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    default: {}
                    description: Annotations for each DPU object.
                    maxProperties: 64
                    type: object
                  spec:
                    description: The system for each card.
                    properties:
                      automaticNodeReboot:
                        default: true
                        description: >-
                          When false, the install waits for a person to restart the host. Defaults to
                          true.
                        type: boolean
                      bfb:
                        description: The BFB to install.
                        properties:
                          name:
                            description: The BFB's name.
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
                        description: Which cluster the cards join.
                        properties:
                          deleteNode:
                            description: >-
                              When true, a card's Node is deleted from that cluster once no set selects the
                              card. Defaults to false.
                            type: boolean
                          join:
                            default: true
                            description: When false, the cards join no cluster. Defaults to true.
                            type: boolean
                          name:
                            description: The name of a DPUCluster. It may be left out if there is only one.
                            maxLength: 253
                            nullable: true
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          nodeLabels:
                            additionalProperties:
                              type: string
                            default: {}
                            description: Labels for each card's Node in that cluster.
                            maxProperties: 64
                            type: object
                        type: object
                      dpuFlavor:
                        description: The name of the DPUFlavor with the card's settings.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      hostNetwork:
                        default:
                          bridge: br-dpu
                          numVFs: 16
                        description: The host's VFs and bridge, which are set up after each boot.
                        properties:
                          bridge:
                            default: br-dpu
                            description: An existing bridge on the host, which the first VF joins. Defaults to br-dpu.
                            example: br-dpu
                            pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}$
                            type: string
                          numVFs:
                            default: 16
                            description: >-
                              How many VFs to create on each port that has none. Defaults to 16. With 0, the
                              host's network is left alone.
                            format: uint16
                            maximum: 1024.0
                            minimum: 0.0
                            type: integer
                        type: object
                      nodeEffect:
                        description: What is done to the node before an install. Unset, the node is drained.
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
                            description: Labels that the node has during the install.
                            maxProperties: 64
                            nullable: true
                            type: object
                          drain:
                            description: When true, the node is drained.
                            nullable: true
                            type: boolean
                          hold:
                            description: When true, each node waits for an approval.
                            nullable: true
                            type: boolean
                          noEffect:
                            description: When true, the node gets only defib's own fence.
                            nullable: true
                            type: boolean
                          taint:
                            description: A taint that the node has during the install.
                            nullable: true
                            properties:
                              effect:
                                description: "`NoSchedule`, `PreferNoSchedule` or `NoExecute`."
                                enum:
                                - NoSchedule
                                - PreferNoSchedule
                                - NoExecute
                                type: string
                              key:
                                description: The taint's key.
                                maxLength: 317
                                pattern: >-
                                  ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                type: string
                              value:
                                description: The taint's value.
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
                        description: >-
                          How many seconds one card may take to install and boot, and as many again to
                          join its cluster. Defaults to 1800.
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
              holdAfterCanary:
                default: false
                description: >-
                  When true, the other nodes wait after the canary's soak until this is set to
                  false, or `defib rollout promote`.
                type: boolean
              maxFailures:
                default: 0
                description: |-
                  With more failed nodes than this, no other node begins. Defaults to 0. A failed canary always stops the rollout.
                  A failed node stays fenced, and so counts against `maxUnavailable`.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              nodeSelector:
                default:
                  matchExpressions: []
                  matchLabels: {}
                description: The nodes whose cards get the system. Unset, all nodes.
                properties:
                  matchExpressions:
                    default: []
                    description: Conditions that a node's labels must all meet.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          maxLength: 16
                          type: string
                        values:
                          default: []
                          description: The values for `In` and `NotIn`.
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
                    description: Labels that a node must all have.
                    maxProperties: 64
                    type: object
                type: object
              retry:
                default: 0
                description: Raise this number to install the failed and the skipped nodes' cards afresh.
                format: uint32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              soakSeconds:
                default: 600
                description: >-
                  How many seconds the canary must be back in service without a fault. Defaults
                  to 600.
                format: uint32
                maximum: 2592000.0
                minimum: 0.0
                type: integer
              strategy:
                default:
                  rollingUpdate:
                    maxUnavailable: 1
                  type: RollingUpdate
                description: How many cards are installed at once.
                properties:
                  rollingUpdate:
                    default:
                      maxUnavailable: 1
                    description: The limit for `RollingUpdate`.
                    properties:
                      maxUnavailable:
                        default: 1
                        description: |-
                          How many cards may be out of service at once: a number, or a percentage, which is rounded up. The cards of one
                          node always go together. Defaults to 1.
                        example: 10%
                        maximum: 1000000.0
                        minimum: 1.0
                        nullable: true
                        pattern: ^([1-9][0-9]?|100)%$
                        x-kubernetes-int-or-string: true
                    type: object
                  type:
                    default: RollingUpdate
                    description: |-
                      `RollingUpdate`, the default, or `Recreate`, which installs on all nodes at once as far as the reconciler's
                      --max-unavailable allows.
                    enum:
                    - RollingUpdate
                    - Recreate
                    type: string
                type: object
              suspend:
                default: false
                description: >-
                  When true, no new work starts. `defib rollout pause` has the same effect, and
                  leaves this field as it is.
                type: boolean
              updateMethod:
                default: direct
                description: "`canary` changes one node, and watches it back in service, before any other. `direct`, the default, does not."
                enum:
                - canary
                - direct
                type: string
            required:
            - dpuTemplate
            type: object
            x-kubernetes-validations:
            - message: "holdAfterCanary needs updateMethod: canary"
              rule: self.updateMethod == 'canary' || !self.holdAfterCanary
          status:
            description: >-
              Where a rollout of whole nodes stands. This is also all that defib remembers of
              the rollout.
            nullable: true
            properties:
              canaryNode:
                description: The node that goes first.
                nullable: true
                type: string
              canaryPassed:
                description: True once the canary has soaked and the other nodes may begin.
                type: boolean
              completedNodes:
                default: []
                description: The nodes that are up to date.
                items:
                  type: string
                type: array
              conditions:
                default: []
                description: The conditions `Complete` and `Failed`, for `kubectl wait`.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why the condition has its status, for people. It may be empty.
                      type: string
                    observedGeneration:
                      description: The object's `metadata.generation` when the condition was worked out.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why the condition has its status, as one PascalCase word for programs.
                      type: string
                    status:
                      description: "Whether the condition holds: `True` or `False`."
                      type: string
                    type:
                      description: The condition's name, in PascalCase.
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
                description: The number of the set's cards in each phase.
                type: object
              drainingNodes:
                default: []
                description: The nodes that have a turn, and whose work has not begun.
                items:
                  type: string
                type: array
              errorNodes:
                default: []
                description: The nodes that have failed.
                items:
                  type: string
                type: array
              firstSeenAt:
                description: When defib first saw this revision.
                format: date-time
                nullable: true
                type: string
              held:
                default: false
                description: >-
                  True while the rollout can go no further until a person approves a node, or
                  promotes the canary.
                type: boolean
              joins:
                additionalProperties:
                  description: |-
                    How one node's cards join their cluster.
                    Nothing here is secret: the agent and the reconciler each derive the bootstrap token from the other's public key.
                  properties:
                    agentKey:
                      default: ""
                      description: The agent's X25519 public key, in base64.
                      type: string
                    caCertHashes:
                      default: []
                      description: The values for `kubeadm join --discovery-token-ca-cert-hash`.
                      items:
                        type: string
                      type: array
                    formerBoots:
                      additionalProperties:
                        type: string
                      default: {}
                      description: |-
                        The boot id that each card's Node had before the install, by the card's name.
                        A Node that still has that id does not prove that the card has joined.
                      type: object
                    gateKey:
                      default: ""
                      description: >-
                        The reconciler's X25519 public key, in base64. Empty until a bootstrap token
                        has been created.
                      type: string
                    joined:
                      default: []
                      description: The names of the newly installed cards whose Node is Ready and labelled.
                      items:
                        type: string
                      type: array
                    server:
                      default: ""
                      description: The API server that the cards join, as `HOST:PORT`.
                      type: string
                  type: object
                description: For each node whose turn it is, how its cards join their cluster.
                type: object
              message:
                default: ""
                description: What the rollout is doing or waiting for, or why it has stopped.
                type: string
              pendingNodes:
                default: []
                description: The nodes that wait for a turn, or have yet to report.
                items:
                  type: string
                type: array
              progress:
                default: ""
                description: The number of completed nodes and of all nodes, as `3/10`.
                type: string
              reasons:
                additionalProperties:
                  type: string
                default: {}
                description: By node, why it has failed or was skipped, for the first 500.
                type: object
              retry:
                description: "The spec's `retry` when this status was written. Set only under `updateMethod: canary`."
                format: uint32
                maximum: 4294967295
                minimum: 0.0
                nullable: true
                type: integer
              revision:
                default: ""
                description: A fingerprint of what is being rolled out. Each new one needs a new canary.
                type: string
              skippedNodes:
                default: []
                description: The nodes that are left out.
                items:
                  type: string
                type: array
              soakStartedAt:
                description: When the canary was back in service.
                format: date-time
                nullable: true
                type: string
              state:
                description: |-
                  `pending`, `suspended`, `draining`, `updating`, `canary_done`, `completed`, `error_cleanup` (stopped, with work
                  still running) or `error`. Unset until defib has seen the rollout.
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
                description: The nodes whose work has begun, and that are not back in service yet.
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
  labels:
    defib.dev/optional: "true"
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
            description: |-
              One BlueField card of a DPUSet.
              The reconciler writes this object, and replaces it when the card's turn comes for another BFB or flavor.
            properties:
              automaticNodeReboot:
                description: >-
                  Whether defib restarts the host after an install, copied from the DPUSet. When
                  false, a person must.
                type: boolean
              bfb:
                description: The name of the BFB for the card.
                maxLength: 253
                type: string
              cluster:
                description: The DPUCluster that the card joins, copied from the DPUSet.
                properties:
                  deleteNode:
                    description: >-
                      When true, a card's Node is deleted from that cluster once no set selects the
                      card. Defaults to false.
                    type: boolean
                  join:
                    default: true
                    description: When false, the cards join no cluster. Defaults to true.
                    type: boolean
                  name:
                    description: The name of a DPUCluster. It may be left out if there is only one.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  nodeLabels:
                    additionalProperties:
                      type: string
                    default: {}
                    description: Labels for each card's Node in that cluster.
                    maxProperties: 64
                    type: object
                type: object
              dpuFlavor:
                description: The name of the DPUFlavor for the card.
                maxLength: 253
                type: string
              nodeEffect:
                description: >-
                  What is done to the node before an install, copied from the DPUSet. Unset, the
                  node is drained.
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
                    description: Labels that the node has during the install.
                    maxProperties: 64
                    nullable: true
                    type: object
                  drain:
                    description: When true, the node is drained.
                    nullable: true
                    type: boolean
                  hold:
                    description: When true, each node waits for an approval.
                    nullable: true
                    type: boolean
                  noEffect:
                    description: When true, the node gets only defib's own fence.
                    nullable: true
                    type: boolean
                  taint:
                    description: A taint that the node has during the install.
                    nullable: true
                    properties:
                      effect:
                        description: "`NoSchedule`, `PreferNoSchedule` or `NoExecute`."
                        enum:
                        - NoSchedule
                        - PreferNoSchedule
                        - NoExecute
                        type: string
                      key:
                        description: The taint's key.
                        maxLength: 317
                        pattern: >-
                          ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        type: string
                      value:
                        description: The taint's value.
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
                description: The node that the card is plugged into.
                maxLength: 253
                type: string
              pciAddress:
                description: "The card's PCI address, with dashes and without the function: `0000-03-00`."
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
              bfbVersion:
                description: >-
                  The file name of the installed BFB, without `.bfb`. Absent until an install has
                  been proven.
                nullable: true
                type: string
              conditions:
                default: []
                description: "`Ready` is true in the phase `Ready`, and `UpToDate` is true while the card needs no install."
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why the condition has its status, for people. It may be empty.
                      type: string
                    observedGeneration:
                      description: The object's `metadata.generation` when the condition was worked out.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why the condition has its status, as one PascalCase word for programs.
                      type: string
                    status:
                      description: "Whether the condition holds: `True` or `False`."
                      type: string
                    type:
                      description: The condition's name, in PascalCase.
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
                description: The card's firmware versions as last read, by part, such as `GFX` or `NIC`.
                type: object
              installed:
                description: |-
                  The BFB, flavor and cluster that the card was last proven to have.
                  An agent that has lost its state folder goes by this record.
                nullable: true
                properties:
                  checksum:
                    description: >-
                      The BFB's SHA-256 digest. Absent if the BFB states none and no node has fetched
                      it yet.
                    maxLength: 71
                    nullable: true
                    pattern: ^sha256:[0-9a-fA-F]{64}$
                    type: string
                  cluster:
                    description: The name of the card's DPUCluster. Absent if the card joins none.
                    nullable: true
                    type: string
                  flavor:
                    description: A fingerprint of the DPUFlavor's settings.
                    type: string
                  url:
                    description: The BFB's URL.
                    type: string
                required:
                - flavor
                - url
                type: object
              message:
                default: ""
                description: >-
                  What is being done to the card, or what is wrong with it. Empty if there is
                  nothing to say.
                type: string
              pciDevice:
                description: The card's PCI address and ids, as `0000:03:00.0 [15b3:a2dc]`.
                nullable: true
                type: string
              phase:
                description: |-
                  How far the install has come: `Initializing`, `Pending`, `Node Effect`, `OS Installing`, `Rebooting`,
                  `Host Network Configuration`, `DPU Cluster Config` or `Ready`; or else `Error` or `Deleting`.
                nullable: true
                type: string
              requiredReset:
                default: false
                description: >-
                  Whether the card has a new system or new firmware that only a restart of its
                  host will start.
                type: boolean
              serial:
                description: The card's serial number, if known.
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
  labels:
    defib.dev/optional: "true"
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
            description: A Kubernetes cluster that BlueField cards join once they are installed.
            properties:
              clusterEndpoint:
                description: |-
                  `keepalived.vip` is the address of a control plane that defib creates; without it, the control plane gets a
                  LoadBalancer. defib runs no keepalived, so the other fields have no effect.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              deleteControlPlane:
                description: >-
                  When true, deleting this object deletes the control plane that defib has
                  created for it. Defaults to false.
                type: boolean
              kubeconfig:
                description: |-
                  The name of a Secret in defib's namespace that holds the cluster's kubeconfig under the key `admin.conf`.
                  List the Secret in the chart's `reconciler.secrets` too. Once this is set, defib creates no control plane.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              maxNodes:
                default: 1000
                description: The most cards that are installed to join this cluster. Defaults to 1000.
                format: uint32
                maximum: 1000.0
                minimum: 1.0
                type: integer
              type:
                description: |-
                  `static` for a cluster that exists, `kamaji` for one that defib has Kamaji create, or `VENDOR/NAME` for one that
                  another controller creates and then names in `kubeconfig`.
                example: static
                maxLength: 253
                pattern: ^(static|kamaji|[^/]+/.+)$
                type: string
              version:
                description: >-
                  The Kubernetes version of a control plane that defib creates, such as
                  `v1.32.4`. A change upgrades it.
                maxLength: 64
                nullable: true
                type: string
            required:
            - type
            type: object
            x-kubernetes-validations:
            - message: set kubeconfig to the name of a Secret with the key admin.conf
              rule: self.type != 'static' || has(self.kubeconfig)
            - message: set version to the control plane's Kubernetes version, such as v1.32.4
              rule: self.type != 'kamaji' || has(self.kubeconfig) || has(self.version)
            - message: kubeconfig cannot be changed; create another DPUCluster
              rule: "(!has(oldSelf.kubeconfig) && oldSelf.type != 'kamaji') || (has(self.kubeconfig) ? has(oldSelf.kubeconfig) && self.kubeconfig == oldSelf.kubeconfig : !has(oldSelf.kubeconfig))"
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: >-
                  The condition `InUse` is true while a DPUSet or a DPU uses this object, whose
                  deletion then waits.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why the condition has its status, for people. It may be empty.
                      type: string
                    observedGeneration:
                      description: The object's `metadata.generation` when the condition was worked out.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why the condition has its status, as one PascalCase word for programs.
                      type: string
                    status:
                      description: "Whether the condition holds: `True` or `False`."
                      type: string
                    type:
                      description: The condition's name, in PascalCase.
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
                description: The address at which cards join the cluster, or why they cannot.
                type: string
              phase:
                default: ""
                description: |-
                  `Pending` until another controller sets `kubeconfig`, `Creating` until Kamaji's control plane is ready, `Ready`,
                  `NotReady` while the cluster cannot be reached, or `Failed` while a person must act.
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
  labels:
    defib.dev/optional: "true"
  name: devicehistories.defib.dev
spec:
  group: defib.dev
  names:
    kind: DeviceHistory
    plural: devicehistories
    singular: devicehistory
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Auto-generated derived type for HistorySpec via `CustomResource`
        properties:
          spec:
            description: |-
              The finished events, tests and swaps of one card, on every node that has had it. What concerns no card with a serial
              number is in its node's DeviceHistory. Only agents write it, and it outlives their nodes.
            properties:
              nodes:
                additionalProperties:
                  items:
                    description: One thing that has happened, and is over.
                    properties:
                      attempts:
                        description: What was tried, in order.
                        items:
                          properties:
                            result:
                              description: "`succeeded` or `failed`."
                              type: string
                            seconds:
                              description: How many seconds the attempt took.
                              format: uint32
                              maximum: 4294967295
                              minimum: 0.0
                              type: integer
                            startedAt:
                              description: When the attempt began.
                              format: date-time
                              type: string
                            type:
                              description: The type of repair or rollout work.
                              type: string
                          required:
                          - result
                          - seconds
                          - startedAt
                          - type
                          type: object
                        type: array
                      card:
                        description: Which card it was. Absent if the record concerns no card.
                        nullable: true
                        properties:
                          boardSerial:
                            description: The serial number that is printed on the board. Absent if its driver gives none.
                            nullable: true
                            type: string
                          model:
                            default: ""
                            description: The card's model, for people.
                            type: string
                          serial:
                            description: >-
                              The card's PCIe serial number. Absent if it has none, or shares it with another
                              card of its host.
                            nullable: true
                            type: string
                          uuid:
                            description: The GPU's UUID, or AMD's unique id. Absent if its driver gives none.
                            nullable: true
                            type: string
                        type: object
                      count:
                        description: >-
                          How many periodic tests with one outcome the record stands for. Absent if it is
                          for one.
                        format: uint32
                        maximum: 4294967295
                        minimum: 0.0
                        nullable: true
                        type: integer
                      detail:
                        description: >-
                          The first sign of the fault, the rollout's name, the hold's comment, the other
                          card, or the ticket.
                        nullable: true
                        type: string
                      device:
                        description: The PCI address that the card had. Absent if the record concerns no card.
                        example: "0000:03:00.0"
                        nullable: true
                        pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                        type: string
                      drainedAt:
                        description: When the last drain began. Absent if there was none.
                        format: date-time
                        nullable: true
                        type: string
                      evidence:
                        additionalProperties:
                          type: string
                        description: For a `return`, the files of the vendor's bundle, by their paths.
                        type: object
                      finishedAt:
                        description: When the card was released, or the record's subject ended.
                        format: date-time
                        pattern: ^[0-8]
                        type: string
                      gpuSeconds:
                        description: >-
                          The time for which GPUs were out of service, in seconds summed over the GPUs.
                          Absent if none was.
                        format: uint32
                        maximum: 4294967295
                        minimum: 0.0
                        nullable: true
                        type: integer
                      id:
                        description: The event's id, or an id of the record's own.
                        type: string
                      kind:
                        description: "`fault`, `request`, `update`, `test`, `hold`, `swap` or `return`."
                        type: string
                      nodeName:
                        description: The node that it happened on. Empty for a hold on every node.
                        type: string
                      outcome:
                        description: |-
                          How it ended. For an event: `succeeded`, `dismissed`, `replaced`, `recovered`, `superseded`, `withdrawn`, or
                          `handed-over` for its node to be replaced.
                        type: string
                      part:
                        description: >-
                          The part of the host, such as a port or a fan. Absent if the record concerns
                          none.
                        nullable: true
                        type: string
                      reason:
                        description: >-
                          An event's reason or its finding's cause, such as `gpu-lost` or
                          `remap-pending`. Absent for other records.
                        nullable: true
                        type: string
                      startedAt:
                        description: When the fault was detected, or the record's subject began.
                        format: date-time
                        pattern: ^[0-8]
                        type: string
                      test:
                        description: >-
                          A test's result. For a record that stands for several tests, it is the last
                          one's.
                        nullable: true
                        properties:
                          figures:
                            description: What defib's own test has measured. Absent unless it has passed.
                            nullable: true
                            properties:
                              computeMflops:
                                description: Millions of 32-bit floating-point operations a second, in a matrix product.
                                format: uint32
                                maximum: 4294967295
                                minimum: 0.0
                                type: integer
                              hostMBps:
                                description: Megabytes a second from the host's memory to the card's.
                                format: uint32
                                maximum: 4294967295
                                minimum: 0.0
                                type: integer
                              memoryMBps:
                                description: Megabytes a second that the card writes to its own memory.
                                format: uint32
                                maximum: 4294967295
                                minimum: 0.0
                                type: integer
                            required:
                            - computeMflops
                            - hostMBps
                            - memoryMBps
                            type: object
                          finishedAt:
                            description: When the test ended.
                            format: date-time
                            type: string
                          kind:
                            description: "`quick`, `long` or `vendor`."
                            type: string
                          message:
                            description: What was tested, what went wrong, or why the test could not run.
                            type: string
                          outcome:
                            description: "`passed`, `failed`, or `could-not-test`, which says nothing of the card."
                            type: string
                          slow:
                            description: >-
                              Which figure is far below the card's earlier ones or its siblings'. Absent if
                              none is.
                            nullable: true
                            type: string
                          startedAt:
                            description: When the test began.
                            format: date-time
                            type: string
                          trigger:
                            description: "Why the test ran: `after-repair`, `after-update`, `first-start`, `periodic` or `requested`."
                            type: string
                        required:
                        - finishedAt
                        - kind
                        - message
                        - outcome
                        - startedAt
                        - trigger
                        type: object
                      users:
                        description: >-
                          The people who asked for it, approved it or ended it, as far as they gave their
                          names.
                        items:
                          type: string
                        type: array
                      xid:
                        description: The Xid with which NVIDIA's driver announced the fault, if it did.
                        format: uint32
                        maximum: 4294967295
                        minimum: 0.0
                        nullable: true
                        type: integer
                    required:
                    - finishedAt
                    - id
                    - kind
                    - nodeName
                    - outcome
                    - startedAt
                    type: object
                  type: array
                default: {}
                description: >-
                  The records by the name of the node that wrote them, oldest first. An agent can
                  write only its own node's.
                type: object
            type: object
        required:
        - spec
        title: DeviceHistory
        type: object
    served: true
    storage: true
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
    - jsonPath: .status.summary.event.xid
      name: Xid
      type: integer
    - jsonPath: .status.summary.event.recoveryType.type
      name: Type
      type: string
    - jsonPath: .status.summary.event.state
      name: State
      type: string
    - jsonPath: .spec.silence.reason
      name: Silent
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
            description: >-
              The reconciler's instructions to one node's agent, and in the status the
              agent's report. Only defib writes it.
            properties:
              allowedAttempts:
                description: >-
                  The last attempts that the reconciler allowed. An approval's audit trail takes
                  no others from this node.
                items:
                  description: An attempt that the reconciler granted, or whose drain it gave up.
                  properties:
                    approvalId:
                      description: >-
                        The approval's name, `PLAN/ID` for one in a plan, or the id of the rollout that
                        stands in for it.
                      type: string
                    attempt:
                      description: The attempt's number within its event, from 1.
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    eventId:
                      description: The event that the attempt belongs to.
                      example: evt-4k7m2q9x
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    firmwareDigest:
                      description: >-
                        The SHA-256 digest that identifies the firmware or the rollout's content.
                        Absent if the work has none.
                      maxLength: 71
                      nullable: true
                      pattern: ^sha256:[0-9a-fA-F]{64}$
                      type: string
                    time:
                      description: When the reconciler allowed the attempt.
                      format: date-time
                      type: string
                    type:
                      description: The type of repair or rollout work that was allowed.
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
                  description: >-
                    One node's part in a driver upgrade or a DPU set. Exactly one of `driver` and
                    `dpus` is set.
                  properties:
                    dpus:
                      description: The DPU install to carry out. Absent for other work.
                      nullable: true
                      properties:
                        fileName:
                          description: The name by which messages refer to the BFB.
                          type: string
                        flavor:
                          description: >-
                            A copy of the DPUFlavor's spec. It may be large, so it is present only on the
                            node's turn.
                          nullable: true
                          properties:
                            bfcfgParameters:
                              default: []
                              description: |-
                                The installer's variables, as `NAME=VALUE` with no shell quotes.
                                `ubuntu_PASSWORD` is the password hash of the user ubuntu; without it, that password is locked.
                              items:
                                maxLength: 4096
                                pattern: ^[A-Za-z_][A-Za-z0-9_]*=[^\x00]*$
                                type: string
                              maxItems: 256
                              type: array
                            configFiles:
                              default: []
                              description: Files to write on the card at its first boot.
                              items:
                                properties:
                                  operation:
                                    default: override
                                    description: "`override` replaces the file's content, and `append` adds to it. Defaults to `override`."
                                    enum:
                                    - override
                                    - append
                                    type: string
                                  path:
                                    description: The file's absolute path on the card.
                                    example: /etc/mellanox/mlnx-bf.conf
                                    maxLength: 4096
                                    pattern: ^/[^\x00\r\n]+$
                                    type: string
                                  permissions:
                                    description: The file's mode, in octal. Defaults to `0644`.
                                    example: "0644"
                                    nullable: true
                                    pattern: ^0?[0-7]{3,4}$
                                    type: string
                                  raw:
                                    default: ""
                                    description: The text to write to the file. Defaults to empty.
                                    maxLength: 131072
                                    type: string
                                required:
                                - path
                                type: object
                              maxItems: 256
                              type: array
                            containerdConfig:
                              default: {}
                              description: Settings for containerd on the card.
                              properties:
                                registryEndpoint:
                                  description: >-
                                    A registry mirror for nvcr.io, whose certificate is verified. Unset, no mirror
                                    is set up.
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
                              description: |-
                                The least that a card must have, as quantities by name. A card with less `cpu` or `memory` is refused. Other
                                names are only validated.
                              maxProperties: 8
                              type: object
                            grub:
                              default:
                                kernelParameters: []
                              description: Settings for the card's boot loader.
                              properties:
                                kernelParameters:
                                  default: []
                                  description: >-
                                    The parameters for `GRUB_CMDLINE_LINUX` on the card. Unset, the BFB's own are
                                    kept.
                                  items:
                                    maxLength: 1024
                                    pattern: ^[^\x00\r\n]+$
                                    type: string
                                  maxItems: 256
                                  type: array
                              type: object
                            nvconfig:
                              default: []
                              description: >-
                                Settings for the card's NIC firmware, as at most one entry. Unset, none are
                                changed.
                              items:
                                properties:
                                  device:
                                    description: "The devices on the card to configure. Only `*` is accepted, and unset means the same: all of them."
                                    example: "*"
                                    nullable: true
                                    pattern: ^\*$
                                    type: string
                                  hostPowerCycleRequired:
                                    default: false
                                    description: >-
                                      When true, the host is power-cycled after the install, in place of a warm
                                      reboot. Defaults to false.
                                    type: boolean
                                  parameters:
                                    default: []
                                    description: >-
                                      Settings for mlxconfig, as `NAME=VALUE`. `PF_TOTAL_SF` also creates that many
                                      scalable functions.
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
                              description: Settings for Open vSwitch on the card.
                              properties:
                                rawConfigScript:
                                  description: >-
                                    A script that bash runs once as root on the card, stopping at the first error.
                                    Unset, none is run.
                                  maxLength: 131072
                                  nullable: true
                                  type: string
                              type: object
                            sysctl:
                              default:
                                parameters: []
                              description: Settings for the card's running kernel.
                              properties:
                                parameters:
                                  default: []
                                  description: Lines for a sysctl.d file on the card, each as `NAME=VALUE`.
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
                              description: |-
                                The part of `dpuResources` that is reserved for the card's system, as quantities by name. defib validates them
                                and never sends them to the card.
                              maxProperties: 8
                              type: object
                          type: object
                        host:
                          description: "The DPUSet's settings for the host: its restart, its network and the timeout."
                          properties:
                            automaticNodeReboot:
                              default: true
                              description: >-
                                When false, the install waits for a person to restart the host. Defaults to
                                true.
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
                              description: The host's VFs and bridge, which are set up after each boot.
                              properties:
                                bridge:
                                  default: br-dpu
                                  description: An existing bridge on the host, which the first VF joins. Defaults to br-dpu.
                                  example: br-dpu
                                  pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}$
                                  type: string
                                numVFs:
                                  default: 16
                                  description: >-
                                    How many VFs to create on each port that has none. Defaults to 16. With 0, the
                                    host's network is left alone.
                                  format: uint16
                                  maximum: 1024.0
                                  minimum: 0.0
                                  type: integer
                              type: object
                            timeoutSeconds:
                              default: 1800
                              description: >-
                                How many seconds one card may take to install and boot, and as many again to
                                join its cluster. Defaults to 1800.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              type: integer
                          type: object
                        join:
                          description: >-
                            How the cards join their DPUCluster. Absent outside the node's turn, or if they
                            join none.
                          nullable: true
                          properties:
                            agentKey:
                              default: ""
                              description: The agent's X25519 public key, in base64.
                              type: string
                            caCertHashes:
                              default: []
                              description: The values for `kubeadm join --discovery-token-ca-cert-hash`.
                              items:
                                type: string
                              type: array
                            formerBoots:
                              additionalProperties:
                                type: string
                              default: {}
                              description: |-
                                The boot id that each card's Node had before the install, by the card's name.
                                A Node that still has that id does not prove that the card has joined.
                              type: object
                            gateKey:
                              default: ""
                              description: >-
                                The reconciler's X25519 public key, in base64. Empty until a bootstrap token
                                has been created.
                              type: string
                            joined:
                              default: []
                              description: The names of the newly installed cards whose Node is Ready and labelled.
                              items:
                                type: string
                              type: array
                            server:
                              default: ""
                              description: The API server that the cards join, as `HOST:PORT`.
                              type: string
                          type: object
                        labelled:
                          description: >-
                            The cards that have the labels of the DPUSet's selector. Empty if it has no
                            labels.
                          items:
                            example: "0000:03:00.0"
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                            type: string
                          type: array
                        nodeEffect:
                          description: What is done to the node before the install. Unset, the node is drained.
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
                              description: Labels that the node has during the install.
                              maxProperties: 64
                              nullable: true
                              type: object
                            drain:
                              description: When true, the node is drained.
                              nullable: true
                              type: boolean
                            hold:
                              description: When true, each node waits for an approval.
                              nullable: true
                              type: boolean
                            noEffect:
                              description: When true, the node gets only defib's own fence.
                              nullable: true
                              type: boolean
                            taint:
                              description: A taint that the node has during the install.
                              nullable: true
                              properties:
                                effect:
                                  description: "`NoSchedule`, `PreferNoSchedule` or `NoExecute`."
                                  enum:
                                  - NoSchedule
                                  - PreferNoSchedule
                                  - NoExecute
                                  type: string
                                key:
                                  description: The taint's key.
                                  maxLength: 317
                                  pattern: >-
                                    ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                                  type: string
                                value:
                                  description: The taint's value.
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
                          description: What the cluster has on record for the cards that the agent has no record of.
                          items:
                            description: What is installed on one BlueField card.
                            properties:
                              address:
                                description: The card's PCI address.
                                example: "0000:03:00.0"
                                pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                                type: string
                              installed:
                                description: |-
                                  The BFB, flavor and cluster that the card was last proven to have.
                                  Absent from the start of an install until that install is proven.
                                nullable: true
                                properties:
                                  checksum:
                                    description: >-
                                      The BFB's SHA-256 digest. Absent if the BFB states none and no node has fetched
                                      it yet.
                                    maxLength: 71
                                    nullable: true
                                    pattern: ^sha256:[0-9a-fA-F]{64}$
                                    type: string
                                  cluster:
                                    description: The name of the card's DPUCluster. Absent if the card joins none.
                                    nullable: true
                                    type: string
                                  flavor:
                                    description: A fingerprint of the DPUFlavor's settings.
                                    type: string
                                  url:
                                    description: The BFB's URL.
                                    type: string
                                required:
                                - flavor
                                - url
                                type: object
                              serial:
                                description: The card's serial number, if known.
                                nullable: true
                                type: string
                            required:
                            - address
                            type: object
                          type: array
                        selector:
                          description: Which of the node's BlueField cards the DPUSet selects.
                          properties:
                            deviceId:
                              description: The card's PCI device id, such as 0xa2dc.
                              example: "0xe20b"
                              maxLength: 6
                              nullable: true
                              pattern: ^0x[0-9a-fA-F]{4}$
                              type: string
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: |-
                                Labels that the card must all have. A Node's label `PREFIX/dpu-0000-03-00-NAME` gives the card at that address
                                the label `PREFIX/NAME`. So does `PREFIX/dpu-0-NAME`, for the card that NVIDIA's detector numbers 0.
                              maxProperties: 64
                              type: object
                            pciAddress:
                              description: The card's PCI address, with dashes and without the function.
                              example: "0000-03-00"
                              nullable: true
                              pattern: ^([0-9a-fA-F]{4,8}-)?[0-9a-fA-F]{2}-[0-9a-fA-F]{2}$
                              type: string
                          type: object
                        wanted:
                          description: |-
                            The BFB, flavor and cluster that the cards should have.
                            Absent while the DPUSet's BFB, flavor or cluster is missing.
                          nullable: true
                          properties:
                            checksum:
                              description: >-
                                The BFB's SHA-256 digest. Absent if the BFB states none and no node has fetched
                                it yet.
                              maxLength: 71
                              nullable: true
                              pattern: ^sha256:[0-9a-fA-F]{64}$
                              type: string
                            cluster:
                              description: The name of the card's DPUCluster. Absent if the card joins none.
                              nullable: true
                              type: string
                            flavor:
                              description: A fingerprint of the DPUFlavor's settings.
                              type: string
                            url:
                              description: The BFB's URL.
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
                      description: How the node is drained before the work.
                      properties:
                        enable:
                          default: true
                          description: |-
                            Whether to evict pods before the work, or on a standalone host to run the `drain` hook. Defaults to true.
                            A `reboot`, `powercycle` or `replace-node` drains the whole node whatever this says.
                          type: boolean
                        idleTimeoutSeconds:
                          description: "Seconds after which `when: idle` stops waiting, and evicts. Unset, it waits for as long as the pods run."
                          format: uint32
                          maximum: 31622400.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        namespacesToSkip:
                          default: []
                          description: Namespaces whose pods the drain does not evict.
                          items:
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          maxItems: 64
                          type: array
                        scope:
                          default: node
                          description: |-
                            Which pods to evict: all on the `node`, which is the default; those that use any `accelerators`; or those that
                            may use an affected `device`.
                          enum:
                          - node
                          - accelerators
                          - device
                          type: string
                        timeoutSeconds:
                          default: 300
                          description: |-
                            Seconds that the drain may take before the attempt fails; defaults to 300.
                            Processes that still hold the card are then waited for as long again.
                          format: uint32
                          maximum: 2592000.0
                          minimum: 1.0
                          type: integer
                        waitForCompletion:
                          description: >-
                            Pods that may finish before the drain evicts anything. Unset, eviction starts
                            at once.
                          nullable: true
                          properties:
                            podSelector:
                              description: >-
                                A label selector for the pods that may finish before anything is evicted, such
                                as `workload=training`.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            timeoutSeconds:
                              description: |-
                                Seconds to wait for the pods to finish, on top of the drain's timeout.
                                Unset, a DriverUpgrade waits 30 days, and other work fails if the pods outlast the drain's timeout.
                              format: uint32
                              maximum: 2592000.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          required:
                          - podSelector
                          type: object
                        when:
                          default: now
                          description: |-
                            `now`, the default, evicts as soon as the budget has room. `idle` first closes the node or card to new work, and
                            waits for the pods in `scope` to end, with no place in the budget and nothing paused.
                          enum:
                          - now
                          - idle
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: "idleTimeoutSeconds needs when: idle"
                        rule: "!has(self.idleTimeoutSeconds) || self.when == 'idle'"
                    driver:
                      description: The driver upgrade to carry out. Absent for other work.
                      nullable: true
                      properties:
                        modules:
                          description: The kernel modules that must be loaded after the upgrade.
                          items:
                            properties:
                              name:
                                description: The module's name, as in /sys/module.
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
                          description: The namespace of the driver's DaemonSet.
                          type: string
                        pod:
                          description: >-
                            The driver's pod on this node. Absent after the old pod has gone and before the
                            new one exists.
                          nullable: true
                          properties:
                            message:
                              description: Why a container of the pod is not running, if that is known.
                              nullable: true
                              type: string
                            name:
                              description: The pod's name.
                              type: string
                            revision:
                              description: The pod's `controller-revision-hash` label.
                              type: string
                            state:
                              description: "`starting`, `awaiting-safe-load`, `ready`, or `failing` once a container has restarted too often."
                              type: string
                            uid:
                              description: The pod's UID.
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
                          description: |-
                            The Node annotation by which the driver's pod asks for a drain before it loads.
                            Absent unless the upgrade has `safeLoad`.
                          nullable: true
                          type: string
                        timeoutSeconds:
                          description: Seconds that the new pod may take to be ready, with its modules loaded.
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
                      description: >-
                        The ways to evict pods, tried in order. If absent, the drain evicts as it does
                        for a repair.
                      items:
                        description: One way to evict a node's pods.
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
                            description: >-
                              A label selector that limits the eviction to the pods that match. Unset, labels
                              do not limit it.
                            nullable: true
                            type: string
                          scope:
                            description: "Which pods to evict: `node` for all, or `accelerators` for those that use devices."
                            type: string
                          sparingLabel:
                            description: The key of a pod label. A pod on which that label is `true` is not evicted.
                            nullable: true
                            type: string
                          timeoutSeconds:
                            default: 300
                            description: How many seconds the evictions may take. Defaults to 300.
                            format: uint32
                            maximum: 2592000.0
                            minimum: 1.0
                            type: integer
                        required:
                        - scope
                        type: object
                      type: array
                    id:
                      description: "The rollout that assigns the work: `driver:NAME` or `dpu:NAME`."
                      type: string
                    needsApproval:
                      description: >-
                        Whether the node waits for an approval. When false, the rollout stands in for
                        the approval.
                      type: boolean
                    retry:
                      description: >-
                        The rollout's `spec.retry`. When it rises, failed or dismissed work is tried
                        again.
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    run:
                      description: >-
                        A fingerprint that changes when the rollout is created again, or when what it
                        rolls out changes.
                      type: string
                    stage:
                      description: "How far the node may go: `report` its state, `ask` for an approval, or `act` because it has its turn."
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
                description: The reconciler's decision on each open event of the node.
                items:
                  description: What the agent is to do about one event, and why.
                  properties:
                    claimBy:
                      description: |-
                        The time after which the agent may not claim the grant; absent unless the verdict is `grant`.
                        A running reconciler renews it, so a grant lapses when no reconciler is there to withdraw it.
                      format: date-time
                      nullable: true
                      type: string
                    claimsBlockingReset:
                      description: >-
                        Up to 20 ResourceClaims that must be released before the reset, as
                        `NAMESPACE/NAME`.
                      items:
                        type: string
                      type: array
                    drainStartedAt:
                      description: When the drain for the event began. Absent before then.
                      format: date-time
                      nullable: true
                      type: string
                    eventId:
                      description: The event that the decision is about.
                      example: evt-4k7m2q9x
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    idleWaitStartedAt:
                      description: "When the node or card was closed to new work under `drain.when: idle`. Absent if it is not closed for that."
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: The cause in a sentence, for people.
                      type: string
                    notes:
                      description: >-
                        What else a person should know of the event. The agent adds these to its
                        `stateMessage`.
                      items:
                        type: string
                      type: array
                    podsBlockingDrain:
                      description: Up to 20 pods that the drain is waiting for, as `NAMESPACE/NAME`.
                      items:
                        type: string
                      type: array
                    reason:
                      description: The cause as one PascalCase word, for programs.
                      type: string
                    verdict:
                      description: |-
                        `wait` for an approval, `block` an approved repair, `drain` the node, `abandon` a failed drain, `grant` the
                        repair, or `stop` it unless hardware has been written to.
                      type: string
                    work:
                      description: Exactly what was approved. Absent until an approval covers the event.
                      nullable: true
                      properties:
                        affectedDevices:
                          description: The PCI addresses of the devices that the work may take down.
                          items:
                            example: "0000:03:00.0"
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                            type: string
                          type: array
                        approvalId:
                          description: >-
                            The approval's name, `PLAN/ID` for one in a plan, or the id of the rollout that
                            stands in for it.
                          type: string
                        approvedBy:
                          description: Who gave the approval, if the approval says.
                          nullable: true
                          type: string
                        attempt:
                          description: The number of the approved attempt within its event, from 1.
                          format: uint32
                          maximum: 4294967295
                          minimum: 0.0
                          type: integer
                        bootId:
                          description: The id of the host's boot that the work was approved for.
                          type: string
                        byName:
                          default: false
                          description: True if the approval names the event, and false if it only selects it.
                          type: boolean
                        firmwareDigest:
                          description: >-
                            The SHA-256 digest that identifies the firmware or the rollout's content.
                            Absent if the work has none.
                          maxLength: 71
                          nullable: true
                          pattern: ^sha256:[0-9a-fA-F]{64}$
                          type: string
                        plan:
                          description: >-
                            The GPURecoveryPlan whose settings the drain follows. Absent if the event has
                            no plan.
                          nullable: true
                          type: string
                        type:
                          description: The type of repair or rollout work that was approved.
                          type: string
                        uid:
                          description: >-
                            The UID of the NodeRecovery, so that a copy restored from a backup grants
                            nothing.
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
                description: The health taints that Intel's DRA driver has put on the node's devices.
                items:
                  properties:
                    addedAt:
                      description: When the taint was added, if the ResourceSlice says.
                      format: date-time
                      nullable: true
                      type: string
                    device:
                      description: The PCI address of the tainted device.
                      example: "0000:03:00.0"
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    key:
                      description: The taint's key.
                      type: string
                  required:
                  - device
                  - key
                  type: object
                type: array
              orders:
                default: []
                description: The RecoveryRequests that the node's agent is to carry out.
                items:
                  description: >-
                    A request as it is passed to an agent, with a name that no other request has
                    had.
                  properties:
                    name:
                      description: The RecoveryRequest's name and UID, as `NAME#UID`.
                      type: string
                    request:
                      description: A copy of the RecoveryRequest's spec.
                      properties:
                        action:
                          description: |-
                            `repair` raises an event, which still needs an approval; `fault` also marks the card as faulty; `dismiss` closes
                            an event; `replaced` verifies a new card; `test` starts a test under load; `rma` marks a card for return;
                            `hold` stops new work; and `inject` gives a simulated card a fault.
                          enum:
                          - repair
                          - dismiss
                          - replaced
                          - hold
                          - inject
                          - fault
                          - test
                          - rma
                          type: string
                        comment:
                          description: Free text for people, such as the reason for the request.
                          maxLength: 1024
                          nullable: true
                          type: string
                        device:
                          description: >-
                            The device's PCI address. Refused for `dismiss` and `hold`, and required for
                            the other actions.
                          example: "0000:03:00.0"
                          nullable: true
                          pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                          type: string
                        eventId:
                          description: The event to close. Required for `dismiss`, and refused for other actions.
                          example: evt-4k7m2q9x
                          nullable: true
                          pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                          type: string
                        expiresAt:
                          description: |-
                            The RFC 3339 time at which a hold ends, or another request lapses if it has not been carried out.
                            Unset, the request does not expire.
                          example: "2030-01-31T18:00:00Z"
                          format: date-time
                          nullable: true
                          pattern: ^[0-8]
                          type: string
                        fault:
                          description: |-
                            The fault that `inject` gives a simulated card, as `defib inject --help` lists them.
                            A real host does not obey it.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        force:
                          default: false
                          description: |-
                            When true, `dismiss` closes the event even if its repair is stuck in the kernel, or its agent is silent.
                            Defaults to false.
                          type: boolean
                        nodeName:
                          description: >-
                            The node that the request is for. Required with `device`; a hold without it
                            applies to every node.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        reason:
                          description: >-
                            What is wrong with the card, which becomes the event's evidence. Required for
                            `fault`, and refused for others.
                          maxLength: 1024
                          minLength: 1
                          nullable: true
                          type: string
                        recoveryType:
                          description: >-
                            The type of repair that a `repair` request asks for. Unset, the plan or the
                            agent chooses.
                          enum:
                          - rebind
                          - flr
                          - sbr
                          - slot
                          - amc
                          - reflash
                          - reboot
                          - powercycle
                          - replace-node
                          type: string
                        releasedBy:
                          description: Who ended a hold early. Setting it ends the hold, which stays on record.
                          maxLength: 512
                          nullable: true
                          type: string
                        requestedBy:
                          description: Who made the request. In a cluster it must be the caller's user name, or unset.
                          maxLength: 512
                          nullable: true
                          type: string
                        test:
                          description: >-
                            The test that `test` starts. Unset, it is the quick one. The result is the
                            device's `lastTest`.
                          nullable: true
                          properties:
                            kind:
                              description: "`quick`, `long` or `vendor`."
                              enum:
                              - quick
                              - long
                              - vendor
                              type: string
                            seconds:
                              description: >-
                                Seconds for which a `long` test loads the card. Unset, the plan's
                                `tests.longSeconds` applies.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          required:
                          - kind
                          type: object
                        ticket:
                          description: >-
                            The vendor's ticket for the card's return. Required for `rma`, and refused for
                            others.
                          maxLength: 128
                          minLength: 1
                          nullable: true
                          type: string
                      required:
                      - action
                      type: object
                      x-kubernetes-validations:
                      - message: set fault for inject, and for no other action
                        rule: (self.action == 'inject') == has(self.fault)
                      - message: >-
                          set device for repair, fault, replaced, inject, test and rma, and for no other
                          action
                        rule: >-
                          (self.action in ['repair', 'fault', 'replaced', 'inject', 'test', 'rma']) ==
                          has(self.device)
                      - message: set reason for fault, and for no other action
                        rule: (self.action == 'fault') == has(self.reason)
                      - message: set ticket for rma, and for no other action
                        rule: (self.action == 'rma') == has(self.ticket)
                      - message: only the action test takes the field test
                        rule: self.action == 'test' || !has(self.test)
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
                description: >-
                  The settings of each plan that selects this node. For each device, the first
                  that matches wins.
                items:
                  properties:
                    plan:
                      description: The name of the GPURecoveryPlan.
                      type: string
                    policy:
                      description: The settings of the plan that the agent needs.
                      properties:
                        bmcCredentialsSecret:
                          description: |-
                            The name of a secret with the `address`, `username` and `password` of the host's BMC.
                            Unset, `powercycle` is refused.
                          maxLength: 253
                          nullable: true
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        defaultResetType:
                          description: >-
                            The reset to try first. Unset, the agent picks one that suits the fault and
                            that the platform can do.
                          enum:
                          - rebind
                          - flr
                          - sbr
                          - slot
                          - amc
                          type: string
                        deviceId:
                          description: The PCI device id to match, in quotes, such as "0xe20b". Unset, any matches.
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
                            when: now
                          description: How workloads are moved off the node before a repair.
                          properties:
                            enable:
                              default: true
                              description: |-
                                Whether to evict pods before the work, or on a standalone host to run the `drain` hook. Defaults to true.
                                A `reboot`, `powercycle` or `replace-node` drains the whole node whatever this says.
                              type: boolean
                            idleTimeoutSeconds:
                              description: "Seconds after which `when: idle` stops waiting, and evicts. Unset, it waits for as long as the pods run."
                              format: uint32
                              maximum: 31622400.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            namespacesToSkip:
                              default: []
                              description: Namespaces whose pods the drain does not evict.
                              items:
                                maxLength: 63
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              maxItems: 64
                              type: array
                            scope:
                              default: node
                              description: |-
                                Which pods to evict: all on the `node`, which is the default; those that use any `accelerators`; or those that
                                may use an affected `device`.
                              enum:
                              - node
                              - accelerators
                              - device
                              type: string
                            timeoutSeconds:
                              default: 300
                              description: |-
                                Seconds that the drain may take before the attempt fails; defaults to 300.
                                Processes that still hold the card are then waited for as long again.
                              format: uint32
                              maximum: 2592000.0
                              minimum: 1.0
                              type: integer
                            waitForCompletion:
                              description: >-
                                Pods that may finish before the drain evicts anything. Unset, eviction starts
                                at once.
                              nullable: true
                              properties:
                                podSelector:
                                  description: >-
                                    A label selector for the pods that may finish before anything is evicted, such
                                    as `workload=training`.
                                  maxLength: 1024
                                  minLength: 1
                                  type: string
                                timeoutSeconds:
                                  description: |-
                                    Seconds to wait for the pods to finish, on top of the drain's timeout.
                                    Unset, a DriverUpgrade waits 30 days, and other work fails if the pods outlast the drain's timeout.
                                  format: uint32
                                  maximum: 2592000.0
                                  minimum: 1.0
                                  nullable: true
                                  type: integer
                              required:
                              - podSelector
                              type: object
                            when:
                              default: now
                              description: |-
                                `now`, the default, evicts as soon as the budget has room. `idle` first closes the node or card to new work, and
                                waits for the pods in `scope` to end, with no place in the budget and nothing paused.
                              enum:
                              - now
                              - idle
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: "idleTimeoutSeconds needs when: idle"
                            rule: "!has(self.idleTimeoutSeconds) || self.when == 'idle'"
                        escalation:
                          default: []
                          description: |-
                            The types of repair to try, in order, when the first reset is refused or an attempt does not cure the card.
                            Each needs an approval that covers it, and one that is refused is skipped. Unset, nothing further is tried.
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
                            - replace-node
                            type: string
                          maxItems: 9
                          type: array
                        firmware:
                          description: The firmware that a `reflash` writes. Unset, no card is reflashed.
                          nullable: true
                          properties:
                            checksum:
                              description: >-
                                The file's expected digest, as `sha256:HEX`. Unset, the file is not checked
                                against one.
                              maxLength: 71
                              nullable: true
                              pattern: ^sha256:[0-9a-fA-F]{64}$
                              type: string
                            file:
                              description: The firmware file's name in its source, without a folder.
                              example: gfx.bin
                              maxLength: 255
                              pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                              type: string
                            source:
                              description: Where the firmware file is fetched from.
                              properties:
                                containerSource:
                                  description: Fetches the files from a container registry. Set exactly one kind of source.
                                  nullable: true
                                  properties:
                                    imagePullSecret:
                                      description: |-
                                        The name of a secret with the registry's `.dockerconfigjson`, or `username` and `password`.
                                        The chart's `agent.secrets` must list it.
                                      maxLength: 253
                                      nullable: true
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                    insecureSkipTLSVerify:
                                      default: false
                                      description: >-
                                        When true, the registry's certificate is not verified, and plain HTTP is
                                        allowed. Defaults to false.
                                      type: boolean
                                    name:
                                      description: >-
                                        The name of an image with the files in /fwupdate, or of an OCI artifact with a
                                        layer for each file.
                                      maxLength: 1024
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  type: object
                                urlSource:
                                  description: Downloads the files over HTTP or HTTPS. Set exactly one kind of source.
                                  nullable: true
                                  properties:
                                    url:
                                      description: >-
                                        The URL of the file itself, or of its folder if it ends in a slash. It must
                                        hold no login.
                                      example: https://example.com/firmware/
                                      maxLength: 2048
                                      pattern: ^https?://[^/@]+(/.*)?$
                                      type: string
                                  required:
                                  - url
                                  type: object
                                volumeSource:
                                  description: Reads the files from a folder on the node. Set exactly one kind of source.
                                  nullable: true
                                  properties:
                                    name:
                                      description: >-
                                        The name of the folder that holds the files, under the agent's
                                        `--firmware-root`.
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
                              description: >-
                                The version that the card must report after the flash, as `defib firmware`
                                shows it. Optional.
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
                          description: >-
                            How often the hardware is checked, what a good host has, and what each finding
                            leads to.
                          properties:
                            actions:
                              description: |-
                                What a finding of each cause leads to: `watch` only reports it, `quarantine` raises an event that waits for a
                                person, and `repair` raises one that selector approvals may cover.
                              properties:
                                battery:
                                  description: The BMC reports a low or failed battery. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                board:
                                  description: >-
                                    The BMC reports a failed processor, or a critical voltage or temperature.
                                    Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                core-temperature:
                                  description: The card's core has reached its limit. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                disk:
                                  description: An NVMe disk is dead, or has a critical warning. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                engine-resets:
                                  description: Many hangs that the driver cured itself. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                fabric-errors:
                                  description: NVLink errors at a high rate. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                fabric-link:
                                  description: An NVLink or XGMI link that was up is down. Defaults to `repair`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                fabric-state:
                                  description: >-
                                    An NVIDIA GPU has not joined its fabric, or finds it unhealthy. Defaults to
                                    `quarantine`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                fan:
                                  description: >-
                                    The BMC reports a failed fan, or that the fans have lost their redundancy.
                                    Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                health-taint:
                                  description: >-
                                    Intel's DRA driver has tainted the card, for something other than a wedge or
                                    survivability mode. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                host-errors:
                                  description: >-
                                    Corrected errors of the host's memory or processors at a high rate. Defaults to
                                    `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                host-memory:
                                  description: A DIMM has had an uncorrected error. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                host-setup:
                                  description: >-
                                    The host lacks something that the driver needs to start the card. Defaults to
                                    `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                inforom:
                                  description: An NVIDIA GPU's infoROM is corrupted. Defaults to `repair`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                link-width:
                                  description: The card's PCIe link is narrower than it has been. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                machine-check:
                                  description: >-
                                    An uncorrected machine check or firmware error record, in this boot or at the
                                    end of the last. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                memory-errors:
                                  description: >-
                                    Corrected memory errors at a high rate, or an uncorrected one in amdgpu's RAS
                                    counters. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                memory-temperature:
                                  description: The card's memory has reached its limit. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                memory-worn:
                                  description: >-
                                    The card's memory is past repair, so the card must be replaced. Defaults to
                                    `repair`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                missing-devices:
                                  description: >-
                                    The host has fewer accelerators or NVSwitches than `expect` says. Defaults to
                                    `quarantine`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                missing-ports:
                                  description: The host has fewer active ports than `expect` says. Defaults to `quarantine`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                not-listed:
                                  description: nvidia-smi does not find a GPU that is on the bus. Defaults to `repair`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                odd-one-out:
                                  description: >-
                                    The card's temperature, clock, errors or links stay apart from its siblings'.
                                    Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                pcie-errors:
                                  description: >-
                                    Corrected PCIe errors or replays at a high rate, or an error that was not
                                    fatal. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                port-down:
                                  description: >-
                                    A network port that was active is down, or its adapter is gone. Defaults to
                                    `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                port-errors:
                                  description: A network port's error counters are rising. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                port-flaps:
                                  description: A network port keeps going down. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                port-gid:
                                  description: An active network port has lost its GID. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                port-rate:
                                  description: >-
                                    A network port, or its adapter's PCIe link, is slower than it has been.
                                    Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                power-supply:
                                  description: >-
                                    The BMC reports a failed power supply, or that the supplies have lost their
                                    redundancy. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                reboot-required:
                                  description: NVIDIA's driver says that the host needs a reboot. Defaults to `repair`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                remap-pending:
                                  description: >-
                                    A bad row or page waits for a reset to be retired. The event is raised once the
                                    card is idle. Defaults to `repair`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                reported:
                                  description: Someone has reported the card with `defib fault`. Defaults to `repair`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                reset-required:
                                  description: NVIDIA's driver says that the GPU needs a reset. Defaults to `repair`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                slow-link:
                                  description: >-
                                    The card's PCIe link is narrower or slower than `expect` says. Defaults to
                                    `quarantine`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                slow-under-load:
                                  description: >-
                                    A figure of the card's last load test is far below its earlier ones or its
                                    siblings'. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                slowdown:
                                  description: >-
                                    An NVIDIA GPU is in a hardware slowdown, for lack of power or cooling. Defaults
                                    to `quarantine`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                throttling:
                                  description: The card keeps lowering its clocks because of heat. Defaults to `watch`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                tool-hangs:
                                  description: nvidia-smi hangs. Defaults to `repair`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                                uncorrected-ecc:
                                  description: >-
                                    An NVIDIA GPU has had an uncorrected ECC error since its last reset. Defaults
                                    to `repair`.
                                  enum:
                                  - watch
                                  - quarantine
                                  - repair
                                  type: string
                              type: object
                            baseline:
                              description: |-
                                A file from `defib learn` that lists the kernel messages of healthy hosts, so that they are not reported as new.
                                Unset, each agent goes by what it has seen itself.
                              nullable: true
                              properties:
                                checksum:
                                  description: The baseline file's digest, as `sha256:HEX`. `defib learn` prints it.
                                  maxLength: 71
                                  pattern: ^sha256:[0-9a-fA-F]{64}$
                                  type: string
                                file:
                                  description: The baseline file's name in its source, without a folder.
                                  example: baseline.txt
                                  maxLength: 255
                                  pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                                  type: string
                                source:
                                  description: Where the baseline file is fetched from.
                                  properties:
                                    containerSource:
                                      description: Fetches the files from a container registry. Set exactly one kind of source.
                                      nullable: true
                                      properties:
                                        imagePullSecret:
                                          description: |-
                                            The name of a secret with the registry's `.dockerconfigjson`, or `username` and `password`.
                                            The chart's `agent.secrets` must list it.
                                          maxLength: 253
                                          nullable: true
                                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                          type: string
                                        insecureSkipTLSVerify:
                                          default: false
                                          description: >-
                                            When true, the registry's certificate is not verified, and plain HTTP is
                                            allowed. Defaults to false.
                                          type: boolean
                                        name:
                                          description: >-
                                            The name of an image with the files in /fwupdate, or of an OCI artifact with a
                                            layer for each file.
                                          maxLength: 1024
                                          minLength: 1
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    urlSource:
                                      description: Downloads the files over HTTP or HTTPS. Set exactly one kind of source.
                                      nullable: true
                                      properties:
                                        url:
                                          description: >-
                                            The URL of the file itself, or of its folder if it ends in a slash. It must
                                            hold no login.
                                          example: https://example.com/firmware/
                                          maxLength: 2048
                                          pattern: ^https?://[^/@]+(/.*)?$
                                          type: string
                                      required:
                                      - url
                                      type: object
                                    volumeSource:
                                      description: Reads the files from a folder on the node. Set exactly one kind of source.
                                      nullable: true
                                      properties:
                                        name:
                                          description: >-
                                            The name of the folder that holds the files, under the agent's
                                            `--firmware-root`.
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
                                Seconds between the checks of an awake card for faults that the kernel does not
                                announce. Defaults to 5.
                              format: uint32
                              maximum: 3600.0
                              minimum: 1.0
                              type: integer
                            coreTemperatureThreshold:
                              description: |-
                                The core temperature, in degrees Celsius, from which a card is degraded.
                                Unset, it is the sensor's own critical temperature.
                              format: uint32
                              maximum: 130.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            correctedErrorsPerHour:
                              default: 100
                              description: |-
                                The number of corrected errors in an hour from which a card's link, its memory or the host's is degraded.
                                Defaults to 100.
                              format: uint32
                              maximum: 1000000000.0
                              minimum: 1.0
                              type: integer
                            engineResetsPerHour:
                              default: 10
                              description: >-
                                The number of hangs in an hour, each cured by the driver itself, from which a
                                card is degraded. Defaults to 10.
                              format: uint32
                              maximum: 1000000000.0
                              minimum: 1.0
                              type: integer
                            expect:
                              description: What a good host has, as `defib scan` prints it. A shortfall raises an event.
                              nullable: true
                              properties:
                                accelerators:
                                  description: >-
                                    The least number of accelerators that match this plan, NVSwitches aside. Unset,
                                    they are not counted.
                                  format: uint32
                                  maximum: 1024.0
                                  minimum: 0.0
                                  nullable: true
                                  type: integer
                                activePorts:
                                  description: >-
                                    The least number of active InfiniBand, RoCE and EFA ports, VFs aside. Unset,
                                    they are not counted.
                                  format: uint32
                                  maximum: 1024.0
                                  minimum: 0.0
                                  nullable: true
                                  type: integer
                                linkSpeed:
                                  description: "The least speed of each card's PCIe link, in GT/s: 16 for Gen4, 32 for Gen5. Unset, any will do."
                                  enum:
                                  - 5
                                  - 8
                                  - 16
                                  - 32
                                  - 64
                                  - 128
                                  format: uint8
                                  maximum: 255.0
                                  minimum: 0.0
                                  nullable: true
                                  type: integer
                                linkWidth:
                                  description: >-
                                    The least width of each card's PCIe link, in lanes, such as 16. Unset, any will
                                    do.
                                  format: uint8
                                  maximum: 32.0
                                  minimum: 1.0
                                  nullable: true
                                  type: integer
                                nvswitches:
                                  description: The least number of NVSwitches. Unset, they are not counted.
                                  format: uint32
                                  maximum: 1024.0
                                  minimum: 0.0
                                  nullable: true
                                  type: integer
                              type: object
                            memoryTemperatureThreshold:
                              description: |-
                                The memory temperature, in degrees Celsius, from which a card is degraded.
                                Unset, it is the sensor's own critical temperature.
                              format: uint32
                              maximum: 130.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          type: object
                        holders:
                          default: wait
                          description: |-
                            What becomes of processes that still hold an affected device after the drain.
                            `wait`, the default, waits for them; `terminate` sends SIGTERM, and SIGKILL 10 seconds later.
                          enum:
                          - wait
                          - terminate
                          type: string
                        maxRetries:
                          default: 3
                          description: |-
                            How many repairs of one card, failed or not, selector approvals may cover within `retryWindowSeconds`.
                            Further repairs need an approval that names the event, or go on to `replace-node` if `escalation` has it. At 0,
                            selectors cover nothing. Defaults to 3.
                          format: uint32
                          maximum: 1000.0
                          minimum: 0.0
                          type: integer
                        pause:
                          default:
                            nodeLabels: {}
                            restartPods: []
                            services: []
                          description: >-
                            What to stop for a repair that holds the devices but is not drained, such as
                            GPU monitors.
                          properties:
                            nodeLabels:
                              additionalProperties:
                                type: string
                              default: {}
                              description: |-
                                Node labels to set once the evictions are done, so that the DaemonSets they rule out leave the node.
                                A DRA driver's label is set last, and all are restored after the repair.
                              type: object
                            restartPods:
                              default: []
                              description: The node's pods to restart after the repair, such as a device plugin.
                              items:
                                properties:
                                  namespace:
                                    description: The namespace of the pods.
                                    maxLength: 63
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                  selector:
                                    description: A label selector for the pods, such as `app=device-plugin`.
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
                              description: |-
                                The systemd units to stop for the repair. Those that were running are started again afterwards.
                                A host without systemd ignores this field.
                              items:
                                example: xpum.service
                                maxLength: 255
                                pattern: ^[a-zA-Z0-9_][a-zA-Z0-9_:@-]*((\.[a-zA-Z0-9_:@-]+)*\.(service|socket))?$
                                type: string
                              maxItems: 64
                              type: array
                          type: object
                        replaceCondition:
                          description: >-
                            The Node condition that `replace-node` sets. Unset, that step is refused in a
                            cluster.
                          nullable: true
                          properties:
                            status:
                              description: "The status that asks for the replacement, in quotes: \"True\" or \"False\"."
                              enum:
                              - "True"
                              - "False"
                              type: string
                            type:
                              description: The condition's type, such as `AcceleratedHardwareReady`.
                              example: NeedsReplacement
                              maxLength: 317
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                              type: string
                          required:
                          - status
                          - type
                          type: object
                          x-kubernetes-validations:
                          - message: >-
                              Kubernetes or defib writes that type for another purpose; choose one such as
                              NeedsReplacement
                            rule: "!(self.type in ['Ready', 'MemoryPressure', 'DiskPressure', 'PIDPressure', 'NetworkUnavailable', 'DeviceFault'])"
                        retryWindowSeconds:
                          default: 604800
                          description: >-
                            Seconds for which a card's repair counts against `maxRetries`. Defaults to
                            604800, which is 7 days.
                          format: uint32
                          maximum: 31622400.0
                          minimum: 1.0
                          type: integer
                        subDeviceId:
                          description: The PCI subsystem device id to match, in quotes. Unset, any matches.
                          example: "0xe20b"
                          maxLength: 6
                          nullable: true
                          pattern: ^0x[0-9a-fA-F]{4}$
                          type: string
                        subVendorId:
                          description: The PCI subsystem vendor id to match, in quotes. Unset, any matches.
                          example: "0xe20b"
                          maxLength: 6
                          nullable: true
                          pattern: ^0x[0-9a-fA-F]{4}$
                          type: string
                        tests:
                          description: >-
                            Which tests put a card under load, and when. Unset, none runs unless someone
                            asks for it.
                          nullable: true
                          properties:
                            afterRepair:
                              default: []
                              description: |-
                                The tests that a card must pass before it is released after a repair, a replacement or a recovery by other
                                means: `quick`, `long` or `vendor`.
                              items:
                                enum:
                                - quick
                                - long
                                - vendor
                                type: string
                              maxItems: 3
                              type: array
                            afterUpdate:
                              default: []
                              description: The tests that a card must pass after a firmware update or a driver upgrade.
                              items:
                                enum:
                                - quick
                                - long
                                - vendor
                                type: string
                              maxItems: 3
                              type: array
                            firstStart:
                              default: []
                              description: >-
                                The tests to run, as soon as it is idle, on a card that the node's agent has
                                not seen before.
                              items:
                                enum:
                                - quick
                                - long
                                - vendor
                                type: string
                              maxItems: 3
                              type: array
                            ignoreProcesses:
                              default: []
                              description: >-
                                The names of monitors that keep a card open and put no work on it, besides
                                those that defib knows.
                              items:
                                maxLength: 255
                                minLength: 1
                                type: string
                              maxItems: 64
                              type: array
                            longSeconds:
                              default: 600
                              description: Seconds for which the `long` test loads a card. Defaults to 600.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              type: integer
                            periodSeconds:
                              default: 86400
                              description: Seconds between two periodic tests of a card. Defaults to 86400, which is a day.
                              format: uint32
                              maximum: 31622400.0
                              minimum: 60.0
                              type: integer
                            periodic:
                              default: []
                              description: "The tests to run on each idle card once in `periodSeconds`: `quick` or `long`. They stop when work arrives."
                              items:
                                enum:
                                - quick
                                - long
                                type: string
                              maxItems: 2
                              type: array
                            required:
                              default: false
                              description: >-
                                When true, a card that could not be tested after a repair or an update is not
                                released. Defaults to false.
                              type: boolean
                            vendorLevel:
                              default: 2
                              description: How thorough the `vendor` test is, from 1 to 3. Defaults to 2.
                              format: uint8
                              maximum: 3.0
                              minimum: 1.0
                              type: integer
                          type: object
                        timeouts:
                          default:
                            rebootSeconds: 1800
                            reflashSeconds: 600
                            replaceSeconds: 3600
                            resetSeconds: 300
                            settleSeconds: 5
                          description: The time limits of a repair, and of a driver's own recovery.
                          properties:
                            rebootSeconds:
                              default: 1800
                              description: >-
                                Seconds that the host may take to go down, once it has been told to restart.
                                Defaults to 1800.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              type: integer
                            recoverySeconds:
                              description: |-
                                Seconds that a driver's own recovery may take before it counts as a fault.
                                Unset, it is 600 for amdgpu and 75 for other drivers.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            reflashSeconds:
                              default: 600
                              description: >-
                                Seconds after which the flash of one file is reported overdue; it is never
                                killed. Defaults to 600.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              type: integer
                            replaceSeconds:
                              default: 3600
                              description: >-
                                Seconds that a node may still be there after `replace-node` has handed it over.
                                Defaults to 3600.
                              format: uint32
                              maximum: 604800.0
                              minimum: 1.0
                              type: integer
                            resetSeconds:
                              default: 300
                              description: >-
                                Seconds allowed for each step of a reset, and for the `pause`, `validate` and
                                `resume` hooks. Defaults to 300.
                              format: uint32
                              maximum: 86400.0
                              minimum: 1.0
                              type: integer
                            settleSeconds:
                              default: 5
                              description: >-
                                Seconds that a fault must stay gone before a repair has succeeded. Defaults to
                                5.
                              format: uint32
                              maximum: 86400.0
                              minimum: 0.0
                              type: integer
                          type: object
                        vendorId:
                          description: >-
                            The PCI vendor id to match, in quotes, such as "0x8086". Unset, only Intel,
                            NVIDIA and AMD accelerators match.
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
              silence:
                description: "Why the status may be out of date: `AgentSilent`, or `NodeGone`. Absent while the agent reports."
                nullable: true
                properties:
                  message:
                    description: The cause in a sentence, for people.
                    type: string
                  reason:
                    description: The cause as one PascalCase word, for programs.
                    type: string
                required:
                - message
                - reason
                type: object
              uid:
                default: ""
                description: |-
                  The UID of the NodeRecovery that this spec was written for.
                  The agent ignores a spec with another UID, such as one restored from a backup.
                type: string
              updates:
                description: The firmware updates that select this node.
                items:
                  description: One node's part in a firmware update.
                  properties:
                    activation:
                      description: "What makes the cards run the new firmware: `reset`, `reboot` or `none`."
                      type: string
                    amcCredentialsSecret:
                      description: The name of the secret for flashing `AMC` files, if the update names one.
                      nullable: true
                      type: string
                    deviceId:
                      description: The PCI device id of the cards to update.
                      example: "0xe20b"
                      maxLength: 6
                      pattern: ^0x[0-9a-fA-F]{4}$
                      type: string
                    drain:
                      description: How the node is drained before its cards are flashed.
                      properties:
                        enable:
                          default: true
                          description: |-
                            Whether to evict pods before the work, or on a standalone host to run the `drain` hook. Defaults to true.
                            A `reboot`, `powercycle` or `replace-node` drains the whole node whatever this says.
                          type: boolean
                        idleTimeoutSeconds:
                          description: "Seconds after which `when: idle` stops waiting, and evicts. Unset, it waits for as long as the pods run."
                          format: uint32
                          maximum: 31622400.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        namespacesToSkip:
                          default: []
                          description: Namespaces whose pods the drain does not evict.
                          items:
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          maxItems: 64
                          type: array
                        scope:
                          default: node
                          description: |-
                            Which pods to evict: all on the `node`, which is the default; those that use any `accelerators`; or those that
                            may use an affected `device`.
                          enum:
                          - node
                          - accelerators
                          - device
                          type: string
                        timeoutSeconds:
                          default: 300
                          description: |-
                            Seconds that the drain may take before the attempt fails; defaults to 300.
                            Processes that still hold the card are then waited for as long again.
                          format: uint32
                          maximum: 2592000.0
                          minimum: 1.0
                          type: integer
                        waitForCompletion:
                          description: >-
                            Pods that may finish before the drain evicts anything. Unset, eviction starts
                            at once.
                          nullable: true
                          properties:
                            podSelector:
                              description: >-
                                A label selector for the pods that may finish before anything is evicted, such
                                as `workload=training`.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            timeoutSeconds:
                              description: |-
                                Seconds to wait for the pods to finish, on top of the drain's timeout.
                                Unset, a DriverUpgrade waits 30 days, and other work fails if the pods outlast the drain's timeout.
                              format: uint32
                              maximum: 2592000.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          required:
                          - podSelector
                          type: object
                        when:
                          default: now
                          description: |-
                            `now`, the default, evicts as soon as the budget has room. `idle` first closes the node or card to new work, and
                            waits for the pods in `scope` to end, with no place in the budget and nothing paused.
                          enum:
                          - now
                          - idle
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: "idleTimeoutSeconds needs when: idle"
                        rule: "!has(self.idleTimeoutSeconds) || self.when == 'idle'"
                    files:
                      description: >-
                        The files to flash, in order, with the checksums and versions that have been
                        resolved so far.
                      items:
                        properties:
                          allowDowngrade:
                            default: false
                            description: >-
                              When true, a card with a newer version, or one of another form, is flashed too.
                              By default it is skipped.
                            type: boolean
                          checksum:
                            description: >-
                              The file's expected digest, as `sha256:HEX`. Unset, every node must get the
                              bytes that the first node got.
                            maxLength: 71
                            nullable: true
                            pattern: ^sha256:[0-9a-fA-F]{64}$
                            type: string
                          filename:
                            description: The file's name in its source, without a folder.
                            example: gfx.bin
                            maxLength: 255
                            pattern: ^[a-zA-Z0-9_][a-zA-Z0-9._-]*$
                            type: string
                          type:
                            description: The part of the card's firmware that the file holds.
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
                            description: |-
                              The version that the card will report, as `defib firmware` shows it.
                              Unset, it is read from the file, or else learnt from the first card.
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
                      description: The name of the GPUFirmwareUpdate.
                      type: string
                    retry:
                      description: >-
                        The update's `spec.retry`. When it rises, failed and skipped cards are tried
                        again.
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    run:
                      description: >-
                        A value that changes when the update is created again, or when what it flashes
                        changes.
                      type: string
                    source:
                      description: >-
                        Where the files are fetched from. An image is pinned to its digest once a node
                        has resolved it.
                      properties:
                        containerSource:
                          description: Fetches the files from a container registry. Set exactly one kind of source.
                          nullable: true
                          properties:
                            imagePullSecret:
                              description: |-
                                The name of a secret with the registry's `.dockerconfigjson`, or `username` and `password`.
                                The chart's `agent.secrets` must list it.
                              maxLength: 253
                              nullable: true
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            insecureSkipTLSVerify:
                              default: false
                              description: >-
                                When true, the registry's certificate is not verified, and plain HTTP is
                                allowed. Defaults to false.
                              type: boolean
                            name:
                              description: >-
                                The name of an image with the files in /fwupdate, or of an OCI artifact with a
                                layer for each file.
                              maxLength: 1024
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                        urlSource:
                          description: Downloads the files over HTTP or HTTPS. Set exactly one kind of source.
                          nullable: true
                          properties:
                            url:
                              description: >-
                                The URL of the file itself, or of its folder if it ends in a slash. It must
                                hold no login.
                              example: https://example.com/firmware/
                              maxLength: 2048
                              pattern: ^https?://[^/@]+(/.*)?$
                              type: string
                          required:
                          - url
                          type: object
                        volumeSource:
                          description: Reads the files from a folder on the node. Set exactly one kind of source.
                          nullable: true
                          properties:
                            name:
                              description: >-
                                The name of the folder that holds the files, under the agent's
                                `--firmware-root`.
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
                      description: |-
                        How far the node may go: `preview` reads versions, `fetch` gets the files too, and `flash` is the node's turn.
                        It is `over` once the update has completed.
                      type: string
                    vendorId:
                      description: The PCI vendor id of the cards to update.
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
                description: The agent's report on each driver upgrade or DPU set in `spec.assignments`.
                items:
                  description: The agent's answer to one assignment.
                  properties:
                    checksum:
                      description: The BFB's SHA-256 digest. Absent until the BFB is on the node and is valid.
                      maxLength: 71
                      nullable: true
                      pattern: ^sha256:[0-9a-fA-F]{64}$
                      type: string
                    declined:
                      description: >-
                        Says who dismissed the node's event, which leaves the node out of the rollout.
                        Absent otherwise.
                      nullable: true
                      type: string
                    dpus:
                      description: The node's BlueField cards that the DPUSet selects.
                      items:
                        description: The agent's report on one BlueField card.
                        properties:
                          address:
                            description: The card's PCI address.
                            example: "0000:03:00.0"
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                            type: string
                          due:
                            description: Whether the card needs an install.
                            type: boolean
                          firmware:
                            additionalProperties:
                              type: string
                            default: {}
                            description: The card's firmware versions as last read, by part, such as `GFX` or `NIC`.
                            type: object
                          installed:
                            description: |-
                              The BFB, flavor and cluster that the card was last proven to have.
                              Absent from the start of an install until that install is proven.
                            nullable: true
                            properties:
                              checksum:
                                description: >-
                                  The BFB's SHA-256 digest. Absent if the BFB states none and no node has fetched
                                  it yet.
                                maxLength: 71
                                nullable: true
                                pattern: ^sha256:[0-9a-fA-F]{64}$
                                type: string
                              cluster:
                                description: The name of the card's DPUCluster. Absent if the card joins none.
                                nullable: true
                                type: string
                              flavor:
                                description: A fingerprint of the DPUFlavor's settings.
                                type: string
                              url:
                                description: The BFB's URL.
                                type: string
                            required:
                            - flavor
                            - url
                            type: object
                          known:
                            description: Whether the agent's journal has a record of the card.
                            type: boolean
                          message:
                            description: >-
                              Why the host's network for the card could not be set up. Absent if nothing is
                              wrong.
                            nullable: true
                            type: string
                          name:
                            description: >-
                              The name of the card's DPU object, which is also its host name and the name of
                              its Node.
                            type: string
                          phase:
                            description: How far the card's install has come, as in the DPU object's `status.phase`.
                            type: string
                          requiredReset:
                            description: >-
                              Whether the card has a new system or new firmware that only a restart of its
                              host will start.
                            type: boolean
                          serial:
                            description: The card's serial number, if known.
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
                      description: "The rollout that this report is for: `driver:NAME` or `dpu:NAME`."
                      type: string
                    joinKey:
                      description: >-
                        The agent's X25519 public key, in base64. Present while the agent needs a
                        bootstrap token.
                      nullable: true
                      type: string
                    retry:
                      default: 0
                      description: The `retry` of the assignment that this report answers.
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    run:
                      default: ""
                      description: The `run` of the assignment that this report answers.
                      type: string
                    unfetched:
                      description: >-
                        Why the BFB is not on the node yet, or is not valid. Absent if it is valid or
                        is not needed.
                      nullable: true
                      properties:
                        message:
                          description: The cause in a sentence, for people.
                          type: string
                        reason:
                          description: The cause as one PascalCase word, for programs.
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                  type: object
                type: array
              bootId:
                default: ""
                description: The kernel's id for the host's current boot.
                type: string
              conditions:
                description: |-
                  The condition `Ready` says whether all of the agent's detectors work, and `Reconciled` whether a reconciler has
                  answered every open event.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why the condition has its status, for people. It may be empty.
                      type: string
                    observedGeneration:
                      description: The object's `metadata.generation` when the condition was worked out.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Why the condition has its status, as one PascalCase word for programs.
                      type: string
                    status:
                      description: "Whether the condition holds: `True` or `False`."
                      type: string
                    type:
                      description: The condition's name, in PascalCase.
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
                description: The agent's sources of faults, and whether each is working.
                items:
                  properties:
                    error:
                      description: Why the detector is not working. Absent while it works.
                      nullable: true
                      type: string
                    name:
                      description: "The detector's source: `kmsg`, `uevent` or `sysfs`."
                      type: string
                    overruns:
                      description: How many times the kernel dropped messages before the detector read them.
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
                description: The devices that the agent manages on this node.
                items:
                  properties:
                    address:
                      description: The device's PCI address.
                      example: "0000:03:00.0"
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    boardSerial:
                      description: The serial number that is printed on the board. Absent if its driver gives none.
                      nullable: true
                      type: string
                    companions:
                      default: []
                      description: The PCI addresses of the card's other functions, such as audio.
                      items:
                        example: "0000:03:00.0"
                        pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                        type: string
                      type: array
                    deviceId:
                      description: The PCI device id, such as `0xe20b`.
                      example: "0xe20b"
                      maxLength: 6
                      pattern: ^0x[0-9a-fA-F]{4}$
                      type: string
                    deviceNodes:
                      default: []
                      description: The paths of the device's files under /dev.
                      items:
                        type: string
                      type: array
                    driver:
                      description: The kernel driver that is bound to the device. Absent if there is none.
                      nullable: true
                      type: string
                    driverVersion:
                      description: >-
                        The driver's version, or the kernel's for a driver that has none of its own.
                        Absent until it has been read.
                      nullable: true
                      type: string
                    firmware:
                      additionalProperties:
                        type: string
                      description: >-
                        The card's firmware versions as last read, by part, such as `GFX`, `VBIOS` or
                        `NIC`.
                      type: object
                    firmwareMessage:
                      description: Why the card's firmware versions could not be read. Absent if nothing is wrong.
                      nullable: true
                      type: string
                    health:
                      description: "`healthy`, `degraded`, `faulty`, or `unknown` if the device cannot be read."
                      type: string
                    healthMessage:
                      description: Explains the device's health, if there is anything to say.
                      nullable: true
                      type: string
                    lastTest:
                      description: The card's last test under load. Absent if it has had none on this node.
                      nullable: true
                      properties:
                        figures:
                          description: What defib's own test has measured. Absent unless it has passed.
                          nullable: true
                          properties:
                            computeMflops:
                              description: Millions of 32-bit floating-point operations a second, in a matrix product.
                              format: uint32
                              maximum: 4294967295
                              minimum: 0.0
                              type: integer
                            hostMBps:
                              description: Megabytes a second from the host's memory to the card's.
                              format: uint32
                              maximum: 4294967295
                              minimum: 0.0
                              type: integer
                            memoryMBps:
                              description: Megabytes a second that the card writes to its own memory.
                              format: uint32
                              maximum: 4294967295
                              minimum: 0.0
                              type: integer
                          required:
                          - computeMflops
                          - hostMBps
                          - memoryMBps
                          type: object
                        finishedAt:
                          description: When the test ended.
                          format: date-time
                          type: string
                        kind:
                          description: "`quick`, `long` or `vendor`."
                          type: string
                        message:
                          description: What was tested, what went wrong, or why the test could not run.
                          type: string
                        outcome:
                          description: "`passed`, `failed`, or `could-not-test`, which says nothing of the card."
                          type: string
                        slow:
                          description: >-
                            Which figure is far below the card's earlier ones or its siblings'. Absent if
                            none is.
                          nullable: true
                          type: string
                        startedAt:
                          description: When the test began.
                          format: date-time
                          type: string
                        trigger:
                          description: "Why the test ran: `after-repair`, `after-update`, `first-start`, `periodic` or `requested`."
                          type: string
                      required:
                      - finishedAt
                      - kind
                      - message
                      - outcome
                      - startedAt
                      - trigger
                      type: object
                    link:
                      description: The PCIe link between the card and its port. Absent if it cannot be read.
                      nullable: true
                      properties:
                        maxWidth:
                          description: The most lanes that the card supports, if known.
                          format: uint8
                          maximum: 255.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        speed:
                          description: >-
                            The link's current speed, such as `16.0 GT/s`. Absent if the kernel does not
                            know it.
                          nullable: true
                          type: string
                        width:
                          description: The link's current width, in lanes.
                          format: uint8
                          maximum: 255.0
                          minimum: 0.0
                          type: integer
                      required:
                      - width
                      type: object
                    model:
                      description: The device's model, for people.
                      type: string
                    nodeName:
                      description: >-
                        The device's node. Only the `defib` command fills it in, when it lists a
                        cluster's devices.
                      nullable: true
                      type: string
                    plan:
                      description: The GPURecoveryPlan that applies to the device. Absent if none matches.
                      nullable: true
                      type: string
                    runningTest:
                      description: The test that someone has asked for, while it runs.
                      nullable: true
                      properties:
                        kind:
                          description: "`quick`, `long` or `vendor`."
                          type: string
                        percent:
                          description: How far the test has come, in steps of 10. A vendor's suite stays at 0.
                          format: uint8
                          maximum: 255.0
                          minimum: 0.0
                          type: integer
                      required:
                      - kind
                      - percent
                      type: object
                    serial:
                      description: The card's serial number, if known.
                      nullable: true
                      type: string
                    slot:
                      description: The name of the PCI slot that holds the card, if the kernel knows one.
                      nullable: true
                      type: string
                    sriov:
                      description: The device's counts of SR-IOV virtual functions. Absent if it has no SR-IOV.
                      nullable: true
                      properties:
                        numVFs:
                          description: The number of virtual functions that are enabled.
                          format: uint16
                          maximum: 65535.0
                          minimum: 0.0
                          type: integer
                        totalVFs:
                          description: The most virtual functions that the device supports.
                          format: uint16
                          maximum: 65535.0
                          minimum: 0.0
                          type: integer
                      required:
                      - numVFs
                      - totalVFs
                      type: object
                    subDeviceId:
                      description: The PCI subsystem device id.
                      example: "0xe20b"
                      maxLength: 6
                      pattern: ^0x[0-9a-fA-F]{4}$
                      type: string
                    subVendorId:
                      description: The PCI subsystem vendor id.
                      example: "0xe20b"
                      maxLength: 6
                      pattern: ^0x[0-9a-fA-F]{4}$
                      type: string
                    testable:
                      description: >-
                        True for a card that can be tested under load, as against an NVSwitch or a
                        network card.
                      type: boolean
                    upstream:
                      default: []
                      description: The PCI addresses of the bridges above the device, from the root down.
                      items:
                        example: "0000:03:00.0"
                        pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                        type: string
                      type: array
                    uuid:
                      description: The GPU's UUID, or AMD's unique id. Absent if its driver gives none.
                      nullable: true
                      type: string
                    vendorId:
                      description: The PCI vendor id, such as `0x8086`.
                      example: "0xe20b"
                      maxLength: 6
                      pattern: ^0x[0-9a-fA-F]{4}$
                      type: string
                    virtualFunctions:
                      description: The PCI addresses of the device's virtual functions that are in the PCI tree.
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
                description: All of the node's open events and the last 20 finished ones, oldest first.
                items:
                  description: >-
                    One fault or piece of ordered work, from its detection to the release of the
                    node.
                  properties:
                    approvalId:
                      description: >-
                        The approval that covers the event, or under which its last attempt was made.
                        Absent if there is none.
                      nullable: true
                      type: string
                    approvedBy:
                      description: Who gave the event's approval, if the approval says.
                      nullable: true
                      type: string
                    attempts:
                      default: []
                      description: The event's latest attempts, oldest first.
                      items:
                        properties:
                          affectedDevices:
                            description: The PCI addresses of the devices that the attempt takes down.
                            items:
                              example: "0000:03:00.0"
                              pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                              type: string
                            type: array
                          approvalId:
                            description: >-
                              The approval's name, `PLAN/ID` for one in a plan, or the id of the rollout that
                              stands in for it.
                            type: string
                          approvedBy:
                            description: Who gave the attempt's approval, if the approval says.
                            nullable: true
                            type: string
                          escalatesTo:
                            description: >-
                              The next step of the plan's escalation. Absent unless the attempt failed and
                              there is such a step.
                            nullable: true
                            type: string
                          finishedAt:
                            description: When the attempt ended. Absent while it runs.
                            format: date-time
                            nullable: true
                            type: string
                          firmwareDigest:
                            description: >-
                              The SHA-256 digest that identifies the firmware or the rollout's content.
                              Absent if the work has none.
                            maxLength: 71
                            nullable: true
                            pattern: ^sha256:[0-9a-fA-F]{64}$
                            type: string
                          message:
                            description: >-
                              Why the attempt ended, for people. Absent while it runs, or if it was cut to
                              keep the status small.
                            nullable: true
                            type: string
                          number:
                            description: The attempt's number. It counts from 1, and is never reused within an event.
                            format: uint32
                            maximum: 4294967295
                            minimum: 0.0
                            type: integer
                          reason:
                            description: >-
                              Why the attempt ended, as one PascalCase word for programs. Absent while it
                              runs.
                            nullable: true
                            type: string
                          result:
                            description: "`succeeded`, `failed`, or `withdrawn` before any hardware write. Absent while the attempt runs."
                            nullable: true
                            type: string
                          startedAt:
                            description: When the agent began the attempt.
                            format: date-time
                            type: string
                          touchedHardware:
                            description: True once the attempt has ended, if it wrote to hardware.
                            type: boolean
                          type:
                            description: The type of repair or rollout work that was attempted.
                            type: string
                          willRetry:
                            description: |-
                              True if a repair's drain timed out. The attempt has not spent its approval, and is made again once the drain's
                              blockers are gone.
                            type: boolean
                        required:
                        - affectedDevices
                        - approvalId
                        - number
                        - startedAt
                        - type
                        type: object
                      type: array
                    claimsBlockingReset:
                      description: >-
                        Up to 20 ResourceClaims that must be released before the reset, as
                        `NAMESPACE/NAME`.
                      items:
                        type: string
                      type: array
                    clearsByItself:
                      description: >-
                        True if `needsEventApproval` will lift by itself, or the event will close by
                        itself, so nobody has to act.
                      type: boolean
                    customAction:
                      description: >-
                        The DPUSet's `customAction`, for the `node-effect` hook. Absent for other
                        events.
                      nullable: true
                      type: string
                    detectedAt:
                      description: When the event was raised.
                      format: date-time
                      type: string
                    drainStartedAt:
                      description: When the drain for the event began. Absent before then.
                      format: date-time
                      nullable: true
                      type: string
                    evidence:
                      default: []
                      description: Up to 24 different messages that bear on the event.
                      items:
                        properties:
                          count:
                            description: How many times the message was seen.
                            format: uint32
                            maximum: 4294967295
                            minimum: 0.0
                            type: integer
                          message:
                            description: The text of the message.
                            type: string
                          source:
                            description: "Where the message came from: `kmsg`, `uevent`, `probe`, `health`, `test`, `taint`, `request` or `agent`."
                            type: string
                          time:
                            description: When the agent first saw the message.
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
                      description: When the event succeeded or was cancelled. Absent while it is open.
                      format: date-time
                      nullable: true
                      type: string
                    gpuBDF:
                      description: The device's PCI address. Absent when the event concerns the whole node.
                      example: "0000:03:00.0"
                      nullable: true
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    holders:
                      default: []
                      description: The processes that keep the repair waiting because they hold an affected device.
                      items:
                        description: A process that has an affected device open or mapped.
                        properties:
                          command:
                            description: The process's name.
                            type: string
                          deviceNode:
                            description: The device file that the process holds.
                            type: string
                          owner:
                            description: The pod, container or systemd unit that the process runs in, if known.
                            nullable: true
                            type: string
                          pid:
                            description: The process's id.
                            format: int32
                            type: integer
                        required:
                        - command
                        - deviceNode
                        - pid
                        type: object
                      type: array
                    id:
                      description: The event's id, by which an approval or a dismissal names it.
                      example: evt-4k7m2q9x
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    lastUpdated:
                      description: When the event last changed.
                      format: date-time
                      type: string
                    needsEventApproval:
                      description: >-
                        Why only an approval that names this event covers it. Absent if a selector may
                        cover it too.
                      nullable: true
                      properties:
                        message:
                          description: The cause in a sentence, for people.
                          type: string
                        reason:
                          description: The cause as one PascalCase word, for programs.
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    nodeName:
                      description: The node that the event is on.
                      type: string
                    notReady:
                      description: >-
                        Why the agent would not start a repair now, even an approved one. Absent if it
                        would.
                      nullable: true
                      properties:
                        message:
                          description: The cause in a sentence, for people.
                          type: string
                        reason:
                          description: The cause as one PascalCase word, for programs.
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    options:
                      default: []
                      description: For each type of repair, what it would do or why it is refused.
                      items:
                        description: "One way to repair a device: what it would take down, or why it is refused."
                        properties:
                          affectedDevices:
                            description: The PCI addresses of the devices that the work would take down.
                            items:
                              example: "0000:03:00.0"
                              pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                              type: string
                            type: array
                          firmwareDigest:
                            description: >-
                              The SHA-256 digest that identifies the firmware or the rollout's content.
                              Absent if the work has none.
                            maxLength: 71
                            nullable: true
                            pattern: ^sha256:[0-9a-fA-F]{64}$
                            type: string
                          firmwareImage:
                            description: >-
                              The image that the firmware came from, as `NAME@DIGEST`. Absent if it came from
                              no image.
                            nullable: true
                            type: string
                          method:
                            description: What would be done, and where. Absent if the option is refused.
                            nullable: true
                            type: string
                          refusal:
                            description: Why this type cannot be used. Absent if it can.
                            nullable: true
                            type: string
                          refusalReason:
                            description: "`NoFirmware` or `Preparing`, for a refusal that may lift by itself. Absent otherwise."
                            nullable: true
                            type: string
                          type:
                            description: The type of repair or rollout work that this option describes.
                            type: string
                        required:
                        - type
                        type: object
                      type: array
                    part:
                      description: >-
                        The part of the host that is at fault, such as a port or a fan. Absent for a
                        card's event, and for a rollout's.
                      nullable: true
                      type: string
                    plan:
                      description: The GPURecoveryPlan that applies to the event. Absent if none does.
                      nullable: true
                      type: string
                    podsBlockingDrain:
                      description: Up to 20 pods that the drain is waiting for, as `NAMESPACE/NAME`.
                      items:
                        type: string
                      type: array
                    reason:
                      description: >-
                        Why the event was raised, such as `gpu-wedged`, `gpu-lost`, `requested` or
                        `firmware-update`.
                      type: string
                    recoveryType:
                      description: The type of repair that was suggested for the event, and the type in use.
                      properties:
                        refusedType:
                          description: |-
                            The reset that would have come first, if it is refused and a step of the plan's escalation is suggested in its
                            place. Absent otherwise.
                          nullable: true
                          type: string
                        suggestedType:
                          description: >-
                            The type of repair that the plan or the agent chose for the fault. Absent when
                            no repair applies.
                          nullable: true
                          type: string
                        type:
                          description: >-
                            The type of repair in use or up next, after overrides and escalation. Absent
                            when no repair applies.
                          nullable: true
                          type: string
                      type: object
                    rollout:
                      description: >-
                        The name of the GPUFirmwareUpdate, DriverUpgrade or DPUSet that ordered the
                        event. Absent if none did.
                      nullable: true
                      type: string
                    serial:
                      description: The serial number of the card that the event was raised for, if known.
                      nullable: true
                      type: string
                    state:
                      description: |-
                        `waiting-approval`, `missing-firmware`, `blocked`, `draining`, `in-progress`, `failed` or `awaiting-part` while
                        the event is open; then `succeeded` or `cancelled`.
                      type: string
                    stateMessage:
                      description: Why the event is in its state, for people.
                      type: string
                    stateReason:
                      description: Why the event is in its state, as one PascalCase word for programs.
                      type: string
                    step:
                      description: >-
                        The step of the repair that is running, such as `reset` or `verify`. Absent
                        while no repair runs.
                      nullable: true
                      type: string
                    ticket:
                      description: >-
                        The vendor's ticket for the card's return. Absent unless `defib rma` has marked
                        the card.
                      nullable: true
                      type: string
                    unproven:
                      description: |-
                        True if hardware was written to and has not been verified since.
                        The node is then not released, whatever the plan says of quarantine.
                      type: boolean
                    xid:
                      description: The Xid with which NVIDIA's driver announced the fault, if it did.
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      nullable: true
                      type: integer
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
              findings:
                description: >-
                  What the health checks find wrong now, with or without an event. At most 256
                  findings are listed.
                items:
                  description: Something that a health check finds wrong now.
                  properties:
                    action:
                      description: "What the plan does about the cause: `watch`, `quarantine` or `repair`."
                      type: string
                    cause:
                      description: The finding's cause, as `health.actions` names it.
                      type: string
                    message:
                      description: What is wrong, for people.
                      type: string
                    nodeName:
                      description: >-
                        The finding's node. Only the `defib` command fills it in, when it lists a
                        cluster's findings.
                      nullable: true
                      type: string
                    part:
                      description: >-
                        A card's PCI address, or the name of another part, such as `port
                        0000:19:00.0/1`.
                      type: string
                  required:
                  - action
                  - cause
                  - message
                  - part
                  type: object
                type: array
              heartbeat:
                description: >-
                  How the agent shows that it is alive. Absent if it is of a release that does
                  not.
                nullable: true
                properties:
                  periodSeconds:
                    description: >-
                      Seconds between two heartbeats. With 0 the agent sends none, and the readiness
                      of its pod stands in for them.
                    format: uint32
                    maximum: 4294967295
                    minimum: 0.0
                    type: integer
                  sentAt:
                    description: When the agent sent its last heartbeat. Absent if it sends none.
                    format: date-time
                    nullable: true
                    type: string
                required:
                - periodSeconds
                type: object
              messageTemplates:
                description: >-
                  Up to 50 templates of the kernel messages that no signature knows, for `defib
                  learn --fleet`.
                items:
                  properties:
                    count:
                      description: The most messages in ten minutes, rounded up to a power of two.
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    example:
                      description: The gravest message that fits the template.
                      type: string
                    faults:
                      description: How many times a device had a fault within ten minutes of logging the message.
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    severity:
                      description: >-
                        That message's severity, from 0 for an emergency to 7 for debugging. Absent if
                        it is not known.
                      format: uint8
                      maximum: 255.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    template:
                      description: The kernel message, with placeholders for the parts that vary.
                      type: string
                  required:
                  - count
                  - example
                  - faults
                  - template
                  type: object
                type: array
              orderResults:
                default: []
                description: The result of each order in `spec.orders` that the agent has dealt with.
                items:
                  description: What the agent made of an order.
                  properties:
                    done:
                      description: True if the agent carried the order out, and false if it refused.
                      type: boolean
                    eventId:
                      description: The event that the order raised or concerns, if any.
                      example: evt-4k7m2q9x
                      nullable: true
                      pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                      type: string
                    message:
                      description: What the agent did, or why it refused.
                      type: string
                    name:
                      description: The name of the order in `spec.orders`.
                      type: string
                  required:
                  - done
                  - message
                  - name
                  type: object
                type: array
              repairing:
                description: |-
                  The event whose repair is using the node's hardware; absent if none is.
                  The repair may outlast its event, if the event was dismissed by force.
                example: evt-4k7m2q9x
                nullable: true
                pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                type: string
              summary:
                description: The values for the columns of `kubectl get`.
                nullable: true
                properties:
                  agentVersion:
                    description: The version of the node's agent.
                    type: string
                  devices:
                    description: The number of devices that the agent manages.
                    format: uint32
                    maximum: 4294967295
                    minimum: 0.0
                    type: integer
                  dryRun:
                    description: Whether the agent only reports faults, and repairs nothing.
                    type: boolean
                  event:
                    description: The event under repair, or else the oldest open one. Absent if there is neither.
                    nullable: true
                    properties:
                      gpuBDF:
                        description: The device's PCI address. Absent when the event concerns the whole node.
                        example: "0000:03:00.0"
                        nullable: true
                        pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                        type: string
                      id:
                        description: The event's id, by which an approval or a dismissal names it.
                        example: evt-4k7m2q9x
                        pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                        type: string
                      nodeName:
                        description: The node that the event is on.
                        type: string
                      reason:
                        description: >-
                          Why the event was raised, such as `gpu-wedged`, `gpu-lost`, `requested` or
                          `firmware-update`.
                        type: string
                      recoveryType:
                        description: The type of repair that was suggested for the event, and the type in use.
                        properties:
                          refusedType:
                            description: |-
                              The reset that would have come first, if it is refused and a step of the plan's escalation is suggested in its
                              place. Absent otherwise.
                            nullable: true
                            type: string
                          suggestedType:
                            description: >-
                              The type of repair that the plan or the agent chose for the fault. Absent when
                              no repair applies.
                            nullable: true
                            type: string
                          type:
                            description: >-
                              The type of repair in use or up next, after overrides and escalation. Absent
                              when no repair applies.
                            nullable: true
                            type: string
                        type: object
                      state:
                        description: |-
                          `waiting-approval`, `missing-firmware`, `blocked`, `draining`, `in-progress`, `failed` or `awaiting-part` while
                          the event is open; then `succeeded` or `cancelled`.
                        type: string
                      stateReason:
                        description: Why the event is in its state, as one PascalCase word for programs.
                        type: string
                      xid:
                        description: The Xid with which NVIDIA's driver announced the fault, if it did.
                        format: uint32
                        maximum: 4294967295
                        minimum: 0.0
                        nullable: true
                        type: integer
                    required:
                    - id
                    - nodeName
                    - reason
                    - recoveryType
                    - state
                    - stateReason
                    type: object
                  faulty:
                    description: The number of devices whose health is `faulty`.
                    format: uint32
                    maximum: 4294967295
                    minimum: 0.0
                    type: integer
                  message:
                    description: The `stateMessage` of the event under repair, or else of the oldest open one.
                    nullable: true
                    type: string
                  simulated:
                    description: Whether the agent manages a simulated host, and not the node's own hardware.
                    type: boolean
                required:
                - agentVersion
                - devices
                - dryRun
                - faulty
                - simulated
                type: object
              uid:
                description: |-
                  The UID of the NodeRecovery that this status was written for.
                  The reconciler ignores a status with another UID, such as one restored from a backup.
                nullable: true
                type: string
              unknownMessages:
                description: Kernel messages that no signature knows, and that are new or suddenly frequent.
                items:
                  properties:
                    device:
                      description: The PCI address of the device that the message is listed under.
                      example: "0000:03:00.0"
                      pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                      type: string
                    example:
                      description: One real message that fits the template.
                      type: string
                    nodes:
                      description: >-
                        How many of a cluster's nodes have logged the template. Only the `defib`
                        command fills this in.
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      nullable: true
                      type: integer
                    noticedAt:
                      description: When the agent found the message to be new or frequent.
                      format: date-time
                      type: string
                    reason:
                      description: "Why the message is reported: it is `new`, or suddenly `frequent`."
                      type: string
                    severity:
                      description: >-
                        The kernel's severity, from 0 for an emergency to 7 for debugging. Absent from
                        an agent of version 0.1.
                      format: uint8
                      maximum: 255.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    template:
                      description: The kernel message, with placeholders for the parts that vary.
                      type: string
                  required:
                  - device
                  - example
                  - noticedAt
                  - reason
                  - template
                  type: object
                type: array
              unwatched:
                description: The health sources that cannot be read on this node.
                items:
                  description: A health source that cannot be read. That is no sign of a fault, nor of health.
                  properties:
                    message:
                      description: What is not being watched, and why.
                      type: string
                    nodeName:
                      description: >-
                        The source's node. Only the `defib` command fills it in, when it lists a
                        cluster's sources.
                      nullable: true
                      type: string
                    source:
                      description: The source, such as `nvidia-smi`, `ports` or `bmc`.
                      type: string
                  required:
                  - message
                  - source
                  type: object
                type: array
              updates:
                description: The agent's report on each firmware update in `spec.updates`.
                items:
                  description: The agent's answer to one firmware update.
                  properties:
                    cards:
                      description: Where each of the node's matching cards stands.
                      items:
                        description: Where one card stands in a firmware update.
                        properties:
                          address:
                            description: The card's PCI address.
                            example: "0000:03:00.0"
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$
                            type: string
                          eventId:
                            description: The event under which the card is flashed. Absent until one is raised.
                            example: evt-4k7m2q9x
                            nullable: true
                            pattern: ^[eE][vV][tT]-[a-zA-Z0-9.-]{1,120}$
                            type: string
                          message:
                            description: Explains the card's state, if there is anything to say.
                            nullable: true
                            type: string
                          nodeName:
                            description: The card's node. Present only in a GPUFirmwareUpdate's status.
                            nullable: true
                            type: string
                          serial:
                            description: The card's serial number, if known.
                            nullable: true
                            type: string
                          state:
                            description: |-
                              `reading`, `pending`, `updating`, `staged` (flashed, but not yet running it), `updated`, `up-to-date`, `skipped`
                              or `failed`.
                            type: string
                          versions:
                            description: The card's versions, for each part of the firmware that the update flashes.
                            items:
                              properties:
                                before:
                                  description: >-
                                    The version that the card ran before the update. Absent until the card has had
                                    its turn.
                                  nullable: true
                                  type: string
                                current:
                                  description: The version that the card runs now. Absent if it cannot be read.
                                  nullable: true
                                  type: string
                                target:
                                  description: The version that the update brings. Absent until it is known.
                                  nullable: true
                                  type: string
                                type:
                                  description: The part of the card's firmware, such as `GFX`.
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
                      description: The name of the GPUFirmwareUpdate.
                      type: string
                    resolved:
                      description: >-
                        The digests and versions of the firmware files. Absent until the files are on
                        the node.
                      nullable: true
                      properties:
                        files:
                          description: Each firmware file's digest and version.
                          items:
                            properties:
                              checksum:
                                description: The file's SHA-256 digest.
                                maxLength: 71
                                pattern: ^sha256:[0-9a-fA-F]{64}$
                                type: string
                              filename:
                                description: The file's name in its source.
                                type: string
                              version:
                                description: |-
                                  The file's firmware version, as stated, or read from the file or from a card that runs it.
                                  Absent until it is known.
                                nullable: true
                                type: string
                            required:
                            - checksum
                            - filename
                            type: object
                          type: array
                        image:
                          description: The image that the files came from, as `NAME@DIGEST`. Absent for other sources.
                          nullable: true
                          type: string
                      required:
                      - files
                      type: object
                    retry:
                      description: The `retry` of the entry in `spec.updates` that this report answers.
                      format: uint32
                      maximum: 4294967295
                      minimum: 0.0
                      type: integer
                    run:
                      description: The `run` of the entry in `spec.updates` that this report answers.
                      type: string
                    unfetched:
                      description: >-
                        Why the firmware files are not on the node yet, or cannot be used. Absent if
                        they are usable or are not needed.
                      nullable: true
                      properties:
                        message:
                          description: The cause in a sentence, for people.
                          type: string
                        reason:
                          description: The cause as one PascalCase word, for programs.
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

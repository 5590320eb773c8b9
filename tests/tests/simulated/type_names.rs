//! The type names that version 0.1 has in `defib_common::resources`. This file stops compiling if one is gone.

#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::{
    Activation, ApprovalSelector, ApprovalSpec, ApprovalStatus, ApprovalTerms, ApprovalUse, Assignment,
    AssignmentReport, AssignmentStage, Attempt, AttemptResult, BFB, BadEventId, BaselineSource, BfbName, BfbSpec,
    BfbStatus, CardResult, CardState, Cause, ClusterChoice, Condition, Conditions, ConfigFile, ContainerSource,
    ContainerdConfig, DPU, DPUCluster, DPUFlavor, DPUSet, DaemonSetName, Decision, Detector, Device, DeviceIds,
    DpuClusterSpec, DpuClusterStatus, DpuHost, DpuPhase, DpuRecord, DpuReport, DpuSelector, DpuSetSpec, DpuSetStatus,
    DpuSpec, DpuStatus, DpuStrategy, DpuStrategyType, DpuTask, DpuTemplate, DpuTemplateSpec, Drain, DrainScope,
    DriverDrain, DriverPod, DriverPodState, DriverTask, DriverUpgrade, DriverUpgradeSpec, EventBrief, EventId,
    EventReason, EventState, Eviction, Evidence, FaultSignatures, FileOperation, Firmware, FirmwareSource,
    FirmwareType, FlavorSpec, FlavorStatus, GPUFirmwareUpdate, GPURecoveryPlan, Grub, Health, HealthChecks,
    HealthTaint, Holder, HolderPolicy, HostNetwork, Installed, Join, KernelModule, LabelExpression, LabelSelector,
    Labels, Link, NamedPolicy, NodeEffect, NodeRecovery, NodeSpec, NodeStatus, NodeTaint, NvConfig, Order, OrderResult,
    Override, Ovs, Pause, PlanApproval, PlanSpec, PlanStatus, PodDeletion, PodSet, Policy, RecoveryApproval,
    RecoveryEvent, RecoveryRequest, RecoveryType, RepairOption, RequestAction, RequestSpec, RequestStatus, Resolved,
    ResolvedFile, RollingUpdate, RolloutKind, RolloutStatus, RuleAction, SignatureRule, SignaturesSpec, Sriov,
    StateReason, Step, Summary, Sysctl, Timeouts, ToolImage, TypeChoice, UnknownMessage, UpdateContent, UpdateFile,
    UpdateMethod, UpdateOrder, UpdateReport, UpdateSpec, UpdateStage, UpdateState, UpdateStatus, UrlSource, Verdict,
    VersionChange, Versions, VolumeSource, WaitForCompletion, Window, Work,
};

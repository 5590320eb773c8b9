//! The type names that version 0.1 has in `defib_common::resources`. This file stops compiling if one is gone.

#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Activation;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::ApprovalSelector;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::ApprovalSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::ApprovalStatus;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::ApprovalTerms;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::ApprovalUse;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Assignment;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::AssignmentReport;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::AssignmentStage;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Attempt;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::AttemptResult;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::BFB;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::BadEventId;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::BaselineSource;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::BfbName;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::BfbSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::BfbStatus;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::CardResult;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::CardState;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Cause;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::ClusterChoice;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Condition;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Conditions;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::ConfigFile;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::ContainerSource;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::ContainerdConfig;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DPU;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DPUCluster;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DPUFlavor;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DPUSet;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DaemonSetName;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Decision;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Detector;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Device;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DeviceIds;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuClusterSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuClusterStatus;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuHost;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuPhase;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuRecord;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuReport;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuSelector;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuSetSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuSetStatus;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuStatus;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuStrategy;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuStrategyType;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuTask;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuTemplate;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DpuTemplateSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Drain;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DrainScope;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DriverDrain;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DriverPod;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DriverPodState;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DriverTask;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DriverUpgrade;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::DriverUpgradeSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::EventBrief;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::EventId;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::EventReason;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::EventState;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Eviction;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Evidence;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::FaultSignatures;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::FileOperation;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Firmware;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::FirmwareSource;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::FirmwareType;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::FlavorSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::FlavorStatus;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::GPUFirmwareUpdate;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::GPURecoveryPlan;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Grub;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Health;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::HealthChecks;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::HealthTaint;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Holder;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::HolderPolicy;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::HostNetwork;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Installed;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Join;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::KernelModule;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::LabelExpression;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::LabelSelector;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Labels;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Link;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::NamedPolicy;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::NodeEffect;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::NodeRecovery;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::NodeSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::NodeStatus;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::NodeTaint;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::NvConfig;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Order;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::OrderResult;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Override;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Ovs;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Pause;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::PlanApproval;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::PlanSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::PlanStatus;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::PodDeletion;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::PodSet;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Policy;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RecoveryApproval;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RecoveryEvent;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RecoveryRequest;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RecoveryType;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RepairOption;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RequestAction;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RequestSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RequestStatus;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Resolved;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::ResolvedFile;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RollingUpdate;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RolloutKind;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RolloutStatus;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::RuleAction;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::SignatureRule;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::SignaturesSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Sriov;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::StateReason;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Step;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Summary;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Sysctl;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Timeouts;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::ToolImage;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::TypeChoice;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::UnknownMessage;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::UpdateContent;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::UpdateFile;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::UpdateMethod;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::UpdateOrder;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::UpdateReport;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::UpdateSpec;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::UpdateStage;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::UpdateState;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::UpdateStatus;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::UrlSource;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Verdict;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::VersionChange;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Versions;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::VolumeSource;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::WaitForCompletion;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Window;
#[expect(unused_imports, reason = "importing a name is the whole check")]
use defib_common::resources::Work;

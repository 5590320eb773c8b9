//! How workloads are moved off a node, as a plan or a firmware update says it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{DrainScope, DrainWhen, NAME_PATTERN, RecoveryType};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.idleTimeoutSeconds) || self.when == 'idle'",
    "message": "idleTimeoutSeconds needs when: idle",
}]))]
pub struct Drain {
    /// Whether to evict pods before the work, or on a standalone host to run the `drain` hook. Defaults to true.
    /// A `reboot`, `powercycle` or `replace-node` drains the whole node whatever this says.
    pub enable: bool,
    /// `now`, the default, evicts as soon as the budget has room. `idle` first closes the node or card to new work, and
    /// waits for the pods in `scope` to end, with no place in the budget and nothing paused.
    #[schemars(extend("enum" = DrainWhen::KNOWN))]
    pub when: DrainWhen,
    /// Seconds after which `when: idle` stops waiting, and evicts. Unset, it waits for as long as the pods run.
    #[schemars(range(min = 1, max = 31_622_400))]
    pub idle_timeout_seconds: Option<u32>,
    /// Seconds that the drain may take before the attempt fails; defaults to 300.
    /// Processes that still hold the card are then waited for as long again.
    #[schemars(range(min = 1, max = 2_592_000))]
    pub timeout_seconds: u32,
    /// Namespaces whose pods the drain does not evict.
    #[schemars(length(max = 64), inner(length(max = 63), pattern(NAME_PATTERN)))]
    pub namespaces_to_skip: Vec<String>,
    /// Pods that may finish before the drain evicts anything. Unset, eviction starts at once.
    pub wait_for_completion: Option<WaitForCompletion>,
    /// Which pods to evict: all on the `node`, which is the default; those that use any `accelerators`; or those that
    /// may use an affected `device`.
    #[schemars(extend("enum" = DrainScope::KNOWN))]
    pub scope: DrainScope,
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            enable: true,
            when: DrainWhen::Now,
            idle_timeout_seconds: None,
            timeout_seconds: 300,
            namespaces_to_skip: Vec::new(),
            wait_for_completion: None,
            scope: DrainScope::Node,
        }
    }
}

impl Drain {
    /// The settings that a drain for this kind of work goes by. Work that takes the host down always drains the whole
    /// node. Under `when: idle`, the pods of `waitForCompletion` have had their time before the drain begins.
    pub fn for_work(mut self, kind: RecoveryType) -> Self {
        if kind.takes_host_down() {
            self.enable = true;
            self.scope = DrainScope::Node;
        }
        if self.enable && self.when == DrainWhen::Idle {
            self.wait_for_completion = None;
        }
        self
    }

    /// The longest that the drain may take, with its wait for pods to finish.
    pub fn total_seconds(&self) -> u32 {
        let completion = self.wait_for_completion.as_ref().and_then(|wait| wait.timeout_seconds);
        self.timeout_seconds.saturating_add(completion.unwrap_or(0))
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitForCompletion {
    /// A label selector for the pods that may finish before anything is evicted, such as `workload=training`.
    #[schemars(length(min = 1, max = 1024))]
    pub pod_selector: String,
    /// Seconds to wait for the pods to finish, on top of the drain's timeout.
    /// Unset, a DriverUpgrade waits 30 days, and other work fails if the pods outlast the drain's timeout.
    #[schemars(range(min = 1, max = 2_592_000))]
    pub timeout_seconds: Option<u32>,
}

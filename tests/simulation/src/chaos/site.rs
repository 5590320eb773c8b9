//! What a schedule begins with: the hosts, the plan, what else runs in the cluster, and the steps that may follow.

use std::{sync::Arc, time::Duration};

use defib_agent::simulator::{Platform, Simulator};
use serde_json::{Value, json};

use super::{Step, job_length};
use crate::{
    Fleet, Successor, ZONE,
    world::{World, one_in, pick},
};

#[rustfmt::skip]
const OPTIONAL: &[Step] = {
    use Step::*;
    &[
        Revoke, Hold, Request, Dismiss, Update, Pod, Holder, Cordon, Crash, Fuse, Fuse, Stop, PowerCut, FailingHardware,
        FlashHangs, FullDisk, TruncateJournal, LoseState, SecondLeader, SecondLeader, LeaderCrash, Weather, Weather,
        Weather, Outage, SilentWatch, Delete, DeletePlan, DeleteLedger, RestoreObject, RollBack, Driver, Dpus,
        DeleteJournal, ForgeStatus, Finding, Finding, ClockJumps, LoseState,
    ]
};

pub struct Site {
    pub fleet: Fleet,
    pub platform: Platform,
    pub plan: Value,
    pub steps: Vec<Step>,
}

/// What a site has, besides what all have.
struct Features {
    is_unattended: bool,
    has_dra: bool,
    has_load_tests: bool,
}

impl Site {
    pub fn start(world: &Arc<World>) -> Self {
        use Platform::{Amd, Intel, Nvidia};
        let platform = pick(&[Intel, Intel, Intel, Intel, Intel, Intel, Nvidia, Amd]);
        let features = Features { is_unattended: one_in(3), has_dra: one_in(4), has_load_tests: one_in(4) };
        let (size, budget) = if features.is_unattended {
            (pick(&[2, 3, 4]), pick(&[1, 2, 4]))
        } else {
            (pick(&[2, 2, 2, 2, 3, 3, 3, 8]), pick(&[1, 1, 1, 2]))
        };
        // More nodes add more to a schedule's cost than to the trouble that one repair meets.
        let size = if world.settings.is_dense { size.min(3) } else { size };
        let plan = features.plan();
        let hosts = (0..size).map(|_| Simulator::small(platform)).collect();
        let fleet = Fleet::of_hosts(world, hosts, budget, plan.clone());
        let steps = features.steps(platform);
        features.set_up(&fleet, &steps);
        Self { fleet, platform, plan, steps }
    }
}

impl Features {
    fn plan(&self) -> Value {
        let actions = json!({
            "core-temperature": "repair", "pcie-errors": "quarantine", "link-width": "repair", "host-memory": "repair",
            "disk": "quarantine", "port-down": "quarantine", "fan": "quarantine",
        });
        let services = ["xpumd", "nvidia-dcgm", "nvidia-persistenced", "amd-metrics-exporter"];
        let mut plan = json!({
            "maxUnavailable": "100%", "maxFaulty": "100%",
            "escalation": pick(&[json!([]), json!(["slot"]), json!(["slot", "reboot"])]),
            "drain": { "timeoutSeconds": 20 },
            "firmware": { "file": "gfx.bin", "source": { "volumeSource": { "name": "new" } } },
            "pause": pick(&[json!({}), json!({ "services": services, "nodeLabels": { "monitor": "off" } })]),
            "timeouts": { "settleSeconds": 1, "resetSeconds": 10, "reflashSeconds": 20, "rebootSeconds": 20 },
            "health": { "checkIntervalSeconds": 10, "actions": actions },
        });
        if self.is_unattended {
            let unattended = json!({
                "escalation": pick(&[json!(["replace-node"]), json!(["slot", "replace-node"])]),
                "replaceCondition": { "type": "NeedsReplacement", "status": "True" },
                "topologyBudgets": [{ "label": ZONE, "maxUnavailable": 1 }],
                "drain": { "when": "idle", "idleTimeoutSeconds": pick(&[None, Some(30)]) },
                "timeouts": { "replaceSeconds": 60 },
            });
            json_patch::merge(&mut plan, &unattended);
        }
        if self.has_dra {
            plan["drain"]["scope"] = "device".into();
        }
        if self.has_load_tests {
            let [first_start, periodic] = [(); 2].map(|()| pick(&[json!([]), json!(["quick"])]));
            plan["tests"] = json!({
                "afterRepair": ["quick"], "afterUpdate": ["quick"], "required": true, "firstStart": first_start,
                "periodic": periodic, "periodSeconds": 120,
            });
        }
        plan
    }

    fn steps(&self, platform: Platform) -> Vec<Step> {
        // A few kinds of trouble at a time meet each other far more often than all kinds at once would.
        let mut steps = vec![Step::Fault, Step::Approve];
        steps.extend((0..fastrand::usize(2..8)).map(|_| pick(OPTIONAL)));
        if platform != Platform::Intel {
            // The rollouts here are for Intel's firmware and driver.
            steps.retain(|step| !matches!(step, Step::Update | Step::Driver | Step::Dpus));
            steps.push(Step::Finding);
        }
        if self.is_unattended {
            // A new machine would need the driver's pod and the DPUs of the old.
            steps.retain(|step| !matches!(step, Step::Driver | Step::Dpus));
            steps.extend([Step::Job, Step::Fault]);
        }
        if self.has_dra {
            steps.extend([Step::JobWithClaim, pick(&[Step::HealthTaint, Step::DeleteTaintRules])]);
        }
        if self.has_load_tests {
            steps.extend([Step::LoadFault, pick(&[Step::Test, Step::Return])]);
        }
        steps
    }

    fn set_up(&self, fleet: &Fleet, steps: &[Step]) {
        if fastrand::bool() {
            let heaviest = if self.is_unattended { "replace-node" } else { "slot" };
            fleet.apply(
                "RecoveryApproval",
                "always",
                json!({ "selector": {}, "persistent": true, "escalateTo": heaviest }),
            );
        }
        if self.is_unattended && !one_in(4) {
            fleet.replace_nodes(Duration::from_secs(40), Successor::SameName);
        }
        if self.has_dra {
            fleet.run_dra_driver(pick(&["v1", "v1", "v1alpha3"]));
        }
        for node in &fleet.nodes {
            if self.is_unattended && fastrand::bool() {
                fleet.start_job(node, &format!("job-{node}"), job_length());
            }
            if self.has_dra {
                fleet.start_job_with_claim(node, pick(&fleet.cards(node)), &format!("claim-{node}"), job_length());
            }
            if steps.contains(&Step::Finding) {
                fleet.simulator(node).change(|machine| machine.parts.are_visible = true);
            }
        }
        if steps.contains(&Step::Driver) {
            fleet.run_driver();
        }
        if steps.contains(&Step::Dpus) {
            fleet.plug_dpus();
            if fastrand::bool() {
                fleet.run_dpu_cluster();
            }
        }
    }
}

//! The steps that people take on purpose.

use defib_agent::simulator::Injection;
use defib_common::resources::EventState;
use defib_tests::dpus::DPUS;
use serde_json::json;

use super::{Chaos, Step, job_length};
use crate::{
    rules::text,
    world::{one_in, pick},
};

impl Chaos {
    pub(super) fn give_order(&self, step: Step, node: &str) {
        let (fleet, world, serial) = (&self.fleet, &*self.world, self.serial);
        let open =
            |node: &str| fleet.events(node).into_iter().filter(|event| event.state.is_open()).collect::<Vec<_>>();
        let request = |spec| fleet.apply("RecoveryRequest", &format!("request{serial}"), spec);
        match step {
            Step::Approve => {
                for event in fleet.nodes.iter().flat_map(|node| open(node)) {
                    if one_in(4) {
                        continue;
                    }
                    let kinds = ["rebind", "flr", "slot", "amc", "reflash", "reboot", "replace-node"];
                    let kind = one_in(3).then(|| json!({ "recoveryType": pick(&kinds) }));
                    fleet.apply(
                        "RecoveryApproval",
                        &format!("once{serial}-{}", event.id),
                        json!({ "eventId": event.id, "override": kind }),
                    );
                }
            }
            Step::Revoke => {
                let mut state = world.state();
                for approval in state.store.list("recoveryapprovals") {
                    let name = text(&approval.value["metadata"]["name"]);
                    state
                        .store
                        .edit(world, "recoveryapprovals", &name, |approval| approval["spec"]["revoked"] = true.into());
                    state.record.revoked.entry(name).or_insert(world.elapsed());
                }
            }
            Step::Job => _ = fleet.start_job(node, &format!("job{serial}"), job_length()),
            Step::JobWithClaim => {
                fleet.start_job_with_claim(node, pick(&fleet.cards(node)), &format!("job{serial}"), job_length());
            }
            Step::Test => request(json!({ "action": "test", "nodeName": node, "device": pick(&fleet.cards(node)) })),
            Step::Return => {
                let Some(event) = fastrand::choice(open(node)) else { return };
                let Some(card) = event.device else { return };
                if event.state == EventState::AwaitingPart {
                    fleet.inject(node, card, Injection::Swapped);
                    world.state().count("cards returned");
                } else {
                    request(json!({ "action": "rma", "nodeName": node, "device": card, "ticket": "1" }));
                }
            }
            Step::Hold if world.state().store.get("recoveryrequests", "hold").is_ok() => self.lift_hold(),
            Step::Hold => {
                fleet.apply("RecoveryRequest", "hold", json!({ "action": "hold" }));
                world.state().record.held_since = Some(world.elapsed());
            }
            Step::Request if one_in(3) => request(
                json!({ "action": "fault", "nodeName": node, "device": pick(&fleet.cards(node)), "reason": "wrong sums" }),
            ),
            Step::Request => {
                request(json!({ "action": "repair", "nodeName": node, "device": pick(&fleet.cards(node)) }))
            }
            Step::Dismiss => {
                if let Some(event) = fastrand::choice(open(node)) {
                    fleet.with_host(node, |host| {
                        if event.part.is_some() {
                            host.has_dismissed_part = true;
                        } else {
                            host.dismissed.extend(event.device.map_or(host.cards.clone(), |card| vec![card]));
                        }
                    });
                    request(json!({ "action": "dismiss", "eventId": event.id }));
                }
            }
            Step::Update => {
                let content = json!({ "source": self.plan["firmware"]["source"], "files": [{ "type": "GFX", "filename": "gfx.bin" }] });
                let spec = json!({
                    "pciDeviceID": "0xe20b", "content": content, "updateMethod": pick(&["canary", "direct"]), "soakSeconds": 5,
                    "activation": pick(&["reset", "reboot"]), "maxUnavailable": 2, "maxFailures": 1, "nodeTimeoutSeconds": 200,
                    "drain": self.plan["drain"],
                });
                fleet.apply("GPUFirmwareUpdate", "update", spec);
            }
            Step::Driver => {
                fleet.release_driver(&format!("{}{serial}", pick(&["good", "good", "good", "bad"])));
                fleet.order_upgrade();
            }
            Step::Dpus => {
                let injected_failure =
                    pick(&[Injection::InstallWorks, Injection::InstallWorks, Injection::InstallFails]);
                fleet.simulator(node).inject(DPUS[1].parse().unwrap(), injected_failure).unwrap();
                fleet.order_dpus(pick(&["first", "first", "second"]));
            }
            _ => {}
        }
    }

    pub(super) fn lift_hold(&self) {
        let mut state = self.world.state();
        state.store.delete(&self.world, "recoveryrequests", "hold", true);
        state.record.held_since = None;
    }
}

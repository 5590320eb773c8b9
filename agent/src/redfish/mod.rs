//! Talks to this host's BMC over Redfish, to read its sensors, cycle the host's power and flash the GPUs' AMCs.
//!
//! `address` says where the BMC is, `service` makes every request, and `answer` reads what comes back. `identity`
//! proves which system is this host. `sensors`, `reset`, `update` and `task` are the operations. Every call blocks, and
//! so belongs on a plain thread. An error is one printable line.

mod address;
mod answer;
mod identity;
mod reset;
mod sensors;
mod service;
mod task;
mod update;

use defib_common::text::listed;
use reqwest::Url;
use serde_json::Value;

use self::{address::Address, identity::SystemIds, service::Service};
pub use self::{identity::Identity, reset::restart_note, sensors::SensorState, task::Task, update::Component};
use crate::secrets::{Secret, Secrets};

/// Why a request that changes something has not succeeded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PostError {
    /// The operation certainly did not happen: the request was never sent, or was clearly refused.
    #[error("{0}")]
    Refused(String),
    /// The request was sent, and the answer was lost or ambiguous, so the operation may have happened.
    #[error("{0}")]
    Unknown(String),
}

/// A BMC that has been proven to manage this host.
pub struct Bmc {
    service: Service,
    /// The service root, as it was read by `connect`.
    root: Value,
    host: SystemIds,
    /// The ComputerSystem that is this host.
    system: Url,
    /// The other hosts of a chassis that shares this BMC.
    neighbours: Vec<Url>,
}

impl Bmc {
    /// Whether the secret names a BMC at all.
    pub fn has_address_in(secret: &Secret, node_name: &str) -> Result<bool, String> {
        Ok(address::find_in_secret(secret, node_name)?.is_some())
    }

    /// Reads the BMC's service root, logs in, and finds the ComputerSystem that is this host. Changes nothing.
    pub fn connect(secrets: &Secrets, secret_name: &str, host: &Identity) -> Result<Self, String> {
        let secret = secrets.open(secret_name)?;
        let address = Address::of(&secret, host)?;
        let host = SystemIds::of_host(host);
        if !host.can_prove() {
            return Err(format!(
                "this host has {host}, so no BMC can be proven to be its own; set a UUID with its maker's DMI tool"
            ));
        }
        let service = Service::new(address, secrets, &secret)?;
        let root = service.root()?;
        let systems = service.members(&service.link(&root, "Systems")?)?;
        let (matching, others): (Vec<_>, Vec<_>) =
            systems.iter().partition(|(_, system)| host.matches(&SystemIds::of_system(system)));
        let describe = |systems: &[&(Url, Value)]| {
            let descriptions =
                systems.iter().map(|(url, system)| format!("{} with {}", url.path(), SystemIds::of_system(system)));
            if systems.is_empty() { "no system".into() } else { service.quote(&listed(descriptions)) }
        };
        match matching.as_slice() {
            [(system, _)] => {
                let neighbours = others.iter().map(|(url, _)| url.clone()).collect();
                Ok(Self { system: system.clone(), neighbours, service, root, host })
            }
            [] => Err(format!(
                "{service} is not proven to be this host's: this host has {host}, and the BMC has {}; correct the \
                 address in secret {secret_name}",
                describe(&others)
            )),
            _ => Err(format!(
                "{service} has several systems that could be this host: this host has {host}, and the BMC has {}; \
                 give each a UUID of its own",
                describe(&matching)
            )),
        }
    }

    /// Reads the ComputerSystem, and proves again that it is this host, since the address may have passed to another
    /// BMC during a drain.
    fn proven_system(&self) -> Result<Value, String> {
        let system = self.service.read(&self.system)?;
        let ids = SystemIds::of_system(&system);
        if !self.host.matches(&ids) {
            return Err(format!(
                "{} is no longer this host's: this host has {}, and the BMC has {}; give the BMC a fixed address",
                self.service,
                self.host,
                self.service.quote(&ids.to_string())
            ));
        }
        Ok(system)
    }
}

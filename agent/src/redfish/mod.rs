//! Talks to this host's BMC over Redfish, to cycle the host's power and to flash the GPUs' AMCs.
//!
//! `address` says where the BMC is, `service` makes every request, and `answer` reads what comes back. `identity`
//! proves which system is this host. `reset`, `update` and `task` are the operations. All of it blocks, so it belongs
//! on a plain thread. An error is one printable line.

mod address;
mod answer;
mod identity;
mod reset;
mod service;
mod task;
mod update;

use defib_common::text::listed;
use reqwest::Url;
use serde_json::Value;

use self::{address::Address, identity::Marks, service::Service};
pub use self::{identity::Identity, reset::restart_note, task::Task, update::Component};
use crate::secrets::{Secret, Secrets};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PostError {
    /// It certainly did not happen: it was never sent, or was clearly refused.
    #[error("{0}")]
    Refused(String),
    /// It was sent, and the answer was lost or ambiguous, so it may have happened.
    #[error("{0}")]
    Unknown(String),
}

pub struct Bmc {
    service: Service,
    root: Value,
    host: Marks,
    system: Url,
    /// The other hosts of a chassis that shares this BMC.
    neighbours: Vec<Url>,
}

impl Bmc {
    /// Whether the secret names a BMC at all.
    pub fn is_named_in(secret: &Secret, node_name: &str) -> Result<bool, String> {
        Ok(address::written_in(secret, node_name)?.is_some())
    }

    /// Discovers, logs in, and finds the ComputerSystem that is this very host. Changes nothing.
    pub fn connect(secrets: &Secrets, secret_name: &str, host: &Identity) -> Result<Self, String> {
        let secret = secrets.open(secret_name)?;
        let address = Address::of(&secret, host)?;
        let host = Marks::of_host(host);
        if !host.can_prove() {
            return Err(format!(
                "this host has {host}, so no BMC can be proven to be its own; set a UUID with its maker's DMI tool"
            ));
        }
        let service = Service::new(address, secrets, &secret)?;
        let root = service.root()?;
        let systems = service.members(&service.link(&root, "Systems")?)?;
        let (own, others): (Vec<_>, Vec<_>) =
            systems.iter().partition(|(_, system)| host.matches(&Marks::of_system(system)));
        let describe = |systems: &[&(Url, Value)]| {
            let each = systems.iter().map(|(url, system)| format!("{} with {}", url.path(), Marks::of_system(system)));
            if systems.is_empty() { "no system".into() } else { service.quote(&listed(each)) }
        };
        match own.as_slice() {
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
                describe(&own)
            )),
        }
    }

    /// The system as it is now. It is proven again, since the address may have passed to another BMC during a drain.
    fn proven_system(&self) -> Result<Value, String> {
        let system = self.service.read(&self.system)?;
        let marks = Marks::of_system(&system);
        if !self.host.matches(&marks) {
            return Err(format!(
                "{} is no longer this host's: this host has {}, and the BMC has {}; give the BMC a fixed address",
                self.service,
                self.host,
                self.service.quote(&marks.to_string())
            ));
        }
        Ok(system)
    }
}

//! `defib scan`: shows this host's devices and their resets, with no agent running.

use std::sync::Arc;

use defib_agent::{
    host::{Host, Linux},
    simulator::{Platform, Simulator},
};
use defib_common::{document::Documents, resources::Health};

use super::Context;
use crate::{
    failure::{Failure, Result, warn},
    site, view,
};

pub fn run(context: &Context, simulate: Option<Platform>) -> Result {
    // Plans can name devices that are not accelerators.
    let documents = if simulate.is_some() { Documents::default() } else { site::documents() };
    let host: Arc<dyn Host> = match simulate {
        Some(platform) => Arc::new(Simulator::new(platform)),
        None => Arc::new(Linux::new(Vec::new())),
    };
    let scan = defib_agent::scan::scan(host, &documents.plans, site::signatures_in(&documents)?)
        .map_err(|error| Failure::Failed(format!("{error:#}")))?;
    context.print(&scan.devices, || view::scan(&scan))?;
    if !scan.devices.is_empty() {
        for note in &scan.notes {
            warn(note);
        }
    }
    if scan.devices.iter().any(|scanned| scanned.device.health == Health::Faulty) {
        Err(Failure::NeedsAction)
    } else {
        Ok(())
    }
}

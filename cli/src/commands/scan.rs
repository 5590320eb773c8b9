//! `defib scan`: checks this host's devices and other parts, and shows the devices' resets, with no agent running.

use std::{path::Path, sync::Arc};

use defib_agent::{
    host::{Host, Linux},
    secrets::Secrets,
    simulator::{Platform, Simulator},
};
use defib_common::{DEFAULT_CONFIG_DIR, document::Documents};

use super::Context;
use crate::{
    failure::{Failure, Result, warn},
    site, view,
};

/// This host with its config folder, whose plans can name devices that are not accelerators; or else a simulated host.
pub fn host_and_documents(simulate: Option<Platform>) -> (Arc<dyn Host>, Documents) {
    match simulate {
        Some(platform) => (Arc::new(Simulator::new(platform)), Documents::default()),
        None => (Arc::new(Linux::new(Vec::new())), site::documents()),
    }
}

pub fn run(context: &Context, simulate: Option<Platform>, only_findings: bool) -> Result {
    let (host, documents) = host_and_documents(simulate);
    let secrets = simulate.is_none().then(|| Secrets::new(Path::new(DEFAULT_CONFIG_DIR)));
    let scan = defib_agent::scan::scan(host, &documents.plans, site::signatures_in(&documents)?, secrets)
        .map_err(|error| Failure::Failed(format!("{error:#}")))?;
    if only_findings {
        context.print(&scan.findings, || view::scan_findings(&scan))?;
    } else {
        context.print(&scan.devices, || view::scan(&scan))?;
    }
    if !scan.devices.is_empty() {
        for note in &scan.notes {
            warn(note);
        }
    }
    if scan.needs_action { Err(Failure::NeedsAction) } else { Ok(()) }
}

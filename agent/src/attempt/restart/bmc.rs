//! A power cycle by the host's BMC, over Redfish.

use std::time::Duration;

use super::{HostRestart, RestartContext};
use crate::{
    firmware::Access,
    host::Host,
    pci::Method,
    redfish::{Bmc, PostError, restart_note},
};

/// How long `sync` may take. A file system on a dead server must not put off the power cycle.
const SYNC_LIMIT: Duration = Duration::from_secs(30);

pub struct BmcPowerCycle {
    /// The name of the secret with the BMC's address and login.
    secret: Option<String>,
    /// The connection that `check` has made.
    bmc: Option<Bmc>,
}

impl BmcPowerCycle {
    pub fn new(secret: Option<String>) -> Self {
        Self { secret, bmc: None }
    }
}

impl HostRestart for BmcPowerCycle {
    fn check(&mut self, host: &dyn Host, access: &Access) -> Result<Option<&'static str>, String> {
        let secret = self.secret.as_ref().ok_or("there is no bmcCredentialsSecret")?;
        let bmc = self.bmc.insert(access.bmc(host, secret)?);
        Ok(restart_note(&bmc.reset_type()?))
    }

    fn request(&self, context: &RestartContext<'_>) -> Result<(), String> {
        let bmc = self.bmc.as_ref().ok_or("the BMC has not been reached")?;
        drop(context.host.run_tool(context.grant, "sync", &[], SYNC_LIMIT));
        match bmc.power_cycle(context.grant) {
            Err(PostError::Refused(why)) => Err(why),
            // An answer may be lost because the power has gone.
            Ok(()) | Err(PostError::Unknown(_)) => Ok(()),
        }
    }

    fn method(&self) -> Method {
        Method::Restart { by_bmc: true }
    }
}

//! Reads a card's firmware versions through its vendor's tool. If the host's BMC manages the cards' management
//! controllers (AMCs), their version comes from the BMC.

use std::cmp::Ordering;

use defib_common::{PciAddress, resources::FirmwareType};

use super::version;
use crate::{
    host::{Host, PRODUCT_SERIAL, PRODUCT_UUID},
    redfish::{Bmc, Identity},
    secrets::Secrets,
    vendor::tool::{Readout, Release, Tool},
};

/// What the agent needs to log in to this node's BMC.
#[derive(Clone)]
pub struct Access {
    pub secrets: Secrets,
    pub node_name: String,
    pub is_simulated: bool,
}

/// All that could be read of one card's firmware.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reading {
    pub release: Option<Release>,
    #[serde(flatten)]
    pub readout: Readout,
    /// Why the tool or the BMC could not be read.
    #[serde(rename = "complaint")]
    pub error: Option<String>,
}

impl Reading {
    /// The running version that a flash of `part` changes.
    pub fn version(&self, part: FirmwareType) -> Option<&String> {
        self.readout.running.get(<&str>::from(part.version_source()?))
    }

    pub fn staged(&self, part: FirmwareType) -> Option<&String> {
        self.readout.staged.get(<&str>::from(part.version_source()?))
    }
}

impl Access {
    pub fn bmc(&self, host: &dyn Host, secret: &str) -> Result<Bmc, String> {
        let (uuid, serial) = (host.read(PRODUCT_UUID).ok(), host.read(PRODUCT_SERIAL).ok());
        let identity = Identity { node_name: self.node_name.clone(), uuid, serial, is_simulated: self.is_simulated };
        Bmc::connect(&self.secrets, secret, &identity)
    }

    /// Whether AMC firmware goes by Redfish under this secret, and not through the vendor's tool.
    pub fn names_bmc(&self, secret: &str) -> Result<bool, String> {
        let secret = self.secrets.open(secret)?;
        secret.login().and_then(|_| Bmc::has_address_in(&secret, &self.node_name))
    }

    /// The AMC version that the BMC reports. A BMC does not say which AMC is on which card, so the oldest version
    /// stands for every card.
    fn amc_version(&self, host: &dyn Host, secret: &str) -> Result<Option<String>, String> {
        if !self.names_bmc(secret)? {
            return Ok(None);
        }
        let versions = self.bmc(host, secret)?.amc_inventory()?.into_iter().map(|amc| amc.version);
        Ok(versions.min_by(|a, b| version::compare(a, b).unwrap_or(Ordering::Equal)))
    }

    /// Reads cards of one vendor. Each card is read only when the iterator reaches it.
    pub fn read<'a>(
        &self,
        host: &'a dyn Host,
        tool: &'static dyn Tool,
        cards: &'a [PciAddress],
        amc_secret: Option<&str>,
    ) -> impl Iterator<Item = Reading> + use<'a> {
        let release = tool.identify(host);
        let amc = amc_secret.map_or(Ok(None), |secret| self.amc_version(host, secret));
        cards.iter().map(move |&address| {
            let readout = release.clone().and_then(|_| tool.read(host, address));
            let error = amc.clone().err().or(readout.clone().err());
            let mut readout = readout.unwrap_or_default();
            match &amc {
                Ok(Some(version)) => {
                    readout.running.insert(FirmwareType::Amc.to_string(), version.clone());
                }
                Ok(None) => {}
                Err(_) => {
                    readout.running.remove(<&str>::from(FirmwareType::Amc));
                }
            }
            Reading { release: release.clone().ok(), readout, error }
        })
    }
}

//! Cycles this host's power.

use std::time::Duration;

use defib_common::text::listed;
use reqwest::{Url, header::CONTENT_TYPE};
use serde_json::json;

use super::{Bmc, PostError, answer::items, task::has_failed};
use crate::grant::Grant;

/// The usable ResetTypes, best first. Each ends with the host on, since no agent would be left to follow a ForceOff
/// with an On.
const RESET_TYPES: [&str; 3] = ["PowerCycle", "FullPowerCycle", "ForceRestart"];
/// Some BMCs answer only once the power has been off for some seconds and is back.
const RESET_LIMIT: Duration = Duration::from_secs(60);
const OPERATION: &str = "the power cycle";

/// The note for the event, if the ResetType is less than a power cycle.
pub fn restart_note(reset_type: &str) -> Option<&'static str> {
    match reset_type {
        "ForceRestart" => Some("the BMC offers only ForceRestart, a warm reset that leaves the cards powered"),
        _ => None,
    }
}

impl Bmc {
    /// The ResetType that `power_cycle` would send, or why there is none. Changes nothing.
    pub fn reset_type(&self) -> Result<String, String> {
        self.reset_action().map(|(_, reset_type)| reset_type.into())
    }

    /// Asks for a power cycle. Success means that the BMC has accepted the request. The power may go before this method
    /// returns, or some time after.
    pub fn power_cycle(&self, _: &Grant) -> Result<(), PostError> {
        let (target, reset_type) = self.reset_action().map_err(PostError::Refused)?;
        let body = json!({"ResetType": reset_type}).to_string();
        let service = &self.service;
        let answer = service
            .post(OPERATION, &target, RESET_LIMIT, |post| post.header(CONTENT_TYPE, "application/json").body(body))?;
        if answer.problem.is_some() || has_failed(&answer) {
            return Err(service.unknown(OPERATION, &format!("it answered {}", service.describe(&answer))));
        }
        Ok(())
    }

    /// The URL of the system's Reset action, and the best ResetType that the BMC allows.
    fn reset_action(&self) -> Result<(Url, &'static str), String> {
        let service = &self.service;
        let system = self.proven_system()?;
        let action = &system["Actions"]["#ComputerSystem.Reset"];
        let target = action["target"].as_str();
        let target =
            target.ok_or_else(|| format!("{service} offers no reset of this host; cycle its power by hand"))?;
        let target = service.resolve(target)?;
        let mut allowed = items(&action["ResetType@Redfish.AllowableValues"]).to_vec();
        if allowed.is_empty()
            && let Some(link) = action["@Redfish.ActionInfo"].as_str()
        {
            let info = service.read(&service.resolve(link)?)?;
            let parameters = items(&info["Parameters"]).iter().filter(|parameter| parameter["Name"] == "ResetType");
            allowed.extend(parameters.flat_map(|parameter| items(&parameter["AllowableValues"])).cloned());
        }
        // A BMC that lists no allowable values is taken to allow them all.
        let chosen =
            RESET_TYPES.into_iter().find(|name| allowed.is_empty() || allowed.iter().any(|value| value == name));
        chosen.map(|reset_type| (target, reset_type)).ok_or_else(|| {
            format!(
                "{service} allows {}, and none of {}; cycle the host's power by hand",
                service.quote(&listed(allowed.iter().filter_map(|value| value.as_str()))),
                listed(RESET_TYPES)
            )
        })
    }
}

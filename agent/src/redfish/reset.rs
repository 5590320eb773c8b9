//! Cycles this host's power.

use std::time::Duration;

use defib_common::text::listed;
use reqwest::{Url, header::CONTENT_TYPE};
use serde_json::json;

use super::{Bmc, PostError, answer::items, task::has_failed};
use crate::grant::Grant;

/// Best first. Each ends with the host on, since nobody would be left to follow a ForceOff with an On.
const RESET_TYPES: [&str; 3] = ["PowerCycle", "FullPowerCycle", "ForceRestart"];
/// Some BMCs answer only once the power has been off for some seconds and is back.
const RESET_LIMIT: Duration = Duration::from_secs(60);
const DEED: &str = "the power cycle";

/// What to tell of a ResetType that is less than a power cycle.
pub fn restart_note(reset_type: &str) -> Option<&'static str> {
    (reset_type == "ForceRestart")
        .then_some("the BMC offers only ForceRestart, a warm reset that leaves the cards powered")
}

impl Bmc {
    /// The ResetType that `power_cycle` would send, or why there is none. Changes nothing.
    pub fn reset_type(&self) -> Result<String, String> {
        self.reset_action().map(|(_, reset_type)| reset_type.into())
    }

    /// Success means that the BMC has accepted it. The power may go before this returns, or some time after.
    pub fn power_cycle(&self, _: &Grant) -> Result<(), PostError> {
        let (target, reset_type) = self.reset_action().map_err(PostError::Refused)?;
        let body = json!({"ResetType": reset_type}).to_string();
        let service = &self.service;
        let answer = service
            .post(DEED, &target, RESET_LIMIT, |post| post.header(CONTENT_TYPE, "application/json").body(body))?;
        if answer.problem.is_some() || has_failed(&answer) {
            return Err(service.unknown(DEED, &format!("it answered {}", service.describe(&answer))));
        }
        Ok(())
    }

    fn reset_action(&self) -> Result<(Url, &'static str), String> {
        let (service, system) = (&self.service, self.proven_system()?);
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

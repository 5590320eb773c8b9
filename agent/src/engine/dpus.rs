//! The engine's side of a DPU set: which cards are due, all that an install needs before the drain, and their upkeep.

use std::collections::BTreeMap;

use defib_common::{
    PciAddress,
    bootstrap::{KeyShare, Token},
    resources::*,
    text::printable,
};

use super::{Engine, attempt_plans::refused, preflights::Preflight, state::DeviceRecord};
use crate::{
    attempt::{DpuCard, DpuWork, Record, Target},
    dpu::{
        config, network, {self},
    },
    events::TrackedEvent,
    firmware::source::FetchRequest,
    hooks::Hook,
    host::rshim::Findings,
    pci::{DeviceInfo, Function},
    vendor::tool::tool_for,
};

pub enum Handshake {
    Offered(KeyShare),
    Agreed { agent_key: String, gate_key: String, token: Token },
}

impl Handshake {
    fn agent_key(&self) -> &String {
        match self {
            Self::Offered(share) => &share.public,
            Self::Agreed { agent_key, .. } => agent_key,
        }
    }

    /// A key is used once, so a second answer to it calls for a new one.
    fn advance(earlier: Option<Self>, join: Option<&Join>) -> Option<Self> {
        let answer = join.filter(|join| Some(&join.agent_key) == earlier.as_ref().map(Self::agent_key)).cloned();
        let next = match (earlier, answer) {
            (Some(Self::Offered(share)), Some(Join { agent_key, gate_key, .. })) => {
                share.agree(&gate_key).map(|token| Self::Agreed { agent_key, gate_key, token })
            }
            (Some(Self::Agreed { gate_key, .. }), Some(join)) if join.gate_key != gate_key => None,
            (earlier, _) => earlier,
        };
        next.or_else(|| KeyShare::generate().map(Self::Offered))
    }
}

fn bfb_preflight(task: &DpuTask) -> Option<Preflight> {
    let wanted = task.wanted.as_ref()?;
    let source = FirmwareSource {
        container_source: None,
        volume_source: None,
        url_source: Some(UrlSource { url: wanted.url.clone() }),
    };
    Some(Preflight::Bfb(FetchRequest { source, files: vec![(task.file_name.clone(), wanted.checksum.clone())] }))
}

impl Engine {
    /// Of several sets that select a card, the first by name has it.
    pub(super) fn set_of(&self, function: &Function) -> Option<&Assignment> {
        let selects = |assignment: &&Assignment| {
            assignment.dpus.as_ref().is_some_and(|task| task.selector.matches(function.address, &function.ids))
        };
        self.assignments().find(selects).filter(|_| dpu::is_card(function.address, &function.ids))
    }

    fn cards_in(&self, assignment: &Assignment) -> impl Iterator<Item = &DeviceRecord> {
        self.state
            .devices
            .values()
            .filter(|device| self.set_of(&device.info.function).is_some_and(|set| set.id == assignment.id))
    }

    /// It follows a card's serial number to another address.
    fn record_index(&self, card: &DeviceInfo) -> Option<usize> {
        let is_taken = |record: &DpuRecord| {
            self.state.devices.get(&record.address).is_some_and(|there| there.info.serial == record.serial)
        };
        self.state.dpus.iter().position(|record| match record.serial.as_ref().zip(card.serial.as_ref()) {
            Some((kept, found)) => kept == found && (record.address == card.address() || !is_taken(record)),
            None => record.address == card.address(),
        })
    }

    fn installed_on(&self, card: &DeviceInfo) -> Option<&Installed> {
        self.state.dpus.get(self.record_index(card)?)?.installed.as_ref()
    }

    pub(super) fn due_cards(&self, assignment: &Assignment) -> impl Iterator<Item = &DeviceRecord> {
        let wanted = assignment.dpus.as_ref().and_then(|task| task.wanted.as_ref());
        let is_due = move |card: &&DeviceRecord| {
            wanted.is_some_and(|wanted| self.installed_on(&card.info).is_none_or(|had| !had.serves(wanted)))
        };
        self.cards_in(assignment).filter(is_due)
    }

    /// A lost state folder must not cost a card its system.
    pub(super) fn adopt_dpu_records(&mut self) {
        let offered =
            self.assignments().filter_map(|assignment| assignment.dpus.as_ref()).flat_map(|task| &task.records);
        let is_unknown = |record: &&DpuRecord| {
            let card = self.state.devices.get(&record.address).map(|device| &device.info);
            card.is_some_and(|card| card.serial == record.serial && self.record_index(card).is_none())
        };
        let adopted: Vec<_> = offered.filter(is_unknown).cloned().collect();
        self.state.dpus.extend(adopted);
    }

    pub(super) fn record_installs(&mut self, work: &DpuWork, record: &Record, result: AttemptResult) {
        let is_done = |card: &&DpuCard| record.progress.installed.contains_key(&card.device.address());
        let (done, rest): (Vec<_>, Vec<_>) = work.cards.iter().partition(is_done);
        for card in done.into_iter().chain(rest.into_iter().take(record.progress.pending.is_some().into())) {
            let node_work = self.state.event_mut(&record.event_id).and_then(|tracked| tracked.node_work.as_mut());
            node_work.into_iter().for_each(|node_work| _ = node_work.erased.insert(card.device.address()));
            self.record_index(&card.device).into_iter().for_each(|index| _ = self.state.dpus.remove(index));
            let installed = (result == AttemptResult::Succeeded).then(|| work.wanted.clone());
            self.state.dpus.push(DpuRecord {
                address: card.device.address(),
                serial: card.device.serial.clone(),
                installed,
            });
        }
    }

    /// The cards that its earlier attempts have installed, less any that has been swapped since.
    pub(super) fn pushed(&self, tracked: &TrackedEvent) -> BTreeMap<PciAddress, Findings> {
        let is_same = |address: &PciAddress| {
            let record =
                self.state.devices.get(address).and_then(|card| self.state.dpus.get(self.record_index(&card.info)?));
            record.is_some_and(|record| record.address == *address)
        };
        let mut done = tracked.node_work.as_ref().map(|node_work| node_work.installed.clone()).unwrap_or_default();
        done.retain(|address, _| is_same(address));
        done
    }

    /// The due cards that its event has yet to push to.
    fn unpushed(&self, assignment: &Assignment) -> Vec<PciAddress> {
        let Some(tracked) = self.event_of(assignment) else { return Vec::new() };
        let running = self.state.repair.as_ref().filter(|record| record.event_id == tracked.event.id);
        let done = running.map_or_else(|| self.pushed(tracked), |record| record.progress.installed.clone());
        self.due_cards(assignment).map(|card| card.info.address()).filter(|card| !done.contains_key(card)).collect()
    }

    pub(super) fn reconcile_handshakes(&mut self) {
        let joins = |assignment: &&Assignment| {
            assignment.dpus.as_ref().and_then(|task| task.wanted.as_ref()?.cluster.as_ref()).is_some()
        };
        let needy = self.assignments().filter(joins).filter(|assignment| !self.unpushed(assignment).is_empty());
        let needy: Vec<_> = needy
            .map(|assignment| (assignment.id.clone(), assignment.dpus.as_ref().and_then(|task| task.join.clone())))
            .collect();
        let mut earlier = std::mem::take(&mut self.handshakes);
        for (id, join) in needy {
            self.handshakes.extend(Handshake::advance(earlier.remove(&id), join.as_ref()).map(|next| (id, next)));
        }
    }

    pub(super) fn token(&self, assignment: &Assignment) -> Option<&Token> {
        let Handshake::Agreed { agent_key, gate_key, token } = self.handshakes.get(&assignment.id)? else {
            return None;
        };
        let join = assignment.dpus.as_ref()?.join.as_ref()?;
        ((agent_key, gate_key) == (&join.agent_key, &join.gate_key)).then_some(token)
    }

    fn host_network_preflight(&self, task: &DpuTask, card: &DeviceInfo) -> Option<Preflight> {
        let is_quiet =
            self.state.repair.is_none() && self.state.open_event(card.address()).is_none() && !self.setup.dry_run;
        let installed = self.installed_on(card).filter(|_| is_quiet && card.present)?.clone();
        let ports = card.card.network_ports();
        Some(Preflight::RestoreHostNetwork { ports, network: task.host.host_network.clone(), installed })
    }

    pub(super) fn preflights_of_dpus(&self) -> Vec<Preflight> {
        let mut preflights = Vec::new();
        for (assignment, task) in
            self.assignments().filter_map(|assignment| Some((assignment, assignment.dpus.as_ref()?)))
        {
            preflights
                .extend(self.cards_in(assignment).filter_map(|card| self.host_network_preflight(task, &card.info)));
            if self.event_of(assignment).is_some() {
                preflights.extend(
                    bfb_preflight(task)
                        .into_iter()
                        .chain(task.host.bmc_credentials_secret.clone().map(Preflight::BmcLogin)),
                );
                preflights.extend(self.state.repair.is_none().then(|| self.rshim_preflight(assignment)));
            }
        }
        preflights
    }

    fn rshim_preflight(&self, assignment: &Assignment) -> Preflight {
        Preflight::FindRshims(self.due_cards(assignment).map(|card| card.info.address()).collect())
    }

    pub(super) fn dpu_work(
        &self,
        tracked: &TrackedEvent,
        assignment: &Assignment,
        task: &DpuTask,
    ) -> Result<(Vec<PciAddress>, Target), Cause> {
        let waiting = |what: &str| StateReason::Preparing.because(what);
        let (Some(wanted), Some(flavor), Some(fetch)) = (&task.wanted, &task.flavor, bfb_preflight(task)) else {
            return Err(waiting("its set is paused, or names something that is missing"));
        };
        let describe = |card: &DeviceRecord| DpuCard {
            name: dpu_name(&self.setup.node_name, card.info.address()),
            device: card.info.clone(),
            baseline: card.baseline.after(true),
        };
        let work = DpuWork {
            run: assignment.run.clone(),
            cards: self.due_cards(assignment).map(describe).collect(),
            wanted: wanted.clone(),
            file_name: task.file_name.clone(),
            image: Default::default(),
            flavor: flavor.clone(),
            host: task.host.clone(),
            has_custom_action: task.node_effect.as_ref().is_some_and(|effect| effect.custom_action.is_some()),
        };
        let is_left_out = |address: &&PciAddress| {
            !work.cards.iter().any(|card| card.device.address() == **address)
                && self.state.devices.get(address).is_none_or(|card| self.installed_on(&card.info).is_none())
        };
        if let Some(card) = tracked.node_work.iter().flat_map(|node_work| &node_work.erased).find(is_left_out) {
            return Err(refused(format!(
                "{card} was erased, and this would not install it; select it again, or dismiss the event"
            )));
        }
        self.check_host(&work, task.join.as_ref().zip(self.token(assignment))).map_err(refused)?;
        let image = self
            .preflight_output(&fetch)?
            .fetched
            .iter()
            .flat_map(|fetched| &fetched.files)
            .next()
            .map(|file| file.path.clone());
        work.host
            .bmc_credentials_secret
            .iter()
            .try_for_each(|secret| self.preflight_output(&Preflight::BmcLogin(secret.clone())).map(drop))?;
        self.preflight_output(&self.rshim_preflight(assignment))?;
        if wanted.checksum.is_none() {
            return Err(waiting("the BFB's checksum is being recorded"));
        }
        if wanted.cluster.is_some() && self.token(assignment).is_none() && !self.unpushed(assignment).is_empty() {
            return Err(waiting(&format!(
                "waiting for a bootstrap token; see `defib rollout status {}`",
                tracked.event.ordered_by().unwrap_or_default()
            )));
        }
        let affected = work.cards.iter().flat_map(|card| self.tree.functions_of(&card.device.card)).collect();
        Ok((affected, Target::Dpus(DpuWork { image: image.unwrap_or_default(), ..work }.into())))
    }

    /// All that would otherwise come to light only with the node drained, or a card erased.
    fn check_host(&self, work: &DpuWork, join: Option<(&Join, &Token)>) -> Result<(), String> {
        let host = &*self.setup.host;
        let first = work.cards.first().ok_or("no card is due; check the cards, then dismiss the event")?;
        for card in &work.cards {
            config::render(&work.flavor, &card.name, join)?;
            if let Some(fault) = self.state.open_event(card.device.address()) {
                return Err(format!("{} has an open event, {}", card.device.address(), fault.event.id));
            }
        }
        host.check_tool(tool_for(&first.device.function.ids)?.program(), None)
            .map_err(|error| format!("the firmware could not be proven: {error}"))?;
        network::check(host, &work.host.host_network)?;
        match (work.host.automatic_node_reboot, work.wants_power_cycle(), &work.host.bmc_credentials_secret) {
            _ if work.has_custom_action && !self.setup.hooks.has(Hook::NodeEffect) && !self.setup.dry_run => {
                Err("customAction needs the agent's node-effect hook; add it".into())
            }
            (true, true, None) => {
                Err("the flavor asks for a power cycle; set bmcCredentialsSecret, or automaticNodeReboot: false".into())
            }
            (true, false, _) => dpu::reset_tool(host).map(drop),
            _ => Ok(()),
        }
    }

    /// The part of an assignment's report that is about cards.
    pub(super) fn dpu_report(&self, assignment: &Assignment) -> AssignmentReport {
        let Some(task) = &assignment.dpus else { return AssignmentReport::default() };
        let event = self.event_of(assignment).map(|tracked| &tracked.event);
        let report = |card: &DeviceRecord| {
            let (address, installed) = (card.info.address(), self.installed_on(&card.info).cloned());
            let is_due = self.due_cards(assignment).any(|due| due.info.address() == address);
            let network_error = self
                .host_network_preflight(task, &card.info)
                .and_then(|preflight| self.preflight_output(&preflight).err());
            let message = network_error
                .filter(|cause| cause.reason == StateReason::Refused)
                .map(|cause| printable(&cause.message, 400));
            let phase = match event.filter(|_| is_due) {
                Some(event) => phase_of(event, task),
                None if message.is_some() => DpuPhase::HostNetwork,
                None if installed.is_some() => DpuPhase::Ready,
                None if is_due => DpuPhase::Pending,
                None => DpuPhase::Initializing,
            };
            DpuReport {
                name: dpu_name(&self.setup.node_name, address),
                record: DpuRecord { address, serial: card.info.serial.clone(), installed },
                is_known: self.record_index(&card.info).is_some(),
                is_due,
                phase,
                message,
                firmware: card.firmware.reading.readout.running.clone(),
            }
        };
        let output = bfb_preflight(task).filter(|_| event.is_some()).map(|preflight| self.preflight_output(&preflight));
        AssignmentReport {
            checksum: output
                .clone()
                .and_then(|output| Some(output.ok()?.fetched.as_ref()?.files.first()?.digest.clone())),
            unfetched: output.and_then(Result::err),
            join_key: self.handshakes.get(&assignment.id).map(|handshake| handshake.agent_key().clone()),
            dpus: self.cards_in(assignment).map(report).collect(),
            ..AssignmentReport::default()
        }
    }
}

fn phase_of(event: &RecoveryEvent, task: &DpuTask) -> DpuPhase {
    let joins = task.wanted.as_ref().is_some_and(|wanted| wanted.cluster.is_some());
    match (event.state, event.step) {
        (EventState::Failed, _) => DpuPhase::Error,
        (_, Some(Step::Flash)) => DpuPhase::OsInstalling,
        (_, Some(Step::Reboot)) => DpuPhase::Rebooting,
        (_, Some(Step::Join | Step::Validate | Step::Resume)) if joins => DpuPhase::ClusterConfig,
        (_, Some(Step::Network | Step::Verify | Step::Validate | Step::Resume)) => DpuPhase::HostNetwork,
        (EventState::Draining | EventState::InProgress, _) | (_, Some(_)) => DpuPhase::NodeEffect,
        (EventState::WaitingApproval, _) if event.state_reason != StateReason::AwaitingGate => DpuPhase::NodeEffect,
        _ => DpuPhase::Pending,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_answer_to_one_key_calls_for_a_new_key() {
        let answer = |agent_key: &String| {
            let gate_key = KeyShare::generate().unwrap().public;
            Join { agent_key: agent_key.clone(), gate_key, ..Join::default() }
        };
        let offered = Handshake::advance(None, None).unwrap();
        let (key, first) = (offered.agent_key().clone(), answer(offered.agent_key()));
        let agreed = Handshake::advance(Handshake::advance(Some(offered), Some(&first)), Some(&first));
        assert!(matches!(&agreed, Some(Handshake::Agreed { gate_key, .. }) if *gate_key == first.gate_key));
        let next = Handshake::advance(agreed, Some(&answer(&key)));
        assert!(matches!(&next, Some(Handshake::Offered(share)) if share.public != key));
    }
}

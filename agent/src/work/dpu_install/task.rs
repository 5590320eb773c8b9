//! Installs this node's BlueFields one after the other, restarts the host once for all of them, and proves each card.

use std::time::Duration;

use defib_common::{
    PciAddress, bf_cfg,
    bootstrap::Token,
    resources::{Join, StateReason, Step},
    text::listed,
};

use super::{bluefield, network};
use crate::{
    attempt::{
        Halt, Repair, Task, Wait, WaitResult, inspect, interrupted,
        restart::{BmcPowerCycle, HostRestart, ManualPowerCycle, RebootByTool},
        run_hook_until_done,
    },
    firmware::{is_same_version, source},
    hooks::Hook,
    host::{
        Control,
        rshim::{CLEAN_FINISH, Findings, Install, Misc},
    },
    pci,
    state::{DpuCard, DpuWork, Proof},
    vendor::{GpuStates, VerifyError, tool::tool_for},
};

/// How long a card's system may take to shut down. NVIDIA's operator gives it as long.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(150);

impl DpuWork {
    pub fn wants_power_cycle(&self) -> bool {
        self.flavor.nvconfig.iter().any(|config| config.host_power_cycle_required)
    }
}

impl Task for DpuWork {
    fn carry_out(repair: &mut Repair<'_, Self>) -> Result<String, Halt> {
        repair.require_resumable()?;
        if !repair.record.progress.committed {
            repair.prepare()?;
        }
        if !repair.record.rebooted {
            repair.await_pending()?;
            while let Some(card) = repair.next_card().cloned() {
                repair.install(&card)?;
            }
            let mut restart = repair.prepare_restart()?;
            return Err(repair.restart_host(&mut *restart));
        }
        if repair.next_card().is_some() {
            return Err(Halt::Failed(interrupted("the host rebooted")));
        }
        let network = repair.set_up_network()?;
        let firmware = repair.verify_firmware()?;
        repair.record.progress.peers = repair.work.cards.iter().map(|card| card.device.address()).collect();
        repair.record.progress.listening = true;
        let evidence = repair.verify("each card")?;
        let joined = repair.await_join()?;
        Ok(listed([evidence, firmware, network].into_iter().chain(joined)))
    }

    fn inspect(repair: &Repair<'_, Self>) -> Result<String, VerifyError> {
        for card in &repair.work.cards {
            inspect(repair.host, &card.device, &card.baseline, &[], &GpuStates::new())?;
        }
        Ok(format!(
            "{} is installed on {} cards, each bound and healthy",
            repair.work.file_name,
            repair.work.cards.len()
        ))
    }

    fn confirm_job(repair: &mut Repair<'_, Self>, _: Step) -> Result<(), String> {
        let job = repair.host.job().ok().flatten().ok_or("its log cannot be read again")?;
        if let Some(address) = repair.next_card().map(|card| card.device.address()) {
            repair.record.progress.installed.insert(address, Findings::in_output(&job.exit.output));
        }
        Ok(())
    }
}

impl Repair<'_, DpuWork> {
    /// The first card whose install has not finished.
    fn next_card(&self) -> Option<&DpuCard> {
        self.work.cards.iter().find(|card| !self.record.progress.installed.contains_key(&card.device.address()))
    }

    fn verify_image(&self) -> Result<(), Halt> {
        let failed = Halt::failed(StateReason::FlashFailed);
        let Some(digest) = &self.work.wanted.checksum else { return Err(failed("the BFB has no checksum".to_owned())) };
        source::verify(&self.work.image, digest).map_err(failed)
    }

    fn run_node_effect_hook(&mut self) -> Result<(), Halt> {
        let failed = Halt::failed(StateReason::DrainFailed);
        let limit = Duration::from_secs(self.work.host.timeout_seconds.into());
        self.checkpoint(Step::Pause, "running the node-effect hook", Vec::new(), Some(limit));
        self.stop_if_asked()?;
        match &self.acknowledgement.event {
            Some(event) if self.hooks.has(Hook::NodeEffect) => {
                run_hook_until_done(self.host, self.hooks, Hook::NodeEffect, event, limit).map_err(failed)
            }
            _ => Err(failed("the node-effect hook has gone".to_owned())),
        }
    }

    /// Runs every step that comes before the first write to a card.
    fn prepare(&mut self) -> Result<(), Halt> {
        self.require_no_running_job()?;
        if self.work.has_custom_action {
            self.run_node_effect_hook()?;
        }
        self.report(Step::Pause, "checking the BFB and the cards again");
        self.verify_image()?;
        for card in &self.work.cards {
            let address = card.device.address();
            let refused = Halt::failed(StateReason::Refused);
            if let (Some(found), Some(approved)) = (pci::serial(self.host, address), &card.device.serial)
                && found != *approved
            {
                return Err(refused(format!("the card at {address} is not the one that was approved")));
            }
            bluefield::find_rshim(self.host, address).map_err(refused)?;
        }
        self.pause()?;
        self.await_no_holders()?;
        self.pass_point_of_no_return(Step::Flash, "about to take the cards in hand")
    }

    /// Waits until the agent and the gate have agreed on a bootstrap token. A token is only ever in memory, so a
    /// restarted agent must agree on another.
    fn await_token(&mut self) -> Result<(Join, Token), Halt> {
        let run = self.work.run.clone();
        let seconds = self.work.host.timeout_seconds;
        let wait = Wait { step: Step::Flash, run: &run, seconds, failure: StateReason::JoinFailed };
        self.await_gate(wait, |repair, assignment| {
            let join = assignment.dpus.as_ref().and_then(|task| task.join.clone());
            match join.zip(repair.acknowledgement.token.clone()) {
                Some(join_and_token) => WaitResult::Done(join_and_token),
                None => WaitResult::NotYet("there is no bootstrap token".into()),
            }
        })
    }

    /// Pushes the BFB and a bf.cfg to one card through rshim, which erases the card's system.
    fn install(&mut self, card: &DpuCard) -> Result<(), Halt> {
        let address = card.device.address();
        let failed = Halt::failed(StateReason::FlashFailed);
        let join = if self.work.wanted.cluster.is_some() { Some(self.await_token()?) } else { None };
        self.report(Step::Flash, &format!("checking the BFB for {address}"));
        self.verify_image()?;
        let install = Install {
            device: bluefield::find_rshim(self.host, address).map_err(&failed)?,
            card: address,
            image: self.work.image.clone(),
            config: bf_cfg::render(&self.work.flavor, &card.name, join.as_ref().map(|(join, token)| (join, token)))
                .map_err(&failed)?,
            secret: join.map(|(_, token)| token.secret),
            timeout_seconds: self.work.host.timeout_seconds,
        };
        let host = self.host;
        let grant = self.grant;
        let doing = format!("installing {} on {address}", self.work.file_name);
        let proof = Proof { success: vec![CLEAN_FINISH.into()], confirmations: Vec::new() };
        self.run_as_job(Step::Flash, doing, "the install", proof, |name| host.start_install(grant, name, &install))
    }

    /// Chooses how to restart the host: a power cycle, or a warm reboot by NVIDIA's tool once the cards' systems are
    /// shut down. A plain reboot of the host would leave the cards running on their old firmware.
    fn prepare_restart(&mut self) -> Result<Box<dyn HostRestart>, Halt> {
        let failed = Halt::failed(StateReason::RebootFailed);
        let needs_power_cycle = self.work.wants_power_cycle()
            || self.record.progress.installed.values().any(|found| found.needs_power_cycle);
        if !self.work.host.automatic_node_reboot {
            return Ok(Box::new(ManualPowerCycle));
        }
        if needs_power_cycle {
            return match &self.work.host.bmc_credentials_secret {
                Some(secret) => Ok(Box::new(BmcPowerCycle::new(Some(secret.clone())))),
                None => Ok(Box::new(ManualPowerCycle)),
            };
        }
        let tool = bluefield::reset_tool(self.host).map_err(&failed)?;
        let cards: Vec<_> = self.work.cards.iter().map(|card| card.device.address()).collect();
        if self.record.progress.restart_asked_at.is_none() {
            for &card in &cards {
                self.shut_down(tool, card)?;
            }
        }
        let first = cards.first().map(ToString::to_string).unwrap_or_default();
        // Reset level 4 is the warm reboot.
        let arguments = ["-d", &first, "-l", "4", "-y", "reset"].map(String::from).into();
        Ok(Box::new(RebootByTool { program: tool, arguments }))
    }

    /// Shuts down the card's own system. The tool may report a failure and yet have worked, so only the card's rshim
    /// log is believed.
    fn shut_down(&mut self, tool: &str, card: PciAddress) -> Result<(), Halt> {
        let failed = Halt::failed(StateReason::RebootFailed);
        self.checkpoint(
            Step::Reboot,
            &format!("shutting down the system of {card}"),
            Vec::new(),
            Some(self.step_limit() + SHUTDOWN_LIMIT),
        );
        self.stop_if_asked()?;
        let device = bluefield::find_rshim(self.host, card).map_err(&failed)?;
        // Display level 2 makes the rshim device show the card's log.
        self.write(Control::Rshim(&device), "DISPLAY_LEVEL 2").map_err(&failed)?;
        let is_off = || {
            self.host
                .read_rshim(&device)
                .is_ok_and(|text| Misc(&text).log().last().is_some_and(|line| line.contains("System Off")))
        };
        if is_off() {
            return Ok(());
        }
        let arguments = ["-d", &card.to_string(), "-l", "1", "-t", "4", "-y", "reset", "--sync", "0"];
        let tool_result = match self.host.run_tool(self.grant, tool, &arguments, self.step_limit()) {
            Ok(exit) => exit.to_string(),
            Err(error) => error.to_string(),
        };
        let deadline = self.host.elapsed() + SHUTDOWN_LIMIT.min(self.step_limit());
        while !is_off() {
            if self.host.elapsed() >= deadline {
                return Err(failed(format!("the system of {card} has not shut down, and {tool} {tool_result}")));
            }
            self.host.sleep(Duration::from_secs(1));
        }
        Ok(())
    }

    fn set_up_network(&mut self) -> Result<String, Halt> {
        let mut evidence = Vec::new();
        for card in self.work.cards.clone() {
            self.report(Step::Network, &format!("setting up the VFs of {}", card.device.address()));
            let ports = card.device.card.network_ports();
            let set_up =
                self.retry(|repair| network::set_up(repair.host, repair.grant, &ports, &repair.work.host.host_network));
            evidence.push(set_up.map_err(Halt::failed(StateReason::NetworkFailed))?);
        }
        evidence.dedup();
        Ok(listed(evidence))
    }

    /// Checks that each card runs the NIC firmware that it was given, and returns the evidence.
    fn verify_firmware(&mut self) -> Result<String, Halt> {
        let mut versions = Vec::new();
        for card in self.work.cards.clone() {
            let address = card.device.address();
            let failed = Halt::failed(StateReason::VerificationFailed);
            self.report(Step::Verify, &format!("reading the firmware of {address}"));
            let readout = self
                .retry(|repair| tool_for(&card.device.function.ids)?.read(repair.host, address))
                .map_err(&failed)?;
            let running = readout.running.into_values().next().unwrap_or_default();
            let from_bfb = self.record.progress.installed.get(&address).and_then(|found| found.nic_firmware.clone());
            if let Some(wanted) =
                readout.staged.into_values().chain(from_bfb).find(|wanted| !is_same_version(wanted, &running))
            {
                return Err(failed(format!(
                    "{address} runs NIC firmware {running}, and should run {wanted}; it may need a power cycle"
                )));
            }
            versions.push(format!("NIC firmware is {running}"));
        }
        versions.dedup();
        Ok(listed(versions))
    }

    /// Waits until every card is a Ready Node of its cluster, and returns the evidence. Returns `None` if the cards
    /// join no cluster.
    fn await_join(&mut self) -> Result<Option<String>, Halt> {
        let Some(cluster) = self.work.wanted.cluster.clone() else { return Ok(None) };
        let run = self.work.run.clone();
        let wait = Wait {
            step: Step::Join,
            run: &run,
            seconds: self.work.host.timeout_seconds,
            failure: StateReason::JoinFailed,
        };
        self.await_gate(wait, |repair, assignment| {
            let joined =
                assignment.dpus.as_ref().and_then(|task| task.join.as_ref()).map_or(&[][..], |join| &join.joined);
            match repair.work.cards.iter().find(|card| !joined.contains(&card.name)) {
                Some(card) => WaitResult::NotYet(format!("DPUCluster {cluster} has no new Ready Node {}", card.name)),
                None => WaitResult::Done(Some(format!("each is a Ready Node of {cluster}"))),
            }
        })
    }
}

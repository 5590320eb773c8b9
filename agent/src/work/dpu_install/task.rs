//! Installs this node's BlueFields one after the other, restarts the host once for all, and proves each.

use std::time::Duration;

use defib_common::{
    PciAddress, bf_cfg,
    resources::{StateReason, Step},
    text::listed,
};

use super::{bluefield, network};
use crate::{
    attempt::{
        Halt, Repair, Task, Wait, WaitResult, insist, inspect, interrupted,
        restart::{BmcPowerCycle, HostRestart, ManualPowerCycle, ResetByTool},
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
        repair.resumable()?;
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
        let (network, firmware) = (repair.set_up_network()?, repair.read_firmware()?);
        repair.record.progress.peers = repair.work.cards.iter().map(|card| card.device.address()).collect();
        repair.record.progress.listening = true;
        let evidence = repair.verify("each card")?;
        Ok(listed([evidence, firmware, network].into_iter().chain(repair.await_join()?)))
    }

    fn inspect(repair: &Repair<'_, Self>) -> Result<String, VerifyError> {
        repair.work.cards.iter().try_for_each(|card| {
            inspect(repair.host, &card.device, &card.baseline, &[], &GpuStates::new()).map(drop)
        })?;
        Ok(format!(
            "{} is installed on {} cards, each bound and healthy",
            repair.work.file_name,
            repair.work.cards.len()
        ))
    }

    fn confirm_job(repair: &mut Repair<'_, Self>, _: Step) -> Result<(), String> {
        let job = repair.host.job().ok().flatten().ok_or("its log cannot be read again")?;
        let card = repair.next_card().map(|card| card.device.address());
        repair.record.progress.installed.extend(card.map(|card| (card, Findings::in_output(&job.exit.output))));
        Ok(())
    }
}

impl Repair<'_, DpuWork> {
    fn next_card(&self) -> Option<&DpuCard> {
        self.work.cards.iter().find(|card| !self.record.progress.installed.contains_key(&card.device.address()))
    }

    fn verify_image(&self) -> Result<(), Halt> {
        let digest = self.work.wanted.checksum.as_ref().ok_or_else(|| "the BFB has no checksum".to_owned());
        digest
            .and_then(|digest| source::verify(&self.work.image, digest))
            .map_err(Halt::failed(StateReason::FlashFailed))
    }

    fn prepare(&mut self) -> Result<(), Halt> {
        self.refuse_beside_job()?;
        if self.work.has_custom_action {
            let limit = Duration::from_secs(self.work.host.timeout_seconds.into());
            self.checkpoint(Step::Pause, "running the node-effect hook", Vec::new(), Some(limit));
            self.may_go_on()?;
            let event = self
                .acknowledgement
                .event
                .as_ref()
                .filter(|_| self.hooks.has(Hook::NodeEffect))
                .ok_or_else(|| "the node-effect hook has gone".to_owned());
            event
                .and_then(|event| insist(self.host, self.hooks, Hook::NodeEffect, event, limit))
                .map_err(Halt::failed(StateReason::DrainFailed))?;
        }
        self.report(Step::Pause, "checking the BFB and the cards again");
        self.verify_image()?;
        for card in &self.work.cards {
            let (address, refused) = (card.device.address(), Halt::failed(StateReason::Refused));
            if pci::serial(self.host, address)
                .zip(card.device.serial.clone())
                .is_some_and(|(found, meant)| found != meant)
            {
                return Err(refused(format!("the card at {address} is not the one that was approved")));
            }
            bluefield::find_rshim(self.host, address).map_err(refused)?;
        }
        self.pause()?;
        self.await_no_holders()?;
        self.pass_point_of_no_return(Step::Flash, "about to take the cards in hand")
    }

    fn install(&mut self, card: &DpuCard) -> Result<(), Halt> {
        let (address, run, failed) =
            (card.device.address(), self.work.run.clone(), Halt::failed(StateReason::FlashFailed));
        let seconds = self.work.host.timeout_seconds;
        // A token is only ever in memory, so a restarted agent agrees on another.
        let wait = Wait { step: Step::Flash, run: &run, seconds, failure: StateReason::JoinFailed };
        let join = self.work.wanted.cluster.is_some().then(|| {
            self.await_gate(wait, |repair, assignment| {
                let join = assignment.dpus.as_ref().and_then(|task| task.join.clone());
                join.zip(repair.acknowledgement.token.clone())
                    .map_or(WaitResult::NotYet("there is no bootstrap token".into()), WaitResult::Done)
            })
        });
        let join = join.transpose()?;
        self.report(Step::Flash, &format!("checking the BFB for {address}"));
        self.verify_image()?;
        let install = Install {
            device: bluefield::find_rshim(self.host, address).map_err(&failed)?,
            card: address,
            image: self.work.image.clone(),
            config: bf_cfg::render(&self.work.flavor, &card.name, join.as_ref().map(|(join, token)| (join, token)))
                .map_err(&failed)?,
            secret: join.map(|(_, token)| token.secret),
            timeout_seconds: seconds,
        };
        let (host, grant, doing) = (self.host, self.grant, format!("installing {} on {address}", self.work.file_name));
        let proof = Proof { success: vec![CLEAN_FINISH.into()], confirmations: Vec::new() };
        self.run_as_job(Step::Flash, doing, "the install", proof, |name| host.start_install(grant, name, &install))
    }

    /// A plain reboot of the host would leave the cards running, on their old firmware.
    fn prepare_restart(&mut self) -> Result<Box<dyn HostRestart>, Halt> {
        let failed = Halt::failed(StateReason::RebootFailed);
        let needs_power_cycle = self.work.wants_power_cycle()
            || self.record.progress.installed.values().any(|found| found.needs_power_cycle);
        match (self.work.host.automatic_node_reboot, needs_power_cycle, &self.work.host.bmc_credentials_secret) {
            (false, ..) | (true, true, None) => return Ok(Box::new(ManualPowerCycle)),
            (true, true, Some(secret)) => return Ok(Box::new(BmcPowerCycle::new(Some(secret.clone())))),
            (true, false, _) => {}
        }
        let (tool, cards) = (
            bluefield::reset_tool(self.host).map_err(&failed)?,
            self.work.cards.iter().map(|card| card.device.address()),
        );
        let cards: Vec<_> = cards.collect();
        if self.record.progress.restart_asked_at.is_none() {
            cards.iter().try_for_each(|&card| self.shut_down(tool, card))?;
        }
        let first = cards.first().map(ToString::to_string).unwrap_or_default();
        let arguments = ["-d", &first, "-l", "4", "-y", "reset"].map(String::from).into();
        Ok(Box::new(ResetByTool { program: tool, arguments }))
    }

    /// The tool may fail and yet have worked, so only the card's log is believed.
    fn shut_down(&mut self, tool: &str, card: PciAddress) -> Result<(), Halt> {
        let failed = Halt::failed(StateReason::RebootFailed);
        self.checkpoint(
            Step::Reboot,
            &format!("shutting down the system of {card}"),
            Vec::new(),
            Some(self.step_limit() + SHUTDOWN_LIMIT),
        );
        self.may_go_on()?;
        let device = bluefield::find_rshim(self.host, card).map_err(&failed)?;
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
        let ending = self
            .host
            .run_tool(self.grant, tool, &arguments, self.step_limit())
            .map_or_else(|error| error.to_string(), |exit| exit.to_string());
        let deadline = self.host.elapsed() + SHUTDOWN_LIMIT.min(self.step_limit());
        while !is_off() {
            if self.host.elapsed() >= deadline {
                return Err(failed(format!("the system of {card} has not shut down, and {tool} {ending}")));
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
            let set_up = self.eventually(|repair| {
                network::set_up(repair.host, repair.grant, &ports, &repair.work.host.host_network)
            });
            evidence.push(set_up.map_err(Halt::failed(StateReason::NetworkFailed))?);
        }
        evidence.dedup();
        Ok(listed(evidence))
    }

    fn read_firmware(&mut self) -> Result<String, Halt> {
        let mut versions = Vec::new();
        for card in self.work.cards.clone() {
            let (address, failed) = (card.device.address(), Halt::failed(StateReason::VerificationFailed));
            self.report(Step::Verify, &format!("reading the firmware of {address}"));
            let readout = self
                .eventually(|repair| tool_for(&card.device.function.ids)?.read(repair.host, address))
                .map_err(&failed)?;
            let running = readout.running.into_values().next().unwrap_or_default();
            let given = self.record.progress.installed.get(&address).and_then(|found| found.nic_firmware.clone());
            if let Some(wanted) =
                readout.staged.into_values().chain(given).find(|wanted| !is_same_version(wanted, &running))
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

    fn await_join(&mut self) -> Result<Option<String>, Halt> {
        let (Some(cluster), run) = (self.work.wanted.cluster.clone(), self.work.run.clone()) else { return Ok(None) };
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

//! What the simulated machine does by itself after a while. Its time passes only while the agent sleeps on it.

use std::time::Duration;

use defib_common::PciAddress;
use serde::{Deserialize, Serialize};

use super::{machine::Machine, nvidia::Fabric};

/// What happens when a timer runs out.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum TimerEvent {
    /// A driver's pod has built its module.
    DriverLoads,
    /// pciehp finds the card below this port again.
    Replug(PciAddress),
    /// Fabric Manager has trained this GPU's links.
    JoinFabric(PciAddress),
    /// This GPU's firmware hangs, if the GPU is still running.
    Hang(PciAddress),
}

impl Machine {
    pub fn schedule(&mut self, seconds: u64, event: TimerEvent) {
        self.timers.push((Duration::from_secs(seconds), event));
    }

    pub fn pass_time(&mut self, time: Duration) {
        for (left, _) in &mut self.timers {
            *left = left.saturating_sub(time);
        }
        let due: Vec<_> = self.timers.extract_if(.., |(left, _)| left.is_zero()).collect();
        for (_, event) in due {
            match event {
                TimerEvent::DriverLoads => {
                    let listed: Vec<_> = self.listed().collect();
                    for address in listed {
                        self.probe(address);
                    }
                    self.start_daemons();
                }
                TimerEvent::Replug(port) => self.rescan(port),
                TimerEvent::JoinFabric(gpu) => self.update(gpu, |gpu| gpu.nvidia.fabric = Fabric::Completed),
                TimerEvent::Hang(gpu) => self.time_out_gsp(gpu),
            }
        }
    }

    /// Whether the GPUs' drivers are yet to be loaded.
    pub fn awaits_driver(&self) -> bool {
        self.timers.iter().any(|(_, event)| *event == TimerEvent::DriverLoads)
    }
}

//! What the simulated machine does by itself after a while. Its time passes only while the agent sleeps on it.

use std::time::Duration;

use defib_common::PciAddress;
use serde::{Deserialize, Serialize};

use super::{machine::Machine, nvidia::Fabric};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Later {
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
    pub fn after(&mut self, seconds: u64, what: Later) {
        self.timers.push((Duration::from_secs(seconds), what));
    }

    pub fn pass_time(&mut self, time: Duration) {
        self.timers.iter_mut().for_each(|(left, _)| *left = left.saturating_sub(time));
        let due: Vec<_> = self.timers.extract_if(.., |(left, _)| left.is_zero()).collect();
        for (_, what) in due {
            match what {
                Later::DriverLoads => {
                    self.listed().collect::<Vec<_>>().into_iter().for_each(|address| self.probe(address));
                    self.start_daemons();
                }
                Later::Replug(port) => self.rescan(port),
                Later::JoinFabric(gpu) => self.update(gpu, |gpu| gpu.nvidia.fabric = Fabric::Completed),
                Later::Hang(gpu) => self.time_out_gsp(gpu),
            }
        }
    }

    /// Whether the GPUs' drivers are yet to be loaded.
    pub fn awaits_driver(&self) -> bool {
        self.timers.iter().any(|(_, what)| *what == Later::DriverLoads)
    }
}

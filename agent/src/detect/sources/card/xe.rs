//! What xe says of a GPU's load and throttling, and the temperature limits of Intel's cards.

use std::time::Duration;

use defib_common::{
    PciAddress,
    resources::{DeviceIds, HealthCause},
};
use defib_signatures::health::{Part, Sensor, Verdict, Workload};

use crate::{
    detect::sources::{names_in, read_number},
    host::{Host, attribute},
};

/// The other reasons are power limits, which a busy GPU meets all the time.
const HEAT_REASONS: [&str; 4] = ["thermal", "prochot", "ratl", "vr_thermalert"];

/// Gives each sensor that has no limit the one at which Intel's xpumd warns. The kernel publishes none before 7.0.
pub fn with_limits(mut sensors: Vec<Sensor>, model: DeviceIds) -> Vec<Sensor> {
    const FLEX_170: u16 = 0x56c0;
    const FLEX_140: u16 = 0x56c1;

    for sensor in &mut sensors {
        let limit = match model.device_id.0 {
            _ if sensor.is_memory => 85,
            FLEX_170 => 100,
            FLEX_140 => 95,
            _ => 105,
        };
        sensor.critical.get_or_insert(limit);
    }
    sensors
}

pub fn judge_throttling(host: &dyn Host, gpu: PciAddress) -> Option<Verdict> {
    let mut flags = Vec::new();
    for tile in ["tile0", "tile1"].map(|tile| attribute(gpu, tile)) {
        for gt in names_in(host, &tile).iter().filter(|name| name.starts_with("gt")) {
            let flag = |name: &str| read_number(host, &format!("{tile}/{gt}/freq0/throttle/{name}"));
            match flag("status") {
                Some(0) => flags.push(0),
                _ => flags.extend(HEAT_REASONS.iter().filter_map(|reason| flag(&format!("reason_{reason}")))),
            }
        }
    }
    let is_throttled = flags.into_iter().max()? > 0;
    let problem = is_throttled.then(|| "it keeps lowering its clocks because of heat; check its cooling".into());
    Some(Part::Card(gpu).verdict(HealthCause::Throttling, problem))
}

/// Finds how busy the GPU has been, from how long its first GT has slept.
#[derive(Default)]
pub struct Load {
    /// When the GT's time asleep was last read, and that time in milliseconds.
    last: Option<(Duration, u64)>,
}

impl Load {
    pub fn read(&mut self, host: &dyn Host, gpu: PciAddress) -> Option<Workload> {
        let number = |name: &str| read_number(host, &attribute(gpu, &format!("tile0/gt0/{name}")));
        let clock = host.elapsed();
        let idle = number("gtidle/idle_residency_ms")?;
        let (then, earlier_idle) = self.last.replace((clock, idle))?;
        let period = u64::try_from(clock.saturating_sub(then).as_millis()).ok()?;
        let idle_percent = idle.checked_sub(earlier_idle)?.saturating_mul(100).checked_div(period)?;
        // The clock reads 0 whenever the GT sleeps.
        let clock_mhz = number("freq0/act_freq").filter(|clock| *clock > 0);
        Some(Workload { busy_percent: 100u64.saturating_sub(idle_percent), clock_mhz, watts: None })
    }
}

#[cfg(test)]
mod tests {
    use defib_common::PciId;

    use super::*;

    #[test]
    fn intels_limits_apply_only_where_the_kernel_gives_none() {
        let limits = |model| {
            let sensors = [(false, None), (true, None), (false, Some(110))];
            let sensors = sensors.map(|(is_memory, critical)| Sensor { is_memory, degrees: 50, critical });
            let model = DeviceIds { device_id: PciId(model), ..DeviceIds::default() };
            with_limits(sensors.into(), model).iter().filter_map(|sensor| sensor.critical).collect::<Vec<_>>()
        };
        assert_eq!([limits(0xe20b), limits(0x56c1)], [[105, 85, 110], [95, 85, 110]]);
    }
}

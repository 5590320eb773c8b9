//! The agent's parsers of outside input, gathered for the fuzzer in `tests/fuzz`.

use std::sync::atomic::AtomicBool;

use defib_common::{PciAddress, resources::FirmwareType};

use crate::{
    detect::sources::{Context, SourceId},
    host::Host,
    load_test::suites::{Suite, dcgm::Dcgm, rvs::Rvs, xpu_smi::XpuSmi as XpuSmiDiag},
    vendor::{
        mstflint::Mstflint,
        nvidia::{mig, smi},
        tool::Tool,
        xpu_smi::XpuSmi,
    },
};
pub use crate::{detect::uevent::interpret as interpret_uevent, firmware::source::image::reference::Reference};

/// Puts each of the agent's questions to the vendors' tools on `host`, which all print `output`. Returns the programs
/// whose parsers have found an answer in it.
pub fn ask_every_tool(host: &dyn Host, card: PciAddress, output: &str) -> Vec<&'static str> {
    let mut answers = Vec::new();
    for tool in [&XpuSmi as &dyn Tool, &Mstflint] {
        let version = tool.image_version(host, FirmwareType::Gfx, "file");
        let found = [tool.identify(host).is_ok(), tool.read(host, card).is_ok(), matches!(version, Ok(Some(_)))];
        answers.push((tool.program(), found.contains(&true)));
    }
    for suite in [&Dcgm as &dyn Suite, &Rvs, &XpuSmiDiag] {
        drop(suite.arguments(host, card, 2));
        answers.push((suite.program(), suite.read(output, 2).is_ok()));
    }
    let sensors = SourceId::Bmc.open().sample(host, &Context::default(), &AtomicBool::new(false));
    answers.extend([
        ("ipmitool", !sensors.is_empty()),
        (smi::PROGRAM, smi::remapped_rows(host, card).is_ok()),
        (smi::PROGRAM, smi::nvlinks(host, card).is_ok_and(|links| !links.is_empty())),
        (smi::PROGRAM, mig::list(host, card).is_ok_and(|instances| !instances.is_empty())),
    ]);
    answers.into_iter().filter(|(_, is_found)| *is_found).map(|(program, _)| program).collect()
}

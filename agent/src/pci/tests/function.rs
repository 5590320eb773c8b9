//! Whether a function lacks its driver.

use super::*;
use crate::pci::Function;

#[test]
fn an_unbound_gpu_lacks_its_driver_if_that_is_loaded_and_no_override_keeps_it_away() {
    let host = Simulator::small(Platform::Intel);
    let lacks_driver = || Function::at(&host, GPU_ON_RISER).unwrap().lacks_its_driver(&host);
    assert!(!lacks_driver());
    host.change(|machine| machine.unbind(GPU_ON_RISER));
    assert!(lacks_driver());
    host.change(|machine| machine.update(GPU_ON_RISER, |gpu| gpu.driver_override = Some("none".into())));
    assert!(!lacks_driver());
    host.change(|machine| {
        for function in machine.functions.values_mut() {
            function.driver_override = None;
            function.native_driver = None;
        }
    });
    assert!(!lacks_driver());
}

//! The simulated kernel's log records and uevents.

use defib_common::PciAddress;

use super::machine::Machine;

impl Machine {
    /// Logs a record of priority `err`, in the format of `/dev/kmsg`. Facility 0 is the kernel and 1 is user space.
    pub fn printk(&mut self, facility: u8, text: &str, device: Option<PciAddress>) {
        let sequence = self.log.end();
        let text = text.replace('\n', "\\x0a");
        let context = device.map(|address| format!(" SUBSYSTEM=pci\n DEVICE=+pci:{address}\n")).unwrap_or_default();
        self.log.push(format!("{},{sequence},{},-;{text}\n{context}", facility * 8 + 3, sequence * 1000));
    }

    /// Logs a message with the driver's name and the device's address in front, as the kernel's `dev_err` does.
    pub fn dev_err(&mut self, address: PciAddress, text: &str) {
        let driver = self.functions.get(&address).and_then(|function| function.driver.as_deref()).unwrap_or("pci");
        self.printk(0, &format!("{driver} {address}: {text}"), Some(address));
    }

    pub fn pci_uevent(&mut self, action: &str, address: PciAddress, extra: &[(&str, &str)]) {
        let name = address.to_string();
        self.uevent(action, "pci", &self.devpath(address), &[&[("PCI_SLOT_NAME", name.as_str())], extra].concat());
    }

    pub fn drm_uevent(&mut self, action: &str, address: PciAddress, extra: &[(&str, &str)]) {
        let minor = self.functions.get(&address).map_or(0, |function| function.drm_minor);
        self.uevent(action, "drm", &format!("{}/drm/card{minor}", self.devpath(address)), extra);
    }

    fn uevent(&mut self, action: &str, subsystem: &str, devpath: &str, extra: &[(&str, &str)]) {
        let fixed = [("ACTION", action), ("SUBSYSTEM", subsystem), ("DEVPATH", devpath)];
        self.uevents.push(fixed.iter().chain(extra).map(|(key, value)| (key.to_string(), value.to_string())).collect());
    }
}

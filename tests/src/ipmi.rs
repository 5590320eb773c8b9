//! OpenIPMI's simulated BMC, for a guest. QEMU's own never asserts a sensor's state.

use std::{
    fs,
    io::Write,
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use crate::binaries;

/// The sensors' numbers.
const FAN: u8 = 1;
const POWER_SUPPLY: u8 = 2;

pub struct IpmiBmc {
    process: Child,
    port: u16,
    _folder: tempfile::TempDir,
}

/// The command that adds a sensor's record. `rest` is what lies between its masks and its name (IPMI 2.0, section 43).
fn add_record(record_type: u8, number: u8, sensor_type: u8, reading_type: u8, rest: &[u8], name: &str) -> String {
    let key = [0x20, 0, number, 7, number, 0x63, 0x44, sensor_type, reading_type, 0, 0, 0, 0, 0x03, 0x02];
    let body = [&key[..], rest, &[0xc0 | name.len() as u8], name.as_bytes()].concat();
    let record = [&[number, 0, 0x51, record_type, body.len() as u8][..], &body].concat();
    format!("main_sdr_add 0x20 {}", record.iter().map(|byte| format!("{byte:#04x}")).collect::<Vec<_>>().join(" "))
}

impl IpmiBmc {
    /// A BMC with a fan, which is critical below 1,000 RPM, and a power supply. Both are well.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let config = format!("name \"bmc\"\nset_working_mc 0x20\nserial 15 127.0.0.1 {port} codec VM\n");
        // The unit is RPM, and a reading is multiplied by 100.
        let analog = [&[0, 18, 0, 0, 100][..], &[0; 22]].concat();
        let no_events = "none 000000000000000 000000000000000 000000000000000 000000000000000";
        let commands = [
            "mc_setbmc 0x20".into(),
            "mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02".into(),
            format!("sensor_add 0x20 0 {FAN} 0x04 0x01"),
            format!("sensor_set_event_support 0x20 0 {FAN} enable scanning {no_events}"),
            format!("sensor_set_threshold 0x20 0 {FAN} readable 000010 0 0 0 0 10 0"),
            format!("sensor_set_value 0x20 0 {FAN} 42 0"),
            add_record(1, FAN, 0x04, 0x01, &analog, "FAN1"),
            format!("sensor_add 0x20 0 {POWER_SUPPLY} 0x08 0x6f"),
            format!("sensor_set_event_support 0x20 0 {POWER_SUPPLY} enable scanning {no_events}"),
            format!("sensor_set_bit 0x20 0 {POWER_SUPPLY} 0 1 0"),
            add_record(2, POWER_SUPPLY, 0x08, 0x6f, &[0xc0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], "PS1 Status"),
            "mc_enable 0x20\n".into(),
        ];
        fs::write(folder.path().join("lan.conf"), config).unwrap();
        fs::write(folder.path().join("commands"), commands.join("\n")).unwrap();
        let mut command = Command::new(binaries().join("../vm/openipmi/usr/bin/ipmi_sim"));
        command.args(["-c", "lan.conf", "-f", "commands", "-s", "."]).current_dir(folder.path());
        let process = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        // QEMU tries again until the BMC listens.
        Self { process, port, _folder: folder }
    }

    /// The flags that give a guest this BMC.
    pub fn qemu_flags(&self) -> [String; 6] {
        let socket = format!("socket,id=ipmi,host=127.0.0.1,port={},reconnect=1", self.port);
        ["-chardev", &socket, "-device", "ipmi-bmc-extern,id=bmc,chardev=ipmi", "-device", "isa-ipmi-bt,bmc=bmc"]
            .map(String::from)
    }

    /// Slows the fan to 500 RPM, and asserts the power supply's failure.
    pub fn break_fan_and_power_supply(&mut self) {
        let commands = format!("sensor_set_value 0x20 0 {FAN} 5 0\nsensor_set_bit 0x20 0 {POWER_SUPPLY} 1 1 0\n");
        self.process.stdin.as_mut().unwrap().write_all(commands.as_bytes()).unwrap();
    }
}

impl Drop for IpmiBmc {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

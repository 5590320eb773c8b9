//! A QEMU guest with Debian's kernel and emulated PCIe, and the view of its hardware from outside.

use std::{
    cell::{Cell, RefCell},
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::OnceLock,
};

use base64::prelude::*;
use defib_common::resources::RecoveryEvent;
use serde_json::json;

use crate::{LIMIT, Machine, Output, binaries, eventually, project, qmp::Qmp};

/// The guest's devices. `vm/init.sh` gives them their ids.
pub mod pci {
    /// Directly in slot 1.
    pub const PLAIN: &str = "0000:01:00.0";
    pub const PLAIN_PORT: &str = "0000:00:02.0";
    /// In slot 2, behind its own switch, with an audio function on another bus.
    pub const SWITCHED: &str = "0000:04:00.0";
    pub const SWITCHED_AUDIO: &str = "0000:05:00.0";
    pub const SWITCHED_EDGE: &str = "0000:02:00.0";
    pub const SWITCHED_PORT: &str = "0000:00:03.0";
    /// In slot 3, on a riser with a disk.
    pub const SHARING: &str = "0000:08:00.0";
    pub const SHARING_PORT: &str = "0000:07:00.0";
    pub const DISK: &str = "0000:09:00.0";
    /// In slot 4, which has no power controller.
    pub const ALWAYS_ON: &str = "0000:0a:00.0";
    /// In slot 5: an NVMe controller with its real driver, since it is the only device that QEMU 7.2 gives VFs.
    pub const SRIOV: &str = "0000:0b:00.0";
    /// Only in a guest that is near a cluster. It has no driver until `edu.ko` is loaded.
    pub const EDU: &str = "0000:00:0c.0";
    /// Only in a guest that was asked to have it.
    pub const NVIDIA: &str = "0000:0c:00.0";
    pub const INTEGRATED: &str = "0000:00:08.0";
}

/// The devices whose resets show from outside, with their names in QEMU.
const WATCHED: [(&str, &str); 7] = [
    (pci::INTEGRATED, "integrated"),
    (pci::PLAIN, "plain"),
    (pci::SWITCHED, "switched"),
    (pci::SWITCHED_AUDIO, "audio"),
    (pci::SHARING, "sharing"),
    (pci::DISK, "disk"),
    (pci::ALWAYS_ON, "always-on"),
];

const DEVICES: &[&str] = &[
    "pcie-root-port,id=port1,bus=pcie.0,addr=2.0,chassis=1,slot=1",
    "virtio-rng-pci,aer=on,id=plain,bus=port1",
    "pcie-root-port,id=port2,bus=pcie.0,addr=3.0,chassis=2,slot=2",
    "x3130-upstream,id=card,bus=port2",
    "xio3130-downstream,id=card1,bus=card,addr=1.0,chassis=21,slot=21,hotplug=off",
    "xio3130-downstream,id=card2,bus=card,addr=2.0,chassis=22,slot=22,hotplug=off",
    "virtio-rng-pci,aer=on,id=switched,bus=card1",
    "virtio-rng-pci,aer=on,id=audio,bus=card2",
    "pcie-root-port,id=port3,bus=pcie.0,addr=4.0,chassis=3,slot=3",
    "x3130-upstream,id=riser,bus=port3",
    "xio3130-downstream,id=riser1,bus=riser,addr=0.0,chassis=31,slot=31,hotplug=off",
    "xio3130-downstream,id=riser2,bus=riser,addr=1.0,chassis=32,slot=32,hotplug=off",
    "virtio-rng-pci,aer=on,id=sharing,bus=riser1",
    "virtio-blk-pci,id=disk,drive=blank,bus=riser2",
    "pcie-root-port,id=port4,bus=pcie.0,addr=5.0,chassis=4,slot=4,power_controller_present=off",
    "virtio-rng-pci,aer=on,id=always-on,bus=port4",
    "pcie-root-port,id=port5,bus=pcie.0,addr=6.0,chassis=5,slot=5",
    "nvme-subsys,id=subsystem",
    "nvme,id=nvme,serial=1,bus=port5,subsys=subsystem,sriov_max_vfs=2,sriov_vq_flexible=4,sriov_vi_flexible=2",
    "virtio-rng-pci,disable-legacy=on,id=integrated,bus=pcie.0,addr=8.0",
];

pub(crate) const NVIDIA_DEVICES: [&str; 4] = [
    "-device",
    "pcie-root-port,id=port6,bus=pcie.0,addr=7.0,chassis=6,slot=6",
    "-device",
    "virtio-rng-pci,aer=on,id=nvidia,bus=port6",
];

/// What QEMU, and not the guest, has seen happen to the hardware.
#[derive(Debug, Default, PartialEq)]
pub struct Seen {
    /// The devices whose state was wiped.
    pub reset: Vec<&'static str>,
    /// The ports on which the secondary bus reset bit was set.
    pub bus_resets: Vec<String>,
    /// The ports whose slots were switched off.
    pub power_cuts: Vec<String>,
    /// The watched devices whose config space was written, as even an unbind does.
    pub written: Vec<&'static str>,
}

impl Seen {
    pub fn bus_reset(port: &str, devices: &[&'static str]) -> Self {
        Self { reset: devices.into(), written: devices.into(), bus_resets: vec![port.into()], ..Self::default() }
    }

    pub fn power_cut(port: &str, devices: &[&'static str]) -> Self {
        Self { reset: devices.into(), written: devices.into(), power_cuts: vec![port.into()], ..Self::default() }
    }
}

pub struct Guest {
    qemu: Qemu,
    commands: RefCell<BufReader<UnixStream>>,
    qmp: RefCell<Qmp>,
    /// Where in the trace the last `watch` began.
    trace_start: Cell<usize>,
}

struct Qemu {
    process: Child,
    folder: tempfile::TempDir,
}

fn images() -> PathBuf {
    let images = binaries().join("../vm");
    assert!(images.join("testbed.ko").exists(), "the guest images are not built; run `make test`");
    images
}

fn initramfs() -> &'static Path {
    static PACKED: OnceLock<PathBuf> = OnceLock::new();
    PACKED.get_or_init(|| {
        let output = images().join("initramfs.cpio");
        let pack = Command::new(project().join("tests/vm/pack-initramfs.sh"))
            .args([images(), binaries(), output.clone()])
            .status();
        assert!(pack.unwrap().success());
        output
    })
}

impl Guest {
    /// A guest with busybox alone, and no agent yet.
    pub fn boot() -> Self {
        Self::launch("", &[])
    }

    /// A guest whose agent is running under a plan of these fields, watched from now on.
    pub fn with_agent(plan: &str) -> Self {
        Self::boot().under(plan)
    }

    /// The same, with the IOMMU that vfio needs.
    pub fn with_agent_and_iommu(plan: &str) -> Self {
        Self::launch("intel_iommu=on", &["-device", "intel-iommu"]).under(plan)
    }

    /// The same, with the log buffer that this kernel has on a server with 64 CPUs: 128 KiB, and 4 KiB for each further
    /// CPU, rounded up to a power of two.
    pub fn with_agent_and_a_servers_log_buffer(plan: &str) -> Self {
        Self::launch("log_buf_len=512K", &[]).under(plan)
    }

    /// A guest whose slots belong to ACPI, as in QEMU's default, and not to pciehp. It has no agent yet.
    pub fn with_acpi_hot_plug() -> Self {
        Self::launch("", &["-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=on"])
    }

    fn under(self, plan: &str) -> Self {
        self.write("/etc/defib/plan.yaml", &crate::plan(plan));
        self.start_agent();
        self.watch();
        self
    }

    pub fn with_systemd() -> Self {
        Self::launch_systemd(&[])
    }

    pub fn with_nvidia_gpu() -> Self {
        Self::launch_systemd(&NVIDIA_DEVICES)
    }

    /// A guest with systemd, in which `pci::SRIOV` is a BlueField with rshim and its tools.
    pub fn with_bluefield() -> Self {
        let guest = Self::launch_systemd_with("defib.bluefield", &[]);
        guest.run(
            "cd /usr/local/share/defib/bluefield; cp rshim.service /etc/systemd/system/
             for tool in mstflint mstfwreset; do cp $tool.sh /usr/local/bin/$tool; done; systemctl enable --now rshim",
        );
        guest.await_success("test -c /dev/rshim0/misc -a -c /dev/rshim0/boot");
        guest
    }

    /// A guest with systemd, the NVIDIA GPU and this BMC. Its processor is Intel's, since on QEMU's default one the
    /// kernel survives no uncorrected machine check.
    pub fn with_bmc(bmc: &crate::IpmiBmc) -> Self {
        let flags = bmc.qemu_flags();
        let processor = ["-cpu", "qemu64,vendor=GenuineIntel"];
        let guest =
            Self::launch_systemd(&[&flags.each_ref().map(String::as_str)[..], &processor, &NVIDIA_DEVICES].concat());
        guest.run("for module in /usr/local/share/defib/parts-modules/*.ko; do insmod $module || lsmod | grep -q $(modinfo -F name $module); done");
        guest
    }

    /// Leaves the real nvidia-smi under `/run/nvidia/driver`, and the GPU held by nvidia-persistenced.
    pub fn start_nvidia_driver_container(&self) {
        self.run("/usr/local/share/defib/nvidia-driver/start");
    }

    pub fn nvidia_smi(&self, arguments: &str) -> String {
        self.run(&format!("chroot /run/nvidia/driver nvidia-smi {arguments}"))
    }

    /// For a guest with systemd, in which a flash is being held.
    pub fn assert_shutdown_waits_for_flash(&self) {
        self.run("systemd-inhibit --list | grep 'shutdown.*firmware is being written.* block'");
        // Only on a terminal does systemctl name the inhibitor.
        self.refuses("systemctl reboot", 1, "Access denied");
        let scope = self.run("systemctl list-units --plain --no-legend 'defib-evt-*.scope' | cut -d ' ' -f 1");
        // As a shutdown that overrides the inhibitor does.
        self.run(&format!("systemctl stop --no-block {scope}"));
        let stopping = format!("systemctl show {scope} --value -p SubState | grep stop-sigterm");
        self.await_success(&format!("{stopping}; systemctl show {scope} --value -p TimeoutStopUSec | grep infinity"));
    }

    /// A guest with systemd, and copies of these files in `/media`. They come on a disk, since the serial line is slow.
    pub fn with_systemd_and_files(files: &[PathBuf]) -> Self {
        let mut archive = tar::Builder::new(tempfile::NamedTempFile::new().unwrap());
        files.iter().for_each(|file| archive.append_path_with_name(file, file.file_name().unwrap()).unwrap());
        let archive = archive.into_inner().unwrap();
        let disk = format!("if=none,id=files,format=raw,readonly=on,file={}", archive.path().display());
        let guest = Self::launch_systemd(&["-drive", &disk, "-device", "virtio-blk-pci,drive=files,addr=b.0"]);
        guest.run("tar -C /media -xf /dev/$(basename /sys/bus/pci/devices/0000:00:0b.0/virtio*/block/*)");
        guest
    }

    /// The cluster's node `guest`, whose agent runs under systemd as docs/cluster.md has it.
    pub fn joined_to(cluster: &crate::Cluster) -> Self {
        cluster.add_node("guest");
        cluster.credentials("guest", "defib-agent", "--bound-object-kind Node --bound-object-name guest");
        let guest = Self::near(cluster);
        guest.write(
            "/etc/defib/kubeconfig",
            &cluster.run("kubectl --kubeconfig guest.kubeconfig config view --flatten | sed s/10.96.0.1/10.96.0.2/"),
        );
        let guide = std::fs::read_to_string(project().join("docs/cluster.md")).unwrap();
        let drop_in = guide.split("```ini\n").nth(1).unwrap().split("```").next().unwrap().replace("NODE", "guest");
        guest.write("/etc/systemd/system/defib-agent.service.d/override.conf", &drop_in);
        guest.run("systemctl daemon-reload; systemctl start defib-agent");
        cluster.await_success("[ $(defib devices | grep -c ' test .*healthy') = 5 ]");
        guest
    }

    /// A guest with systemd in which the cluster's API server is at 10.96.0.2, and nothing else is reachable.
    fn near(cluster: &crate::Cluster) -> Self {
        let network = Self::network_to(cluster, "10.96.0.2");
        let guest =
            Self::launch_systemd(&[&network.each_ref().map(String::as_str)[..], &["-device", "edu,addr=c.0"]].concat());
        guest.run("busybox ip link set eth0 up; busybox ip address add 10.96.0.15/24 dev eth0");
        guest
    }

    /// QEMU's flags for a network in which only the cluster's API server answers, at `address`.
    pub(crate) fn network_to(cluster: &crate::Cluster, address: &str) -> [String; 4] {
        let busybox = images().join("base/busybox");
        let relay = format!("nsenter --net --target {} {} nc 10.96.0.1 443", cluster.pid(), busybox.display());
        let network = format!(
            "user,id=network,restrict=on,net=10.96.0.0/24,host=10.96.0.9,guestfwd=tcp:{address}:443-cmd:{relay}"
        );
        ["-netdev", &network, "-device", "virtio-net-pci,netdev=network,romfile=,addr=a.0"].map(String::from)
    }

    pub(crate) fn launch_systemd(extra: &[&str]) -> Self {
        Self::launch_systemd_with("", extra)
    }

    fn launch_systemd_with(kernel_flags: &str, extra: &[&str]) -> Self {
        let disk = format!("if=none,id=root,format=raw,snapshot=on,file={}", images().join("base/root.ext4").display());
        let root = ["-drive", &disk, "-device", "virtio-blk-pci,drive=root,addr=9.0"];
        let guest = Self::launch(
            &format!("defib.systemd rw systemd.show_status=no net.ifnames=0 {kernel_flags}"),
            &[&root, extra].concat(),
        );
        guest.try_run("systemctl is-system-running --wait");
        guest
    }

    fn launch(kernel_flags: &str, extra: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("qemu-system-x86_64");
        // Emulated, so that it is the same everywhere, and with no network. One CPU: before 8.1, QEMU lets a second
        // one run a stale translation of code that the kernel has just patched, and the kernel dies of "Oops: int3".
        let machine = "-M q35 -accel tcg -smp 1 -m 768 -nodefaults -display none -no-reboot -smbios type=1,product=defib-testbed \
                       -global ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off -blockdev null-co,node-name=blank,read-zeroes=on \
                       -serial file:console.log -serial unix:commands.sock,server=on,wait=on \
                       -qmp unix:qmp.sock,server=on,wait=off -trace pci_cfg_write -D trace.log";
        command.current_dir(folder.path()).args(machine.split_whitespace()).args(extra);
        command.args(DEVICES.iter().flat_map(|device| ["-device", device]));
        command.arg("-kernel").arg(images().join("base/vmlinuz")).arg("-initrd").arg(initramfs());
        // no_timer_check: the kernel's test of its timer can fail on a busy host.
        // norandmaps: QEMU translates a program anew for each address that it is loaded at, and checks every write to a
        // page against all of that page's translations. With random addresses they pile up, and the boot after a
        // reboot, which overwrites those pages, can take minutes.
        command.args([
            "-append",
            &format!("console=ttyS0 loglevel=4 panic=-1 no_timer_check norandmaps mitigations=off {kernel_flags}"),
        ]);
        command.stderr(fs::File::create(folder.path().join("qemu.log")).unwrap());
        let mut qemu = Qemu { process: command.spawn().expect("QEMU is not installed; run `make test`"), folder };

        let mut commands = BufReader::new(qemu.connect("commands.sock"));
        let qmp = Qmp::greet(qemu.connect("qmp.sock"));
        let mut greeting = String::new();
        commands.read_line(&mut greeting).expect("the guest did not boot");
        assert!(greeting.ends_with("ready\n"), "the guest did not boot");
        Self { qemu, commands: commands.into(), qmp: qmp.into(), trace_start: Cell::new(0) }
    }

    pub fn start_agent(&self) {
        self.run("defib-agent run --standalone --allow-virtual-slots >>/run/agent.log 2>&1 & echo $! >/run/agent.pid");
        self.await_success("defib status");
    }

    pub fn crash_agent(&self) {
        self.run("kill -9 $(cat /run/agent.pid)");
        self.await_success("! test -d /proc/$(cat /run/agent.pid)");
    }

    /// Tells the test module, in `vm/module/testbed.c`, to do something.
    pub fn tell_module(&self, command: &str) {
        self.run(&format!("echo {command} >/sys/module/testbed/parameters/command"));
    }

    /// Wedges the GPU, and returns its event.
    pub fn wedge(&self, address: &str) -> RecoveryEvent {
        self.tell_module(&format!("wedge {address}"));
        self.await_event(address, |event| event.state.is_open())
    }

    /// Runs a script that leads to a reboot, and returns once the guest is back. Any other reboot ends the guest.
    pub fn reboot_by(&self, script: &str) {
        // A sysctl in the guest could undo `norandmaps`, which would show only as a rare timeout here.
        self.run("grep -x 0 /proc/sys/kernel/randomize_va_space");
        self.qmp.borrow_mut().execute("set-action", json!({ "reboot": "reset" }));
        let mut commands = self.commands.borrow_mut();
        writeln!(commands.get_mut(), "{}", BASE64_STANDARD.encode(script)).unwrap();
        let mut line = Vec::new();
        while !line.ends_with(b"ready\n") {
            assert_ne!(commands.read_until(b'\n', &mut line).expect("the guest did not come back"), 0);
        }
        self.qmp.borrow_mut().execute("set-action", json!({ "reboot": "shutdown" }));
    }

    pub fn monitor(&self, command: &str) {
        self.qmp.borrow_mut().execute("human-monitor-command", json!({ "command-line": command }));
    }

    /// Leaves a mark in each device that only a reset wipes, and starts `seen` afresh.
    pub fn watch(&self) {
        // The disk's own driver has left one.
        WATCHED
            .iter()
            .filter(|(address, _)| *address != pci::DISK)
            .for_each(|(address, _)| self.tell_module(&format!("arm {address}")));
        self.trace_start.set(self.trace().len());
        assert_eq!(self.seen(), Seen::default());
    }

    fn trace(&self) -> String {
        fs::read_to_string(self.qemu.folder.path().join("trace.log")).unwrap()
    }

    pub fn seen(&self) -> Seen {
        const BRIDGE_CONTROL: u32 = 0x3e;
        const ROOT_PORT_SLOT_CONTROL: u32 = 0x6c;

        let mut seen = Seen::default();
        let mut written = Vec::new();
        for line in self.trace()[self.trace_start.get()..].lines() {
            let [.., model, address, offset, "<-", value] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
            let number =
                |text: &str| u32::from_str_radix(text.trim_start_matches('@').trim_start_matches("0x"), 16).unwrap();
            let address = format!("0000:{address}");
            match (number(offset), number(value)) {
                (BRIDGE_CONTROL, value) if value & 0x40 != 0 => seen.bus_resets.push(address),
                (ROOT_PORT_SLOT_CONTROL, value) if model == "pcie-root-port" && value & 0x400 != 0 => {
                    seen.power_cuts.push(address)
                }
                _ => written.push(address),
            }
        }
        // The register is written several times while the power is off.
        seen.power_cuts.dedup();
        for (address, name) in WATCHED {
            let path = format!("/machine/peripheral/{name}/virtio-backend");
            let status = self.qmp.borrow_mut().execute("x-query-virtio-status", json!({ "path": path }));
            seen.reset.extend(status["status"]["statuses"].as_array().unwrap().is_empty().then_some(address));
            seen.written.extend(written.iter().any(|other| other == address).then_some(address));
        }
        seen
    }
}

impl Machine for Guest {
    fn try_run(&self, script: &str) -> Output {
        let mut commands = self.commands.borrow_mut();
        writeln!(commands.get_mut(), "{}", BASE64_STANDARD.encode(script)).unwrap();
        let mut answer = String::new();
        commands.read_line(&mut answer).unwrap_or_else(|error| panic!("{script}: no answer: {error}"));
        let [code, stdout, stderr] = answer.trim_end_matches('\n').split(' ').collect::<Vec<_>>()[..] else {
            panic!("{script}: the guest answered {answer:?}");
        };
        let text = |encoded| String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap()).into_owned();
        Output { code: code.parse().unwrap(), stdout: text(stdout), stderr: text(stderr) }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // Not through try_run, which would panic again if the guest is dead.
            let script = "dmesg | tail -n 30; cat /run/agent.log || journalctl -n 80 -u defib-agent -u 'slurm*' -u kubelet; \
                          tail -n 40 /var/log/pods/defib*/*/*.log";
            let commands = self.commands.get_mut();
            let mut answer = String::new();
            let _ = commands.get_ref().set_read_timeout(Some(LIMIT / 10));
            let _ = writeln!(commands.get_mut(), "{}", BASE64_STANDARD.encode(script))
                .and_then(|()| commands.read_line(&mut answer));
            let log = answer.split(' ').nth(1).and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
            eprintln!("--- the guest's logs\n{}", String::from_utf8_lossy(&log.unwrap_or_default()));
        }
    }
}

impl Qemu {
    fn connect(&mut self, socket: &str) -> UnixStream {
        let stream = eventually(|| {
            assert_eq!(self.process.try_wait().unwrap(), None, "QEMU ended");
            UnixStream::connect(self.folder.path().join(socket)).map_err(|error| error.to_string())
        });
        stream.set_read_timeout(Some(LIMIT)).unwrap();
        stream
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        for log in ["qemu.log", "console.log"].into_iter().filter(|_| std::thread::panicking()) {
            eprintln!("--- {log}\n{}", fs::read_to_string(self.folder.path().join(log)).unwrap_or_default());
        }
    }
}

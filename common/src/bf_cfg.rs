//! Renders a BlueField's bf.cfg: the installer's variables, and cloud-init's settings for the first boot.
//!
//! The installer sources bf.cfg as root, so a flavor's text only ever appears inside single quotes or as base64.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::{
    bootstrap::Token,
    resources::{FileOperation, FlavorSpec, Join, MAX_BF_CFG_BYTES},
};

/// What the first boot writes to the rshim log once it has done all that the flavor asks.
pub const FIRST_BOOT_DONE: &str = "defib: first boot done";
const PASSWORD_VARIABLE: &str = "ubuntu_PASSWORD";
const FIRST_BOOT_SCRIPT: &str = "/opt/defib/first-boot.sh";
/// The card's first port, as the card itself sees it.
const FIRST_PORT: &str = "0000:03:00.0";

/// Quotes the text as one shell word.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn all_quoted<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    words.into_iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

/// An entry of cloud-init's `write_files`.
fn file_entry(path: &str, permissions: &str, content: &str) -> Value {
    json!({ "path": path, "permissions": permissions, "encoding": "b64", "content": BASE64_STANDARD.encode(content) })
}

/// The files that cloud-init writes on the card's first boot, and the shell steps that it then runs.
#[derive(Default)]
struct FirstBoot {
    files: Vec<Value>,
    steps: Vec<String>,
}

impl FirstBoot {
    fn add_file(&mut self, path: &str, permissions: &str, content: &str) {
        self.files.push(file_entry(path, permissions, content));
    }

    /// Adds a step to the first boot's script. If the step fails, `name` appears in the rshim log.
    fn add_step(&mut self, name: &str, script: &str) {
        self.steps.push(format!("step={name}\n{script}\n"));
    }

    /// Adds the script and a systemd unit, `defib-NAME`, that runs it. The caller must enable the unit.
    fn add_service(&mut self, name: &str, script: &str) {
        let unit = format!(
            "[Unit]\nAfter=network.target\n\n[Service]\nExecStart=/bin/bash /opt/defib/{name}.sh\n\n[Install]\nWantedBy=multi-user.target\n"
        );
        self.add_file(&format!("/opt/defib/{name}.sh"), "0700", script);
        self.add_file(&format!("/etc/systemd/system/defib-{name}.service"), "0644", &unit);
    }

    fn set_up_system(&mut self, flavor: &FlavorSpec) {
        let bridge = json!({ "br-comm-ch": { "dhcp4": true, "interfaces": ["pf0vf0"] } });
        let ports = json!({ "pf0vf0": {}, "tmfifo_net0": { "addresses": ["192.168.100.2/30"] }, "oob_net0": { "dhcp4": true, "optional": true } });
        let network =
            json!({ "network": { "version": 2, "renderer": "networkd", "ethernets": ports, "bridges": bridge } });
        self.add_file("/etc/netplan/99-defib.yaml", "0600", &network.to_string());
        self.add_file("/etc/modules-load.d/defib.conf", "0644", "br_netfilter\n");
        let defaults =
            ["net.ipv4.ip_forward=1", "net.bridge.bridge-nf-call-iptables=1", "net.bridge.bridge-nf-call-ip6tables=1"];
        let settings = defaults.into_iter().chain(flavor.sysctl.parameters.iter().map(String::as_str));
        self.add_file(
            "/etc/sysctl.d/99-defib.conf",
            "0644",
            &settings.map(|line| format!("{line}\n")).collect::<String>(),
        );
        self.add_step("sysctl", "modprobe br_netfilter\nsysctl -e -p /etc/sysctl.d/99-defib.conf");
        if !flavor.grub.kernel_parameters.is_empty() {
            let line = format!("GRUB_CMDLINE_LINUX={}\n", quoted(&flavor.grub.kernel_parameters.join(" ")));
            self.add_file("/etc/default/grub.d/99-defib.cfg", "0644", &line);
            self.add_step("grub", "update-grub");
        }
    }

    fn set_up_nic(&mut self, flavor: &FlavorSpec) {
        let parameters = flavor.nvconfig.first().map_or(&[][..], |config| &config.parameters);
        if !parameters.is_empty() {
            let set = format!("mlxconfig -d \"$device\" -y set {}", all_quoted(parameters));
            self.add_step("nvconfig", &format!("mst start\nfor device in /dev/mst/*; do {set}; done"));
        }
        let sub_functions =
            parameters.iter().rev().find_map(|parameter| parameter.strip_prefix("PF_TOTAL_SF=")?.parse::<u16>().ok());
        if let Some(last) = sub_functions.and_then(|count| count.checked_sub(1)) {
            let create = format!("mlnx-sf --action create --device {FIRST_PORT} --sfnum \"$number\"");
            // The service creates the sub-functions from the next boot on: the firmware has no room for them until it
            // is reset.
            self.add_service("functions", &format!("for number in $(seq 0 {last}); do {create}; done\n"));
            self.add_step("functions", "systemctl enable defib-functions");
        }
        if let Some(script) = &flavor.ovs.raw_config_script {
            self.add_file("/opt/defib/ovs.sh", "0700", script);
            self.add_step("ovs", "bash -e /opt/defib/ovs.sh");
        }
    }

    /// Makes containerd pull the images of nvcr.io through this mirror.
    fn set_up_mirror(&mut self, endpoint: &str) {
        let url = if endpoint.contains("://") { endpoint.into() } else { format!("https://{endpoint}") };
        let hosts = format!("[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n", json!(url));
        self.add_file("/etc/containerd/certs.d/nvcr.io/hosts.toml", "0644", &hosts);
        self.add_step(
            "containerd",
            r#"containerd config dump | sed '/\.registry\]$/,/config_path/ s|config_path = .*|config_path = "/etc/containerd/certs.d"|' >/etc/containerd/config.new
mv /etc/containerd/config.new /etc/containerd/config.toml"#,
        );
    }

    /// Adds a service that runs `kubeadm join`. The service keeps trying, because the card has no route to its cluster
    /// until the host has rebooted and bridged its VF.
    fn set_up_join(&mut self, name: &str, join: &Join, token: &Token) {
        let mut arguments =
            vec![join.server.clone(), format!("--token={}.{}", token.id, token.secret), format!("--node-name={name}")];
        arguments.extend(join.ca_cert_hashes.iter().map(|hash| format!("--discovery-token-ca-cert-hash={hash}")));
        let script = format!(
            "until kubeadm join {}; do\n  rm -f /etc/kubernetes/pki/ca.crt /etc/kubernetes/bootstrap-kubelet.conf\n  sleep 5\ndone\n\
             systemctl disable defib-join\nrm /opt/defib/join.sh\n",
            all_quoted(&arguments)
        );
        let kubelet = "[Service]\nEnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\nEnvironmentFile=-/etc/default/kubelet\nExecStart=\n\
            ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
            --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS\n";
        // This drop-in sorts after the image's own, which runs the kubelet without a cluster.
        self.add_file("/etc/systemd/system/kubelet.service.d/99-defib.conf", "0644", kubelet);
        self.add_service("join", &script);
        self.add_step(
            "join",
            "systemctl stop kubelet\nsystemctl enable containerd kubelet\nsystemctl enable --now --no-block defib-join",
        );
    }

    fn into_user_data(mut self, name: &str, password: Option<&str>) -> String {
        let error_trap = "trap 'bfrshlog \"ERR defib: first boot failed at: $step\"' ERR";
        let script = format!(
            "set -eE -o pipefail\n{error_trap}\nsystemctl daemon-reload\n{}bfrshlog {}\n",
            self.steps.concat(),
            quoted(FIRST_BOOT_DONE)
        );
        self.add_file(FIRST_BOOT_SCRIPT, "0700", &script);
        let mut user = json!({ "name": "ubuntu", "groups": "adm, sudo", "shell": "/bin/bash", "sudo": "ALL=(ALL) NOPASSWD:ALL", "lock_passwd": password.is_none() });
        if let Some(hash) = password {
            user["hashed_passwd"] = hash.into();
        }
        let settings = json!({ "hostname": name, "fqdn": name, "prefer_fqdn_over_hostname": true, "users": [user], "write_files": self.files, "runcmd": [["bash", FIRST_BOOT_SCRIPT]] });
        // JSON is YAML, once the characters that YAML takes for line breaks, or forbids, are escaped.
        let escaped = |character: char| {
            if character <= '~' { character.to_string() } else { format!("\\U{:08x}", u32::from(character)) }
        };
        format!("#cloud-config\n{}\n", settings.to_string().chars().map(escaped).collect::<String>())
    }
}

/// Renders bf.cfg for the card whose host name is `name`. Fails if a parameter is not a shell variable, or if the file
/// is longer than the installer reads.
pub fn render(flavor: &FlavorSpec, name: &str, join: Option<(&Join, &Token)>) -> Result<String, String> {
    let mut boot = FirstBoot::default();
    boot.set_up_system(flavor);
    boot.set_up_nic(flavor);
    if let Some(endpoint) = &flavor.containerd_config.registry_endpoint {
        boot.set_up_mirror(endpoint);
    }
    if let Some((join, token)) = join {
        boot.set_up_join(name, join, token);
    }
    for file in &flavor.config_files {
        let mut entry = file_entry(&file.path, file.permissions.as_deref().unwrap_or("0644"), &file.raw);
        entry["append"] = (file.operation == FileOperation::Append).into();
        boot.files.push(entry);
    }
    let (passwords, variables): (Vec<_>, Vec<_>) = flavor
        .bfcfg_parameters
        .iter()
        .filter_map(|parameter| parameter.split_once('='))
        .partition(|(name, _)| *name == PASSWORD_VARIABLE);
    if let Some((name, _)) =
        variables.iter().find(|(name, _)| !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
    {
        return Err(format!("{name:?} in bfcfgParameters is not a variable's name"));
    }
    // People put a password hash in quotes because of its dollar signs. No hash has quotes of its own, so they are
    // trimmed.
    let password_hash = passwords.last().map(|(_, hash)| hash.trim_matches(['\'', '"']));
    let user_data = boot.into_user_data(name, password_hash);
    let config = format!(
        "# bf.cfg, written by defib\n{}\nbfb_modify_os() {{\n\
         mkdir -p /mnt/etc/cloud/cloud.cfg.d /mnt/var/lib/cloud/seed/nocloud-net\n\
         echo 'network: {{config: disabled}}' >/mnt/etc/cloud/cloud.cfg.d/99-defib.cfg\n\
         (umask 077; rm -f {USER_DATA}; printf %s {} >{USER_DATA})\n}}\n",
        variables.iter().map(|(name, value)| format!("{name}={}\n", quoted(value))).collect::<String>(),
        quoted(&user_data),
        USER_DATA = "/mnt/var/lib/cloud/seed/nocloud-net/user-data",
    );
    match config.len() {
        ..=MAX_BF_CFG_BYTES => Ok(config),
        size => Err(format!(
            "bf.cfg would have {size} bytes, and the installer reads {MAX_BF_CFG_BYTES}; shorten configFiles or the OVS script"
        )),
    }
}

//! A guest that is a Kubernetes node, with a kubelet, containerd and cgroup v2 of its own.

use std::process::Command;

use crate::{Cluster, Guest, Machine, binaries, guest::NVIDIA_DEVICES, project, tools_path};

impl Guest {
    /// The cluster's node `node1`, once it is ready. It has the images of `node/build-disk.sh`, and an NVIDIA GPU.
    pub fn node_of(cluster: &Cluster) -> Self {
        let disk = cluster.path("node.ext4");
        let mut build = Command::new("unshare");
        build.args(["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        build
            .arg(project().join("tests/node/build-disk.sh"))
            .args([binaries(), disk.clone()])
            .env("PATH", tools_path());
        assert!(build.status().unwrap().success());

        let network = Self::network_to(cluster, "10.96.0.1");
        let drive = format!("if=none,id=node,format=raw,cache=unsafe,file={}", disk.display());
        let machine = ["-m", "3072", "-drive", &drive, "-device", "virtio-blk-pci,drive=node,addr=b.0"];
        let guest =
            Self::launch_systemd(&[&machine, &network.each_ref().map(String::as_str)[..], &NVIDIA_DEVICES].concat());
        guest.write(
            "/etc/kubelet.kubeconfig",
            &cluster.run("kubectl --kubeconfig kubelet.kubeconfig config view --flatten"),
        );
        guest.run("mount /dev/$(basename /sys/bus/pci/devices/0000:00:0b.0/virtio*/block/*) /srv; /srv/start.sh");
        cluster.await_success("kubectl wait node/node1 --for condition=Ready --timeout 1m");
        guest
    }
}

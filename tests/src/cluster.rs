//! A real Kubernetes control plane in namespaces of its own, with or without a real node.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    process::{Child, Command},
};

use defib_common::resources::{EventState, NodeRecovery, RecoveryEvent, StateReason};
use serde_json::{Value, json};

use crate::{Machine, Output, binaries, eventually, project};

const ALPHA_API: (&str, &str) = ("RUNTIME_CONFIG", "resource.k8s.io/v1alpha3=true");

pub struct Cluster {
    folder: tempfile::TempDir,
    bed: Child,
    /// The agents by node, and the reconcilers.
    programs: RefCell<BTreeMap<String, Child>>,
}

/// Programs from `cluster/prepare.sh` come first.
pub fn tools_path() -> String {
    let tools = binaries().join("../cluster");
    assert!(tools.join("stamp").exists(), "the cluster's programs are not there; run `make test`");
    format!("{}:{1}/conda/bin:{1}/debian/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin", binaries().display(), tools.display())
}

impl Cluster {
    /// With `install.yaml` applied, the reconciler running under its own account, and an agent on a simulated host for
    /// each node. The nodes have no kubelet, so the chart's own pods never start.
    pub fn with(nodes: &[&str], plan: &str) -> Self {
        Self::installed(false).populate(nodes, plan, "")
    }

    /// The same, with device taints switched on, and the reconciler told so.
    pub fn with_device_taints(nodes: &[&str], plan: &str) -> Self {
        Self::installed(true).populate(nodes, plan, "--trust-device-taints")
    }

    /// The same, where the API server serves DeviceTaintRules but their feature gate is off, so nothing obeys them.
    pub fn with_ignored_device_taints(nodes: &[&str], plan: &str) -> Self {
        Self::installed_with(&[ALPHA_API]).populate(nodes, plan, "")
    }

    /// With `install.yaml` applied, and nothing of defib's running.
    pub fn installed(device_taints: bool) -> Self {
        Self::installed_with(if device_taints { &[ALPHA_API, ("FEATURE_GATES", "DRADeviceTaints=true")] } else { &[] })
    }

    /// The same, without the controller manager and the scheduler, which would take a benchmark's cores.
    pub fn bare() -> Self {
        Self::installed_with(&[("BARE", "true")])
    }

    /// With nothing of defib's installed, and no node.
    pub fn empty() -> Self {
        Self::control_plane(&[])
    }

    fn installed_with(settings: &[(&str, &str)]) -> Self {
        let manifest = project().join("manifests/install.yaml");
        Self::control_plane(&[settings, &[("MANIFEST", manifest.to_str().unwrap())]].concat())
    }

    fn control_plane(settings: &[(&str, &str)]) -> Self {
        let script = project().join("tests/cluster/control-plane.sh");
        let mut command = Command::new("unshare");
        command.args(["--net", "--pid", "--fork", "--kill-child"]).arg(script);
        command.envs(settings.iter().copied()).env("PATH", tools_path());
        Self::launch(tempfile::tempdir().unwrap(), command, "ready")
    }

    /// Kubernetes 1.30, the oldest that the chart allows. Its one node, `node1`, has a real kubelet and containerd, and
    /// the images `localhost/{base,defib}:test`.
    pub fn with_real_node() -> Self {
        let (folder, scripts) = (tempfile::tempdir().unwrap(), project().join("tests/cluster"));
        let mut build = Command::new(scripts.join("build-images.sh"));
        assert!(
            build
                .args([binaries(), binaries().join("../vm/base/busybox")])
                .current_dir(folder.path())
                .status()
                .unwrap()
                .success()
        );
        let mut command = Command::new(scripts.join("cgroups.sh"));
        command.arg("enter").arg(cgroup(&folder));
        command
            .args("unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc".split(' '))
            .arg(scripts.join("node.sh"));
        command.env("CNI_PLUGINS", binaries().join("../cluster/debian/usr/lib/cni"));
        command.env("PATH", format!("{}:{}", binaries().join("../cluster/conda-1.30/bin").display(), tools_path()));
        let cluster = Self::launch(folder, command, "node-started");
        cluster.await_success("kubectl wait node/node1 --for condition=Ready --timeout 5s");
        cluster
    }

    fn launch(folder: tempfile::TempDir, mut command: Command, sign: &str) -> Self {
        assert!(nix::unistd::geteuid().is_root(), "a cluster's namespaces need root; run `make test`");
        let log = fs::File::create(folder.path().join("bed.log")).unwrap();
        command.current_dir(folder.path()).env("HOME", folder.path()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut cluster = Self { bed: command.spawn().unwrap(), folder, programs: RefCell::default() };
        eventually(|| {
            assert_eq!(
                cluster.bed.try_wait().unwrap(),
                None,
                "{}",
                fs::read_to_string(cluster.folder.path().join("bed.log")).unwrap()
            );
            cluster.folder.path().join(sign).exists().then_some(()).ok_or("the cluster has not started".into())
        });
        cluster
    }

    fn populate(self, nodes: &[&str], plan: &str, reconciler_flags: &str) -> Self {
        self.apply(&crate::plan(plan));
        self.start_reconciler("reconciler", &format!("--max-unavailable 100% {reconciler_flags}"));
        for node in nodes {
            self.add_node(node);
            self.start_agent(node);
        }
        let ready = format!("[ $(defib devices | grep -c ' test .*healthy') = {} ]", 8 * nodes.len());
        self.await_success(&ready);
        self
    }

    /// The process whose network namespace the cluster is in.
    pub fn pid(&self) -> u32 {
        self.bed.id()
    }

    /// Moves the calling thread, and the servers that it starts from now on, to the cluster's loopback.
    pub fn enter_network(&self) {
        let network = fs::File::open(format!("/proc/{}/ns/net", self.pid())).unwrap();
        nix::sched::setns(network, nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.folder.path().join(name)
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command
            .args(["--net", "--target", &self.pid().to_string(), "sh", "-ec", script])
            .current_dir(self.folder.path());
        command
            .env_clear()
            .env("PATH", tools_path())
            .env("HOME", self.folder.path())
            .env("KUBECONFIG", "admin.kubeconfig");
        command
    }

    pub fn apply(&self, manifest: &str) {
        self.write("manifest.yaml", manifest);
        self.run("kubectl apply -f manifest.yaml");
    }

    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.run(&format!("kubectl get -o json {what}"))).unwrap()
    }

    pub fn add_node(&self, name: &str) {
        // The scheduler preempts a test's pods for the chart's own if the node has no room for both.
        let resources = json!({ "cpu": 8, "memory": "8Gi", "pods": 250, "gpu.intel.com/xe": 8 });
        let status = json!({ "capacity": resources, "conditions": [{ "type": "Ready", "status": "True" }] });
        self.write("node.json", &json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": { "kubernetes.io/os": "linux" } }, "status": status }).to_string());
        self.run("kubectl create -f node.json");
    }

    /// Writes `FILE.kubeconfig` for one of the shipped service accounts.
    pub fn credentials(&self, file: &str, account: &str, flags: &str) {
        let token = format!("$(kubectl -n defib-system create token {account} {flags})");
        self.run(&format!("token={token}; sed \"s/token: admin/token: $token/\" admin.kubeconfig >{file}.kubeconfig"));
    }

    pub fn start(&self, name: &str, command: &str) {
        let script =
            format!("KUBECONFIG={name}.kubeconfig exec {command} --metrics-address 127.0.0.1:0 2>>{name}.own.log");
        assert!(self.programs.borrow_mut().insert(name.into(), self.shell(&script).spawn().unwrap()).is_none());
    }

    pub fn start_reconciler(&self, name: &str, flags: &str) {
        self.credentials(name, "defib-reconciler", "");
        self.start(name, &format!("defib-reconciler run {flags}"));
    }

    /// Waits until a reconciler leads. A RecoveryRequest that is made before then expires within seconds.
    #[track_caller]
    pub fn await_leader(&self) {
        self.await_success("kubectl -n defib-system get lease defib-reconciler -o yaml | grep holderIdentity");
    }

    /// Waits until every CRD is established. `kubectl wait` alone fails at once on a CRD that has no conditions yet.
    #[track_caller]
    pub fn await_crds(&self) {
        self.await_success("kubectl wait crd --all --for condition=Established");
    }

    /// Its `validate` hook holds a repair at its last step for as long as the file `linger` exists.
    pub fn start_agent(&self, node: &str) {
        self.start_agent_with(node, "");
    }

    pub fn start_agent_with(&self, node: &str, flags: &str) {
        self.start_agent_program("defib-agent", node, flags);
    }

    pub fn start_agent_program(&self, program: &str, node: &str, flags: &str) {
        self.credentials(node, "defib-agent", &format!("--bound-object-kind Node --bound-object-name {node}"));
        self.run(&format!("sed -i s/10.96.0.1/10.96.0.2/ {node}.kubeconfig"));
        if self.try_run("test -x config/hooks/validate").code != 0 {
            self.write("config/hooks/validate", "#!/bin/sh\nif test -e linger; then exit 75; fi\n");
            self.run("chmod +x config/hooks/validate");
        }
        self.start(
            node,
            &crate::with_flags(&format!(
                "{program} run --simulate --node-name {node} --config-dir config --state-dir {node}.state --firmware-root firmware"
            ), flags),
        );
    }

    pub fn pid_of(&self, name: &str) -> u32 {
        self.programs.borrow()[name].id()
    }

    pub fn kill(&self, name: &str) {
        let mut program = self.programs.borrow_mut().remove(name).unwrap();
        program.kill().and_then(|()| program.wait()).unwrap();
    }

    pub fn signal(&self, name: &str, signal: &str) {
        self.run(&format!("kill -{signal} {}", self.pid_of(name)));
    }

    /// A running pod on `node`. With no grace period, it needs no kubelet to go when it is evicted.
    pub fn add_pod(&self, node: &str, name: &str, metadata: Value, spec: Value) {
        let mut pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": metadata,
            "spec": { "nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{ "name": "c", "image": "none" }] },
        });
        pod["metadata"]["name"] = name.into();
        spec.as_object().unwrap().iter().for_each(|(field, value)| pod["spec"][field] = value.clone());
        self.apply(&pod.to_string());
        let running =
            json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } });
        self.run(&format!("kubectl patch -f manifest.yaml --subresource status --type merge -p '{running}'"));
    }

    /// Publishes the node's devices, by name and PCI address, as Intel's DRA driver would.
    pub fn publish_devices(&self, node: &str, devices: &[(&str, &str)]) {
        let device = |(name, address): &(&str, &str)| json!({ "name": name, "attributes": { "resource.kubernetes.io/pciBusID": { "string": address } } });
        let pool = json!({ "name": node, "generation": 1, "resourceSliceCount": 1 });
        let devices: Vec<_> = devices.iter().map(device).collect();
        let spec = json!({ "driver": "gpu.intel.com", "nodeName": node, "pool": pool, "devices": devices });
        self.apply(&json!({ "apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": { "name": node }, "spec": spec }).to_string());
    }

    /// A script that prints the metrics of the reconciler of this name.
    pub fn metrics_of(&self, name: &str) -> String {
        format!("kubectl --server $(grep -o 'http://.*' {name}.own.log | tail -n 1) get --raw /metrics")
    }

    pub fn pods(&self) -> String {
        self.run("kubectl get pods -o name | cut -d/ -f2 | paste -sd ' ' -")
    }

    pub fn inject(&self, node: &str, address: &str, fault: &str) -> RecoveryEvent {
        self.run(&format!("defib inject --node {node} {address} {fault}"));
        self.await_on(node, address, |event| event.state.is_open() && event.state_reason != StateReason::AwaitingGate)
    }

    #[track_caller]
    pub fn await_on(&self, node: &str, address: &str, wanted: impl Fn(&RecoveryEvent) -> bool) -> RecoveryEvent {
        eventually(|| {
            let output = self.try_run(&format!("kubectl get noderecovery {node} -o json"));
            let recovery: NodeRecovery = serde_json::from_str(&output.stdout).map_err(|_| output.stderr)?;
            let latest = recovery
                .status
                .unwrap_or_default()
                .events
                .into_iter()
                .rfind(|event| event.device == address.parse().ok());
            let error = format!(
                "the latest event of {address} on {node} is {:?}",
                latest.as_ref().map(|event| (event.state, &event.state_message))
            );
            latest.filter(&wanted).ok_or(error)
        })
    }

    #[track_caller]
    pub fn await_state_on(&self, node: &str, address: &str, state: EventState) -> RecoveryEvent {
        self.await_on(node, address, |event| event.state == state)
    }

    /// How many of the node's simulated endpoints have been reset.
    pub fn resets(&self, node: &str) -> u64 {
        self.count(node, |found| &found["resets"])
    }

    pub fn flashes(&self, node: &str) -> u64 {
        self.count(node, |found| &found["chip"]["flashes"])
    }

    fn count(&self, node: &str, counter: impl Fn(&Value) -> &Value) -> u64 {
        let hardware: Value =
            serde_json::from_slice(&fs::read(self.path(&format!("{node}.state/simulated-host.json"))).unwrap())
                .unwrap();
        let endpoints =
            hardware["functions"].as_object().unwrap().values().filter(|found| found["secondary_bus"].is_null());
        endpoints.map(|found| counter(found).as_u64().unwrap()).sum()
    }

    pub fn is_tainted(&self, node: &str) -> bool {
        self.get(&format!("node {node}"))["spec"].to_string().contains("defib.dev/recovery")
    }

    pub fn is_cordoned(&self, node: &str) -> bool {
        self.get(&format!("node {node}"))["spec"]["unschedulable"] == true
    }

    #[track_caller]
    pub fn await_taint(&self, node: &str) {
        eventually(|| self.is_tainted(node).then_some(()).ok_or(format!("{node} is not tainted")));
    }

    #[track_caller]
    pub fn await_cordon(&self, node: &str) {
        eventually(|| self.is_cordoned(node).then_some(()).ok_or(format!("{node} is not cordoned")));
    }

    #[track_caller]
    pub fn await_no_mark(&self) {
        eventually(|| {
            let objects = self.run("kubectl get nodes,noderecoveries -o json");
            let slots =
                self.run("kubectl -n defib-system get configmap defib-ledger --ignore-not-found -o jsonpath={.data}");
            let marks = ["defib.dev/marks", "defib.dev/recovery", "defib.dev/fence"];
            match marks.into_iter().find(|mark| objects.contains(mark)) {
                Some(mark) => Err(format!("{mark} is still there")),
                None if slots.contains("plan") => Err(format!("slots are still taken: {slots}")),
                None => Ok(()),
            }
        });
    }
}

fn cgroup(folder: &tempfile::TempDir) -> String {
    format!("defib-test{}", folder.path().file_name().unwrap().display())
}

impl Machine for Cluster {
    /// With `--kubeconfig`, the command cannot stray to an agent of this machine's.
    fn try_run(&self, script: &str) -> Output {
        Output::of(self.shell(&format!("defib() {{ command defib --kubeconfig \"$KUBECONFIG\" \"$@\"; }}\n{script}")))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "kubectl get pods -A -o wide; tail -n 3 apiserver.log; tail -n 25 bed.log *.own.log kubelet.log log/pods/defib*/*/*.log | cut -c 1-250";
            eprintln!("{}", self.try_run(&format!("set +e; {logs}")).stdout);
        }
        for program in self.programs.get_mut().values_mut().chain([&mut self.bed]) {
            let _ = program.kill().and_then(|()| program.wait());
        }
        // The namespace's processes take a moment to die.
        let mut remove = Command::new(project().join("tests/cluster/cgroups.sh"));
        remove.arg("remove").arg(cgroup(&self.folder));
        eventually(|| {
            remove.output().unwrap().status.success().then_some(()).ok_or("the cgroups are still in use".into())
        });
    }
}

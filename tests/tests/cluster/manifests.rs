use defib_tests::{Cluster, Machine, Rehearsal, project, resource, tools_path};
use serde_json::{Value, json};

const PLAN: &str = "GPURecoveryPlan";
const APPROVAL: &str = "RecoveryApproval";
const REQUEST: &str = "RecoveryRequest";
const UPDATE: &str = "GPUFirmwareUpdate";
const UPGRADE: &str = "DriverUpgrade";

/// A kind, a spec, and for a bad one the field that both verdicts must name.
const CORPUS: &[(&str, &str, Option<&str>)] = &[
    (PLAN, "", None),
    (PLAN, "deviceId: '0xE20B', maxUnavailable: 3, maxFaulty: 25%, escalation: [sbr, slot], firmware: null", None),
    (
        PLAN,
        "deviceId: '0xe20b', subDeviceId: '0x1100', subVendorId: '0x8086', defaultResetType: amc, maxRetries: 0, \
         drain: {enable: true, timeoutSeconds: 300, namespacesToSkip: [kube-system]}, timeouts: {resetSeconds: 300, reflashSeconds: 600}, \
         xpuSmi: {image: tools, pullPolicy: IfNotPresent, insecureSkipTLSVerify: true}, skipImageVerification: true, \
         firmware: {file: fdo.bin, source: {containerSource: {name: firmware, insecureSkipTLSVerify: true}}}, \
         tolerations: [{key: gpu, operator: Exists}], approvals: [{eventId: evt-node1-slot-0000-03-00-0, consumed: true, \
         override: {recoveryType: sbr}}, {id: all, selector: {recoveryType: slot, nodeSelector: {rack: a}}, persistent: true}]",
        None,
    ),
    (
        UPGRADE,
        "daemonSet: {namespace: a, name: b}, modules: [{name: xe}], updateMethod: canary, holdAfterCanary: true",
        None,
    ),
    (UPGRADE, "daemonSet: {namespace: a, name: b}, modules: [{name: xe}], holdAfterCanary: true", Some("spec")),
    ("DPUSet", "dpuTemplate: {spec: {bfb: {name: a}, dpuFlavor: b}}, holdAfterCanary: true", Some("spec")),
    ("DPUSet", "dpuTemplate: {spec: {bfb: {name: a}, dpuFlavor: b}}, updateMethod: Canary", Some("spec.updateMethod")),
    (PLAN, "deviceId: 0xe20b", Some("spec.deviceId")),
    (PLAN, "deviceId: e20b", Some("spec.deviceId")),
    (PLAN, "deviceID: '0xe20b'", Some("spec.deviceID")),
    (PLAN, "drain: {timeoutSecond: 5}", Some("spec.drain.timeoutSecond")),
    (PLAN, "drain: {timeoutSeconds: 0}", Some("spec.drain.timeoutSeconds")),
    (PLAN, "drain: {scope: gpu}", Some("spec.drain.scope")),
    (PLAN, "defaultResetType: SBR", Some("spec.defaultResetType")),
    (PLAN, "escalation: [warp]", Some("spec.escalation[0]")),
    (PLAN, "maxUnavailable: 0", Some("spec.maxUnavailable")),
    (PLAN, "maxUnavailable: 101%", Some("spec.maxUnavailable")),
    (PLAN, "maxRetries: -1", Some("spec.maxRetries")),
    (PLAN, "suspend: 'true'", Some("spec.suspend")),
    (PLAN, "pause: {services: ['--now']}", Some("spec.pause.services[0]")),
    (PLAN, "firmware: {file: a, source: {}}", Some("spec.firmware.source")),
    (
        PLAN,
        "firmware: {file: a, source: {urlSource: {url: 'https://me:pw@h/a'}}}",
        Some("spec.firmware.source.urlSource.url"),
    ),
    (PLAN, "health: {baseline: {file: a, source: {volumeSource: {name: b}}}}", Some("spec.health.baseline.checksum")),
    (PLAN, "approvals: [{id: a}]", Some("spec.approvals[0]")),
    (PLAN, "approvals: [{id: a, selector: {}}, {id: a, selector: {}}]", Some("spec.approvals")),
    (APPROVAL, "eventId: evt-a, escalateTo: slot, expiresAt: '2030-01-01T00:00:00+02:00'", None),
    (
        APPROVAL,
        "selector: {}, persistent: true, window: {days: [Sat], start: '22:00', end: '06:00', timeZone: Asia/Tokyo}",
        None,
    ),
    (APPROVAL, "comment: neither", Some("spec")),
    (APPROVAL, "eventId: evt-a, persistent: true", Some("spec")),
    (APPROVAL, "eventId: a", Some("spec.eventId")),
    (APPROVAL, "eventId: evt-a, expiresAt: tomorrow", Some("spec.expiresAt")),
    (APPROVAL, "selector: {}, window: {start: '25:00', end: '06:00'}", Some("spec.window.start")),
    (APPROVAL, "selector: {}, window: {start: '22:00'}", Some("spec.window.end")),
    (
        APPROVAL,
        "selector: {}, window: {start: '22:00', end: '06:00', timeZone: Mars/Olympus}",
        Some("spec.window.timeZone"),
    ),
    (UPGRADE, "daemonSet: {namespace: a, name: b}, modules: [{name: xe}], podDeletion: {}, drain: {force: true}", None),
    (UPGRADE, "daemonSet: {namespace: a, name: b}, modules: []", Some("spec")),
    (UPGRADE, "daemonSet: {namespace: a, name: b}, modules: [{name: ../xe}]", Some("spec.modules[0].name")),
    (UPGRADE, "daemonSet: {namespace: a, name: b}, modules: [{name: xe}], safeLoad: true", Some("safeLoad")),
    ("BFB", "url: 'https://h/a.iso'", Some("spec.url")),
    ("DPUFlavor", "dpuResources: {cpu: 8, memory: 16Gi}, systemReservedResources: {memory: 900Mi}", None),
    (
        "DPUFlavor",
        "dpuResources: {memory: 1Gi}, systemReservedResources: {memory: 2G}",
        Some("systemReservedResources"),
    ),
    ("DPUFlavor", "dpuResources: {cpu: 8, a: 1k, b: 2}, systemReservedResources: {cpu: 8, a: 1000, b: 500m}", None),
    ("DPUFlavor", "dpuResources: {cpu: 8}, systemReservedResources: {cpu: 9}", Some("no larger there")),
    ("DPUFlavor", "dpuResources: {cpu: 500m}, systemReservedResources: {cpu: 1}", Some("no larger there")),
    ("DPUFlavor", "dpuResources: {cpu: 8}, systemReservedResources: {memory: 1}", Some("must be in dpuResources")),
    ("DPUFlavor", "bfcfgParameters: ['reboot; A=b']", Some("spec.bfcfgParameters[0]")),
    ("DPUFlavor", "configFiles: [{path: /a, permissions: 644}]", Some("spec.configFiles[0].permissions")),
    (
        "DPUSet",
        "dpuTemplate: {spec: {bfb: {name: a}, dpuFlavor: b, nodeEffect: {drain: true, hold: true}}}",
        Some("nodeEffect"),
    ),
    ("DPUCluster", "type: kamaji", Some("set version")),
    ("DPUCluster", "type: kamaji, version: v1.32.4", None),
    ("DPUCluster", "type: example.com/hosted", None),
    ("DPUCluster", "type: hosted, kubeconfig: a", Some("type")),
    ("DPUCluster", "type: static", Some("kubeconfig")),
    (REQUEST, "action: hold", None),
    (REQUEST, "action: hold, expiresAt: '9999-12-31T23:59:59Z'", Some("spec.expiresAt")),
    (REQUEST, "action: repair, nodeName: node1, device: '4D:00.0', recoveryType: slot", None),
    (REQUEST, "action: repair, nodeName: node1", Some("spec")),
    (REQUEST, "action: repair, nodeName: node1, device: '4d:20.0'", Some("spec.device")),
    (REQUEST, "action: explode", Some("spec.action")),
    (
        REQUEST,
        "action: repair, nodeName: n1, device: '03:00.0', recoveryType: firmware-update",
        Some("spec.recoveryType"),
    ),
    (UPDATE, "pciDeviceID: '0xe20b', content: {containerImage: fw, files: [{type: GFX, filename: a}]}", None),
    (
        UPDATE,
        "pciDeviceID: '0xe20b', maxUnavailable: 5%, content: {source: {urlSource: {url: 'https://h/'}}, files: [{type: GFX, filename: a}, {type: AMC, filename: b, version: '1'}]}",
        None,
    ),
    (UPDATE, "content: {containerImage: fw, files: [{type: GFX, filename: a}]}", Some("spec.pciDeviceID")),
    (UPDATE, "pciDeviceID: '0xe20b', content: {containerImage: fw, files: []}", Some("spec.content")),
    (
        UPDATE,
        "pciDeviceID: '0xe20b', content: {containerImage: fw, files: [{type: GFX, filename: a}, {type: GFX, filename: a}]}",
        Some("spec.content"),
    ),
    (UPDATE, "pciDeviceID: '0xe20b', content: {files: [{type: GFX, filename: a}]}", Some("spec.content")),
    (
        UPDATE,
        "pciDeviceID: '0xe20b', content: {source: {urlSource: {url: 'https://h/a'}}, files: [{type: GFX, filename: a}, {type: AMC, filename: b}]}",
        Some("spec.content"),
    ),
    (
        UPDATE,
        "pciDeviceID: '0xe20b', content: {containerImage: fw, files: [{type: GFX, filename: ../a}]}",
        Some("spec.content.files[0].filename"),
    ),
    (
        UPDATE,
        "pciDeviceID: '0xe20b', content: {containerImage: fw, files: [{type: gfx, filename: a}]}",
        Some("spec.content.files[0].type"),
    ),
    (
        UPDATE,
        "pciDeviceID: '0xe20b', content: {containerImage: fw, files: [{type: GFX, filename: a, checksum: abc}]}",
        Some("spec.content.files[0].checksum"),
    ),
    (
        UPDATE,
        "pciDeviceID: '0xe20b', content: {containerImage: fw, files: [{type: GFX, filename: a, version: 1.10}]}",
        Some("spec.content.files[0].version"),
    ),
    (
        UPDATE,
        "pciDeviceID: '0xe20b', content: {containerImage: fw, files: [{type: FAN_TABLE, filename: a, version: x}]}",
        Some("spec.content.files[0]"),
    ),
    (
        UPDATE,
        "pciDeviceID: '0xe20b', updateMethod: direct, holdAfterCanary: true, content: {containerImage: fw, files: [{type: GFX, filename: a}]}",
        Some("spec"),
    ),
    (
        UPDATE,
        "pciDeviceID: '0xe20b', activation: later, content: {containerImage: fw, files: [{type: GFX, filename: a}]}",
        Some("spec.activation"),
    ),
    (
        UPDATE,
        "pciDeviceID: '0xe20b', amcCredentialsSecret: ../x, content: {containerImage: fw, files: [{type: GFX, filename: a}]}",
        Some("spec.amcCredentialsSecret"),
    ),
    (
        PLAN,
        "drain: {when: idle, idleTimeoutSeconds: 60}, topologyBudgets: [{label: example.com/rack, maxUnavailable: 1}]",
        None,
    ),
    (PLAN, "drain: {idleTimeoutSeconds: 60}", Some("spec.drain")),
    (PLAN, "drain: {when: later}", Some("spec.drain.when")),
    (PLAN, "topologyBudgets: [{label: 'a rack', maxUnavailable: 1}]", Some("spec.topologyBudgets[0].label")),
    (PLAN, "nodeAnnotations: {example.com/keep: 'true'}", None),
    (PLAN, "nodeAnnotations: {'not a key': a}", Some("spec.nodeAnnotations")),
    (PLAN, "nodeAnnotations: {defib.dev/marks: a}", Some("spec.nodeAnnotations")),
    (PLAN, "replaceCondition: {type: Ready, status: 'False'}", Some("spec.replaceCondition")),
    (PLAN, "replaceCondition: {type: Broken, status: Unknown}", Some("spec.replaceCondition.status")),
];

#[test]
fn defib_check_and_the_api_server_give_the_same_verdicts() {
    let cluster = Cluster::installed(false);
    for (kind, spec, field) in CORPUS {
        cluster.write("case.yaml", &resource(kind, spec));
        for (judge, code) in [("defib check case.yaml", 2), ("kubectl apply --dry-run=server -f case.yaml", 1)] {
            cluster.refuses(&format!("{judge} # {spec}"), if field.is_some() { code } else { 0 }, field.unwrap_or(""));
        }
    }
    let examples = project().join("manifests/examples");
    cluster.run(&format!("defib check {0}; kubectl apply --dry-run=server -f {0}", examples.display()));
    match std::env::var("DEFIB_SHARED") {
        Ok(shared) => {
            let sample = format!(
                "sed s,intel.com/v1alpha1,defib.dev/v1alpha1, {shared}/data/vendor-manifests/intel-firmware-update.yaml"
            );
            cluster.run(&format!("{sample} | defib check -; {sample} | kubectl apply --dry-run=server -f -"));
        }
        Err(_) => eprintln!("skipped: Intel's own sample of an update; DEFIB_SHARED does not name its folder"),
    }
    let chart = project().join("manifests/charts/defib");
    let values =
        "agent.toolImage=tools,agent.secrets={a.b,c},agent.env.HTTPS_PROXY=p,agent.firmwareVolume.hostPath.path=/f";
    cluster.run(&format!(
        "helm template defib {} -n defib-system --set '{values}' | kubectl apply --dry-run=server -f -",
        chart.display()
    ));
}

#[test]
fn the_generated_manifests_are_current_and_the_chart_and_alerts_pass_their_checks() {
    let shell = Rehearsal::default();
    let (root, setup) =
        (project().display().to_string(), format!("export PATH={} HOME=$PWD KUBECONFIG=none;", tools_path()));
    shell.run(&format!("{setup} cp -r {root}/manifests fresh; fresh/generate.sh defib-reconciler helm; diff -r fresh {root}/manifests || {{ echo 'run make manifests'; false; }}"));
    shell.run(&format!("{setup} promtool check rules fresh/charts/defib/files/alerts.yaml; promtool test rules {root}/tests/cluster/alerts-test.yaml"));

    let template = format!("{setup} helm template defib fresh/charts/defib --kube-version 1.34.0");
    let all = "--api-versions security.openshift.io/v1 --set monitoring.podMonitor=true,monitoring.alerts=true,monitoring.dashboard=true";
    let rendered = shell.run(&format!("{template} {all}"));
    assert!(
        ["SecurityContextConstraints", "PodMonitor", "DefibNeedsPerson", "grafana_dashboard"]
            .iter()
            .all(|part| rendered.contains(part))
    );
    shell.refuses(&format!("{template} --set simulat=true"), 1, "simulat");
    shell.refuses(&format!("{template} --set reconciler.maxUnavailable=0"), 1, "maxUnavailable");
    let simulated = shell.run(&format!("{template} --set simulate=true,agent.toolImage=tools"));
    assert!(
        ["privileged: true", "hostPID", "path: /sys", "path: /dev", "path: /proc"]
            .iter()
            .all(|access| !simulated.contains(access))
    );

    for (value, flag, folder) in [
        ("true", "--simulate", "defib-simulated"),
        ("intel", "--simulate=intel", "defib-simulated"),
        ("nvidia", "--simulate=nvidia", "defib-simulated-nvidia"),
        ("amd", "--simulate=amd", "defib-simulated-amd"),
    ] {
        let rendered = shell.run(&format!("{template} --set simulate={value}"));
        assert!(
            rendered.contains(&format!("- {flag}\n")) && rendered.contains(&format!("{{path: /var/lib/{folder},")),
            "{value}"
        );
        assert!(!rendered.contains("privileged: true"), "{value}");
    }
    shell.refuses(&format!("{template} --set simulate=arc"), 1, "simulate");
    let real = shell.run(&format!(
        "{template} --set 'agent.toolImage=tools,agent.toolRoots={{/opt/a/,/b}},reconciler.trustDeviceTaints=true'"
    ));
    let roots: Vec<_> =
        real.lines().filter_map(|line| Some(line.split_once("--tool-root=")?.1.trim_end_matches('"'))).collect();
    assert_eq!(roots, ["/tools", "/proc/1/root/opt/a", "/proc/1/root/b", "/proc/1/root"]);
    assert!(real.contains("- --trust-device-taints") && real.contains("terminationMessagePath: /tmp/"));
    shell.refuses(&format!("{template} --set 'agent.toolRoots={{opt}}'"), 1, "toolRoots");

    let values = json!({
        "podLabels": { "team": "gpu", "app.kubernetes.io/name": "other" }, "podAnnotations": { "note": "a: b" },
        "affinity": { "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [] } },
        "extraArgs": ["--flag=a b"], "extraVolumes": [{ "name": "more", "emptyDir": {} }],
        "extraVolumeMounts": [{ "name": "more", "mountPath": "/more" }],
    });
    let digest = format!("sha256:{}", "0".repeat(64));
    shell.write(
        "values.json",
        &json!({ "agent": values, "reconciler": values, "image": { "digest": digest } }).to_string(),
    );
    for name in ["agent", "reconciler"] {
        let text = shell
            .run(&format!("{template} -f values.json --set reconciler.webhook.secret=hook -s templates/{name}.yaml"));
        let workload: Value =
            serde_saphyr::from_str(text.split("\n---\n").find(|part| part.contains("containers:")).unwrap()).unwrap();
        let (metadata, pod) = (&workload["spec"]["template"]["metadata"], &workload["spec"]["template"]["spec"]);
        let last = |list: &Value| json!([list.as_array().unwrap().last()]);
        let container = &pod["containers"][0];
        assert_eq!(
            (&metadata["labels"]["team"], &metadata["labels"]["app.kubernetes.io/name"]),
            (&json!("gpu"), &json!("defib"))
        );
        assert_eq!((&metadata["annotations"]["note"], &pod["affinity"]), (&json!("a: b"), &values["affinity"]));
        assert_eq!(
            (&container["image"], &last(&container["command"])),
            (&json!(format!("defib@{digest}")), &values["extraArgs"])
        );
        assert_eq!(
            (&last(&pod["volumes"]), &last(&container["volumeMounts"])),
            (&values["extraVolumes"], &values["extraVolumeMounts"])
        );
        assert_eq!(pod["volumes"][0]["secret"]["secretName"] == "hook", name == "reconciler");
    }
    shell.refuses(
        &format!("{template} {all} --set monitoring.runbookUrl=https://example.com/gpu"),
        0,
        "runbook_url: \"https://example.com/gpu#",
    );

    // The reference lists the metrics, and other tests hold it to what the programs serve.
    let used = shell.run("grep -oh 'defib_[a-z_]*' fresh/charts/defib/files/* | sed 's/_bucket$//' | sort -u");
    used.lines().for_each(|metric| _ = shell.run(&format!("grep -F '`{metric}`' {root}/docs/reference.md")));
}

//! `defib convert`, on other operators' resources.

use defib_tests::{Machine, Rehearsal};

const DPF: &str = "provisioning.dpu.nvidia.com/v1alpha1";

fn foreign(group: &str, kind: &str, spec: &str) -> String {
    format!("---\napiVersion: {group}\nkind: {kind}\nmetadata: {{name: theirs, namespace: old}}\nspec: {{{spec}}}\n")
}

#[test]
fn a_conversion_passes_the_check_suspends_rollouts_and_names_all_that_it_drops() {
    let shell = Rehearsal::default();
    let approvals = "[{id: spent, selector: {}, consumed: true}, {id: standing, selector: {}, persistent: true}]";
    let content = "{containerImage: fw, files: [{type: GFX, filename: a}]}";
    let sources = [
        foreign(
            "intel.com/v1alpha1",
            "GPURecoveryPlan",
            &format!("deviceId: '0xe20b', approvals: {approvals}, novel: 1"),
        ),
        foreign("intel.com/v1alpha1", "GPUFirmwareUpdate", &format!("pciDeviceID: '0xe20b', content: {content}")),
        foreign(DPF, "DPUSet", "dpuTemplate: {spec: {bfb: {name: a}, dpuFlavor: b}}"),
        foreign(DPF, "DPUFlavor", r#"bfcfgParameters: ['A="b c"', 'D=$HOME']"#),
        foreign(DPF, "DPUCluster", "type: kamaji, version: v1.30.2"),
        foreign("v1", "ConfigMap", ""),
    ];
    shell.write("theirs.yaml", &sources.concat());
    let notes = shell.run("defib convert theirs.yaml 2>&1 >ours.yaml");
    for words in [
        "spec.novel is dropped",
        "approvals[0] is left out: it is spent",
        "bfcfgParameters[1] is no longer read by a shell",
        "spec.type has defib create a new control plane",
        "ConfigMap theirs is left out",
        "metadata.namespace is dropped",
    ] {
        assert!(notes.contains(words), "{words}: {notes}");
    }
    shell.run("defib check ours.yaml; [ $(grep -c 'suspend: true' ours.yaml) = 2 ]; grep standing ours.yaml; grep 'type: kamaji' ours.yaml; grep 'A=b c' ours.yaml; ! grep spent ours.yaml");

    shell.write(
        "wider.yaml",
        &foreign(DPF, "DPUSet", "dpuSelector: {psid: a}, dpuTemplate: {spec: {bfb: {name: a}, dpuFlavor: b}}"),
    );
    shell.refuses("defib convert wider.yaml >none.yaml", 2, "dpuSelector[psid] has no counterpart");
    assert_eq!(shell.run("cat none.yaml"), "");

    let by_label = "dpuSelector: {feature.node.kubernetes.io/dpu-0-ps-id: MT_1}, dpuTemplate: {spec: {bfb: {name: a}, dpuFlavor: b}}";
    shell.write("labelled.yaml", &foreign(DPF, "DPUSet", by_label));
    shell.run("defib convert labelled.yaml | grep -A 1 matchLabels | grep 'dpu-0-ps-id: MT_1'");

    let network = foreign("mellanox.com/v1alpha1", "MacvlanNetwork", "master: eth0");
    shell.write("nameless.yaml", &network.replace("name: theirs", "labels: {}"));
    shell.refuses("defib convert --values nameless.yaml", 2, "metadata.name is missing");
}

#[test]
#[ignore = "needs DEFIB_SHARED"]
fn the_vendors_own_samples_convert() {
    let (shell, shared) = (Rehearsal::default(), std::env::var("DEFIB_SHARED").unwrap());
    let samples =
        format!("cd {shared}/data/vendor-manifests; for it in dpf-* intel-firmware*; do echo ---; cat $it; done");
    shell.run(&format!("({samples}) >theirs.yaml"));
    shell.refuses("defib convert theirs.yaml", 2, "spec.url");
    shell.run("sed 's,$BLUEFIELD_BITSTREAM,https://example.com/a.bfb,' theirs.yaml | defib convert - >ours.yaml");
    shell.run("defib check ours.yaml; [ $(grep -c ^kind: ours.yaml) = 5 ]");
}

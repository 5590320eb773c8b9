//! bf.cfg, as the real bash and the real cloud-init read it.

use defib_common::{
    bf_cfg::render,
    bootstrap::Token,
    resources::{FlavorSpec, Join},
};
use defib_tests::{Machine, Rehearsal, binaries, dpus::*};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

const TRAPS: &[&str] = &[
    "'",
    "\"",
    "$(touch run)",
    "`touch run`",
    "\nEOF\n",
    "\\",
    "${HOME}",
    "}\n",
    " #",
    ": ",
    "\u{85}",
    "é😀",
    "%s",
    "\r\n",
];

fn config_with(text: &str) -> String {
    let line = text.replace(['\r', '\n'], "");
    let flavor: FlavorSpec = serde_json::from_value(json!({
        "bfcfgParameters": [format!("MINE={text}"), "ubuntu_PASSWORD=$1$salt$hash"],
        "grub": { "kernelParameters": [line] }, "sysctl": { "parameters": [line] },
        "nvconfig": [{ "parameters": ["PF_TOTAL_SF=20", format!("A={line}")] }], "ovs": { "rawConfigScript": text },
        "configFiles": [{ "path": format!("/etc/{line}"), "raw": text, "operation": "append", "permissions": "0600" }],
        "containerdConfig": { "registryEndpoint": "mirror.example.com" },
    }))
    .unwrap();
    let join = Join { server: "10.0.0.1:6443".into(), ca_cert_hashes: vec!["sha256:00".into()], ..Join::default() };
    let token = Token { id: "abcdef".into(), secret: "0123456789abcdef".into() };
    render(&flavor, "node1-0000-40-00", Some((&join, &token))).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn a_flavors_text_arrives_unchanged_and_none_of_it_runs(pieces in prop::collection::vec(select(TRAPS), 1..12)) {
        let text = format!("x{}", pieces.concat());
        let (config, line) = (config_with(&text), text.replace(['\r', '\n'], ""));
        prop_assert_eq!(&source(&config, "test ! -e run; printf %s \"$MINE\""), &text);
        let files = files(&config);
        prop_assert_eq!([&files[&format!("/etc/{line}")], &files["/opt/defib/ovs.sh"]], [&text; 2]);
        let grub = format!("{}test ! -e run; printf %s \"$GRUB_CMDLINE_LINUX\"", files["/etc/default/grub.d/99-defib.cfg"]);
        prop_assert_eq!(source(&config, &grub), line);
    }
}

#[test]
fn cloud_init_accepts_the_first_boot_and_bash_its_scripts() {
    let (shell, config, tools) = (Rehearsal::default(), config_with(&TRAPS.concat()), binaries().join("../cluster"));
    let judge = format!(
        "PYTHONDONTWRITEBYTECODE=1 PYTHONPATH={0}/debian/usr/lib/python3/dist-packages {0}/venv/bin/python -c \
         'import yaml; from cloudinit.config import schema; \
         schema.validate_cloudconfig_schema(yaml.safe_load(open(\"user-data\")), schema.get_schema(), strict=True)'",
        tools.display()
    );
    shell.write("user-data", &user_data(&config));
    shell.run(&judge);
    shell.refuses(&format!("sed -i s/b64/b65/ user-data; {judge}"), 1, "b65");
    let files = files(&config);
    for script in ["first-boot", "join", "functions"] {
        shell.write("script", &files[&format!("/opt/defib/{script}.sh")]);
        shell.run("bash -n script");
    }
}

//! The scripts that only a release runs.

use serde_json::Value;

use super::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn script(name: &str) -> String {
    project().join("scripts").join(name).display().to_string()
}

#[test]
fn the_charts_have_the_crates_version_and_are_packaged_with_the_releases_image() {
    let shell = Rehearsal::default();
    shell.run(&format!("{} {VERSION}", script("check-version.sh")));
    shell.refuses(&format!("{} 0.0.9", script("check-version.sh")), 1, "Cargo.toml lacks");

    let tools = format!("PATH={}:$PATH", binaries().join("../cluster/conda/bin").display());
    shell.run(&format!("{tools}; {} example.com/gpus/defib charts", script("package-charts.sh")));
    for chart in ["defib", "defib-stack"] {
        let rendered = shell.run(&format!("{tools}; helm template defib charts/{chart}-{VERSION}.tgz"));
        assert!(rendered.contains(&format!("example.com/gpus/defib:{VERSION}")), "{chart}");
    }
}

#[test]
fn the_krew_manifest_leads_to_a_plugin_that_runs() {
    let shell = Rehearsal::default();
    let mut package = Command::new(script("package-plugin.sh"));
    package.arg(binaries().join("defib")).arg(shell.path("files"));
    let archive = succeed(package);
    let manifest = shell.run(&format!("{} files {archive}", script("krew-manifest.sh")));
    let manifest: Value = serde_saphyr::from_str(&manifest).unwrap();
    assert_eq!(manifest["spec"]["version"], format!("v{VERSION}"));

    let platform = &manifest["spec"]["platforms"][0];
    assert_eq!(platform["selector"]["matchLabels"], serde_json::json!({ "os": "linux", "arch": "amd64" }));
    let [uri, digest, program] = ["uri", "sha256", "bin"].map(|field| platform[field].as_str().unwrap());
    shell.run(&format!("echo '{digest}  {uri}' | sha256sum --check; tar -xf {uri}; test -s LICENSE"));
    assert_eq!(shell.run(&format!("./{program} --version")), format!("defib {VERSION}"));
}

//! Finds the root folder that has a vendor's OpenCL runtime. The agent's own image has none.

use std::{fs, path::Path, process::Command};

use defib_common::PciId;

use super::tools::{GKE_DRIVER, ToolRoots, under};

/// Each installed runtime has a file here, which is named after its maker.
const RUNTIMES: &str = "etc/OpenCL/vendors";

/// Tells the load test's command where to find the runtime. With none in any other root, the test uses its own.
pub fn choose_runtime(command: &mut Command, roots: &ToolRoots, vendor: PciId) {
    let maker = match vendor.0 {
        0x10de => "nvidia",
        0x1002 => "amd",
        _ => "intel",
    };
    let has_runtime = |root: &Path, maker: &str| {
        let mut files = fs::read_dir(root.join(RUNTIMES)).into_iter().flatten().flatten();
        files.any(|file| file.file_name().to_string_lossy().contains(maker))
    };
    let candidates = roots.with_operator_driver();
    let gke_libraries = under(roots.host(), Path::new(GKE_DRIVER)).join("lib64");
    if let Some(root) = candidates.iter().find(|root| has_runtime(root, maker)) {
        command.arg("--root").arg(root);
    } else if maker == "nvidia" && gke_libraries.is_dir() {
        // GKE installs the libraries, and no file that names them.
        command.env("LD_LIBRARY_PATH", gke_libraries).env("OCL_ICD_FILENAMES", "libnvidia-opencl.so.1");
    } else if let Some(root) = roots.0.iter().find(|root| has_runtime(root, ".icd")) {
        // A runtime such as Mesa's serves several vendors.
        command.arg("--root").arg(root);
    }
}

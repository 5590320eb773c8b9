//! An agent on a simulated host whose load tests are real: they run on PoCL, behind `opencl/shim.c`.

use serde_json::json;

use crate::{Machine, Rehearsal, plan, project};

impl Rehearsal {
    /// Starts an agent with a plan of these fields and these tool roots. `wrapper` goes before the agent's command. The
    /// processor is the card at 07:00.0 until `set_opencl` says otherwise.
    pub fn with_pocl(fields: &str, roots: &[&str], wrapper: &str) -> Self {
        let host = Self::default();
        let shim = project().join("tests/opencl/shim.c");
        host.run(&format!(
            "cc -Wall -Werror -shared -fPIC -o shim.so {} -Wl,--no-as-needed -l:libOpenCL.so.1 -ldl",
            shim.display()
        ));
        host.set_opencl("07 none");
        host.write("config/plan.yaml", &plan(fields));
        host.start("");
        host.run("defib inject 07:00.0 released");
        host.stop();
        host.alter_hardware(|hardware| hardware["tools"]["opencl"] = json!({ "real": roots }));
        // With only PoCL listed, no runtime of a real card is loaded.
        let runtime = "OCL_ICD_VENDORS=pocl.icd POCL_CACHE_DIR=$PWD/pocl OPENCL_DYLIB_PATH=$PWD/shim.so SHIM_SETTINGS=$PWD/settings";
        host.start_as(&format!("env {runtime} {wrapper} {}", Self::AGENT));
        host
    }

    /// The bus that the processor claims to be on, and its fault, as `shim.c` reads them.
    pub fn set_opencl(&self, settings: &str) {
        self.write("settings", settings);
    }
}

//! The load test with the OpenCL runtime of another root, as a pod has it. It is in this suite because it needs root.

use defib_tests::{Machine, Rehearsal};

use crate::GPU;

#[test]
fn an_agent_with_no_runtime_of_its_own_uses_its_hosts() {
    // In a mount namespace of the agent's own, this machine appears under `host`, and its runtimes are hidden from `/`.
    let pod = "unshare --mount --propagation private sh -ec \
               'mkdir host; mount --rbind / host; mount -t tmpfs none /etc/OpenCL; exec \"$@\"' pod";
    let test = format!("defib test {GPU} --for 1s");
    Rehearsal::with_pocl("", &[], pod).refuses(&test, 1, "could not test: an OpenCL runtime cannot be loaded");
    Rehearsal::with_pocl("", &["host"], pod).refuses(&test, 0, "passed");
}

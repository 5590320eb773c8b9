//! Names the pod, container or unit that a process runs in, for someone who has no shell on the node.

use std::fs;

/// The kubelet keeps a link for each container here, named `POD_NAMESPACE_CONTAINER-ID.log`.
const CONTAINER_LOGS: &str = "/proc/1/root/var/log/containers";
const ID_LENGTH: usize = 64;

pub fn owner_of(pid: i32) -> Option<String> {
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let logs = fs::read_dir(CONTAINER_LOGS).into_iter().flatten().flatten();
    owner(&cgroups, logs.map(|entry| entry.file_name().to_string_lossy().into_owned()))
}

fn owner(cgroups: &str, mut logs: impl Iterator<Item = String>) -> Option<String> {
    let is_id = |part: &&str| part.len() == ID_LENGTH && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let Some(id) = cgroups.split(['/', '-', ':', '.', '\n']).rfind(is_id) else {
        let unit = cgroups.split(['/', '\n']).rfind(|name| name.ends_with(".service") || name.ends_with(".scope"));
        return unit.map(|unit| format!("unit {unit}"));
    };
    let pod = logs.find_map(|log| {
        let (pod, rest) = log.strip_suffix(&format!("-{id}.log"))?.split_once('_')?;
        let (namespace, container) = rest.split_once('_')?;
        Some(format!("pod {namespace}/{pod}, container {container}"))
    });
    pod.or_else(|| Some(format!("container {}", id.get(..12)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_named_under_either_cgroup_driver_and_anything_else_by_its_container_or_unit() {
        let (id, other) = ("0a".repeat(32), "1b".repeat(32));
        let owner = |cgroups: String| owner(&cgroups, [format!("train-0_ml_main-{id}.log")].into_iter());
        let pod = Some("pod ml/train-0, container main".into());
        assert_eq!(owner(format!("0::/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{id}.scope\n")), pod);
        assert_eq!(owner(format!("4:memory:/kubepods/burstable/pod1-2/{id}\n0::/\n")), pod);
        assert_eq!(owner(format!("0::/system.slice/docker-{other}.scope\n")), Some("container 1b1b1b1b1b1b".into()));
        assert_eq!(
            owner("0::/system.slice/slurmstepd.scope/job_7/step_0\n".into()),
            Some("unit slurmstepd.scope".into())
        );
        assert_eq!(owner("0::/\n".into()), None);
    }
}

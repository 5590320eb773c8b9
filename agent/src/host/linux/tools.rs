//! Finds the host's and the vendors' programs, under a tool root or on `PATH`.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

const HOST_NETWORK: &str = "/proc/1/ns/net";
const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Where the GPU Operator's driver container shows its root, on the host.
const OPERATOR_DRIVER_ROOT: &str = "run/nvidia/driver";
/// Where GKE installs NVIDIA's driver, with `bin` and `lib64`.
pub const GKE_DRIVER: &str = "/home/kubernetes/bin/nvidia";
const ROCM_PROGRAMS: &str = "/opt/rocm/bin";
/// The programs that speak to the host's systemd. A tool image may have its own copies, which would ignore every
/// command.
const SYSTEMD_PROGRAMS: [&str; 3] = ["systemctl", "busctl", "systemd-inhibit"];

/// The `--tool-root` folders, with the host's last.
pub struct ToolRoots(pub Vec<PathBuf>);

/// Where a program was found.
pub struct Located {
    root: Option<PathBuf>,
    /// The program's path as it is seen from inside the root.
    path: PathBuf,
}

pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

impl ToolRoots {
    pub fn host(&self) -> &Path {
        self.0.last().map_or(Path::new("/"), PathBuf::as_path)
    }

    fn operator_driver_root(&self) -> PathBuf {
        self.host().join(OPERATOR_DRIVER_ROOT)
    }

    /// The roots, with that of the GPU Operator's driver container before the host's. The host's own programs and
    /// libraries would not match the module that the container has loaded.
    pub fn with_operator_driver(&self) -> Vec<PathBuf> {
        let mut roots = self.0.clone();
        roots.insert(roots.len().saturating_sub(1), self.operator_driver_root());
        roots
    }

    /// The roots whose `dev` may have a device node. A container's /dev may lack a node that the host has, and a
    /// driver's container makes its nodes in its own.
    pub fn with_device_nodes(&self) -> Vec<PathBuf> {
        [&["/".into(), "/proc/1/root".into(), self.operator_driver_root()], &self.0[..]].concat()
    }

    pub fn locate(&self, program: &str) -> io::Result<Located> {
        let agent_path = std::env::var_os("PATH").unwrap_or_default();
        let mut folders: Vec<_> =
            std::env::split_paths(&agent_path).chain(std::env::split_paths(STANDARD_PATH)).collect();
        let mut roots = self.0.clone();
        if SYSTEMD_PROGRAMS.contains(&program) {
            roots.reverse();
        } else if program == "nvidia-smi" {
            roots = self.with_operator_driver();
            folders.push(Path::new(GKE_DRIVER).join("bin"));
        } else if ["rvs", "amd-smi"].contains(&program) {
            folders.push(ROCM_PROGRAMS.into());
        }
        let find_under = |root: Option<PathBuf>| {
            let mut paths = folders.iter().filter(|folder| folder.is_absolute()).map(|folder| folder.join(program));
            // A link's target may make sense only from inside the root.
            let path =
                paths.find(|path| under(root.as_deref().unwrap_or(Path::new("/")), path).symlink_metadata().is_ok())?;
            Some(Located { root, path })
        };
        let missing =
            || io::Error::new(io::ErrorKind::NotFound, format!("{program} is not on PATH or under a --tool-root"));
        roots.into_iter().map(Some).chain([None]).find_map(find_under).ok_or_else(missing)
    }
}

impl Located {
    /// The command line that runs the program.
    pub fn command_line(&self) -> Vec<String> {
        let mut command_line = Vec::new();
        // A pod has a network of its own, and the interfaces that matter are the host's.
        if self.path.ends_with("ip") && fs::read_link(HOST_NETWORK).ok() != fs::read_link("/proc/self/ns/net").ok() {
            command_line.extend(["nsenter".into(), format!("--net={HOST_NETWORK}")]);
        }
        if self.path.starts_with(GKE_DRIVER) {
            command_line.extend(["env".into(), format!("LD_LIBRARY_PATH={GKE_DRIVER}/lib64")]);
        }
        if let Some(root) = &self.root {
            command_line.extend(["chroot".into(), root.to_string_lossy().into_owned()]);
        }
        command_line.push(self.path.to_string_lossy().into_owned());
        command_line
    }

    /// Fails unless the program finds this very file at its path, since another file of the same name would be flashed
    /// unverified.
    pub fn check_can_see(&self, file: &Path) -> io::Result<()> {
        let Some(root) = &self.root else { return Ok(()) };
        let identity = |path: &Path| fs::metadata(path).map(|file| (file.dev(), file.ino()));
        if identity(&under(root, file)).ok() == Some(identity(file)?) {
            return Ok(());
        }
        let tool = self.path.display();
        let folder = file.parent().unwrap_or(file);
        let place = under(root, folder);
        Err(io::Error::other(format!(
            "{tool} cannot see {}; mount that folder at {}",
            folder.display(),
            place.display()
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_comes_from_the_first_root_that_has_it_and_systemctl_from_the_last() {
        let folder = tempfile::tempdir().unwrap();
        let roots = ["empty", "image", "host"].map(|name| folder.path().join(name));
        for root in &roots[1..] {
            fs::create_dir_all(root.join("usr/bin")).unwrap();
            for name in ["xpu-smi", "systemctl"] {
                fs::write(root.join("usr/bin").join(name), "").unwrap();
            }
        }
        let root_of = |program| ToolRoots(roots.to_vec()).locate(program).map(|found| found.root).ok();
        assert_eq!(root_of("xpu-smi"), Some(Some(roots[1].clone())));
        assert_eq!(root_of("systemctl"), Some(Some(roots[2].clone())));
        assert_eq!((root_of("sh"), root_of("no-such-tool")), (Some(None), None));

        let (image, tool) = (folder.path().join("image.bin"), ToolRoots(roots.to_vec()).locate("xpu-smi").unwrap());
        fs::write(&image, "verified").unwrap();
        fs::create_dir_all(under(&roots[1], folder.path())).unwrap();
        fs::write(under(&roots[1], &image), "another").unwrap();
        assert!(tool.check_can_see(&image).unwrap_err().to_string().contains("mount that folder at"));
    }

    #[test]
    fn nvidia_smi_comes_from_the_driver_container_then_from_the_host_then_from_gkes_folder() {
        let host = tempfile::tempdir().unwrap();
        let places = ["run/nvidia/driver/usr/bin", "usr/bin", "home/kubernetes/bin/nvidia/bin"];
        for place in places {
            fs::create_dir_all(host.path().join(place)).unwrap();
            fs::write(host.path().join(place).join("nvidia-smi"), "").unwrap();
        }
        let found = places.map(|place| {
            let words = ToolRoots(vec![host.path().into()]).locate("nvidia-smi").unwrap().command_line().join(" ");
            fs::remove_file(host.path().join(place).join("nvidia-smi")).unwrap();
            words.replace(host.path().to_str().unwrap(), "HOST")
        });
        let expected = [
            "chroot HOST/run/nvidia/driver /usr/bin/nvidia-smi",
            "chroot HOST /usr/bin/nvidia-smi",
            "env LD_LIBRARY_PATH=/home/kubernetes/bin/nvidia/lib64 chroot HOST /home/kubernetes/bin/nvidia/bin/nvidia-smi",
        ];
        assert_eq!(found, expected);
    }
}

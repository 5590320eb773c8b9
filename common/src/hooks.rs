//! Finds the site's own programs in `hooks/` of the config folder, and checks that they would run.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use strum::VariantArray;

use crate::document::Problem;

/// A point at which defib runs a program of the site's. The program's file name is the variant's, in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Hook {
    Quarantine,
    Drain,
    NodeEffect,
    Pause,
    Reboot,
    ReplaceNode,
    Validate,
    Resume,
    Release,
    Notify,
}

#[derive(Clone, Debug, Default)]
pub struct Hooks {
    programs: BTreeMap<Hook, PathBuf>,
}

impl Hooks {
    /// Finds the hooks in `folder`. A hook that would not run is added to `problems` and never silently ignored,
    /// because a missing `drain` means "nothing to drain".
    pub fn find(folder: &Path, problems: &mut Vec<Problem>) -> Self {
        let mut hooks = Self::default();
        let names: Vec<_> = match fs::read_dir(folder) {
            Ok(entries) => entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect(),
            Err(error) if error.kind() == io::ErrorKind::NotFound && !folder.is_symlink() => {
                let misnamed = ["Hooks", "HOOKS", "hook"]
                    .map(|name| folder.with_file_name(name))
                    .into_iter()
                    .find(|other| other.is_dir());
                if let Some(misnamed) = misnamed {
                    problems.push(Problem::with_file(&misnamed, "would never be read; rename it to hooks"));
                }
                return hooks;
            }
            Err(error) => {
                problems.push(Problem::with_file(folder, format!("cannot be listed: {error}")));
                return hooks;
            }
        };
        for &hook in Hook::VARIANTS {
            let name = hook.to_string();
            if names.contains(&name) {
                let path = std::path::absolute(folder.join(&name)).unwrap_or_else(|_| folder.join(&name));
                if let Err(message) = check_program(&path) {
                    problems.push(Problem::with_file(&path, message));
                }
                hooks.programs.insert(hook, path);
            } else if let Some(misnamed) = names.iter().find(|other| is_misnamed(other, &name)) {
                problems
                    .push(Problem::with_file(&folder.join(misnamed), format!("would never run; rename it to {name}")));
            } else if let Some(nested) =
                names.iter().map(|subfolder| folder.join(subfolder).join(&name)).find(|nested| nested.is_file())
            {
                problems.push(Problem::with_file(&nested, "would never run; move it up a level"));
            }
        }
        hooks
    }

    pub fn names(&self) -> Vec<String> {
        self.programs.keys().map(Hook::to_string).collect()
    }

    pub fn has(&self, hook: Hook) -> bool {
        self.programs.contains_key(&hook)
    }

    pub fn program(&self, hook: Hook) -> Option<&Path> {
        self.programs.get(&hook).map(PathBuf::as_path)
    }
}

/// Whether the file has the hook's name, ignoring case and a script's extension.
fn is_misnamed(file: &str, hook: &str) -> bool {
    let file = file.to_lowercase();
    file.strip_prefix(hook).is_some_and(|ending| ["", ".sh", ".bash", ".py", ".pl"].contains(&ending))
}

/// Fails, with the reason, if the file cannot be run as a hook or is not safe to run.
pub fn check_program(path: &Path) -> Result<(), String> {
    let file = fs::metadata(path).map_err(|error| format!("cannot be read: {error}"))?;
    if !file.is_file() {
        return Err("is not a file; a hook is one executable".into());
    }
    if file.mode() & 0o111 == 0 {
        return Err("is not executable; run chmod +x on it".into());
    }
    let has_other_owner = file.uid() != 0 && file.uid() != nix::unistd::geteuid().as_raw();
    let is_world_writable = file.mode() & 0o002 != 0;
    if has_other_owner || is_world_writable {
        return Err(
            "can be changed by another user, who would gain the agent's rights; chown it to root and chmod o-w".into(),
        );
    }
    let mut start = Vec::new();
    // A hook may be executable and yet unreadable to whoever is checking it.
    let _ = fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    if first_line.starts_with(b"\xef\xbb\xbf") || (first_line.starts_with(b"#!") && first_line.ends_with(b"\r")) {
        return Err(
            "has Windows line endings or a byte order mark, so the kernel cannot run it; run dos2unix on it".into()
        );
    }
    if !start.is_empty() && !start.starts_with(b"#!") && !start.starts_with(b"\x7fELF") {
        return Err("does not name its interpreter; start it with a line such as #!/bin/sh".into());
    }
    Ok(())
}

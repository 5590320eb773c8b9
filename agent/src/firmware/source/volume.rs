//! Files from a folder under the firmware root.

use std::{
    fs::{self, File, Metadata},
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::Path,
};

use defib_common::resources::VolumeSource;
use rustix::fs::{Mode, OFlags};

use super::{
    cache::Cached,
    job::{Job, Wanted, is_bare_name, not_found_message},
    partial::Partial,
};

pub fn fetch(root: &Path, source: &VolumeSource, wanted: &[Wanted], job: &Job) -> Result<Vec<Cached>, String> {
    let root = root.canonicalize().map_err(|error| {
        format!("the firmware root {} cannot be read: {error}; create it, or set --firmware-root", root.display())
    })?;
    if !is_bare_name(&source.name) {
        return Err(format!("volumeSource.name {:?} is a path; name a folder in {}", source.name, root.display()));
    }
    let folder = root.join(&source.name);
    match folder.canonicalize() {
        Ok(real) if !real.starts_with(&root) => Err(leads_outside(&folder, &root)),
        Ok(real) if real.is_dir() => wanted.iter().map(|file| copy(&root, &folder, file, job)).collect(),
        Ok(_) => Err(format!("{} is not a folder; name the folder that the files are in", folder.display())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(not_found_message(&source.name, &root.display().to_string(), &visible_names(&root)))
        }
        Err(error) => Err(unreadable(&folder, &error)),
    }
}

fn copy(root: &Path, folder: &Path, wanted: &Wanted, job: &Job) -> Result<Cached, String> {
    let path = folder.join(wanted.name);
    let unreadable = |error: io::Error| unreadable(&path, &error);
    // O_PATH opens no device and waits on no FIFO. What it finds is judged through /proc, and then opened through it,
    // so a link that is swapped in between changes nothing.
    let handle = match rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        Err(rustix::io::Errno::NOENT) => {
            return Err(wanted.missing_from(&folder.display().to_string(), &visible_names(folder)));
        }
        handle => File::from(handle.map_err(|error| unreadable(error.into()))?),
    };
    let proc_path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    if !fs::read_link(&proc_path).map_err(unreadable)?.starts_with(root) {
        return Err(leads_outside(&path, root));
    }
    let before = handle.metadata().map_err(unreadable)?;
    if !before.is_file() {
        return Err(format!("{} is not a regular file; put the firmware itself there", path.display()));
    }
    let file = File::open(&proc_path).map_err(unreadable)?;
    let with_folder = |error: String| format!("{}: {error}", folder.display());
    let mut partial = Partial::new(job, "copying", wanted.name)?;
    let filled = partial.fill(&file, before.len());
    let stamp = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
    if stamp(&handle.metadata().map_err(unreadable)?) != stamp(&before) {
        return Err(format!("{} changed while it was copied; let its writer finish first", path.display()));
    }
    filled.and_then(|()| partial.commit(wanted)).map_err(with_folder)
}

/// The sorted names in a folder, without hidden ones such as the kubelet's `..data`, and without links to nothing.
fn visible_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.path().exists());
    let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort();
    names
}

fn leads_outside(path: &Path, root: &Path) -> String {
    format!("{} is a link that points outside {}; copy what it points to there", path.display(), root.display())
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("{} cannot be read: {error}; make it readable to the agent", path.display())
}

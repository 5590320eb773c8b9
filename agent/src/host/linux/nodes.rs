//! Opens a device node, and makes sure that it is the one meant.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::PathBuf,
};

use crate::host::DeviceNode;

/// Opens the node under the first of `roots` whose `dev` has it with the right device number.
pub fn open(node: &DeviceNode, roots: &[PathBuf]) -> io::Result<File> {
    let is_the_node = |path: &PathBuf| {
        let number = rustix::fs::makedev(node.major, node.minor);
        fs::metadata(path).is_ok_and(|file| file.file_type().is_char_device() && file.rdev() == number)
    };
    let path = roots.iter().map(|root| root.join(node.path.trim_start_matches('/'))).find(is_the_node);
    File::options().read(true).write(true).open(path.ok_or(io::ErrorKind::NotFound)?)
}

//! Makes another root folder's libraries the ones that this process loads, so that a pod can use its host's driver.

use std::{io, path::Path};

use nix::libc;

/// The parts of glibc that a runtime may ask for. They work only with the libc that they were built with, so this
/// program's own are loaded while they can still be found.
const GLIBC_PARTS: [&std::ffi::CStr; 6] =
    [c"libm.so.6", c"libpthread.so.0", c"libdl.so.2", c"librt.so.1", c"libutil.so.1", c"libresolv.so.2"];

#[expect(unsafe_code, reason = "dlopen has no safe form")]
pub fn enter(root: &Path) -> io::Result<()> {
    for name in GLIBC_PARTS {
        // SAFETY: the name ends in a NUL, and glibc's parts may be loaded at any time. The handle is never used, and a
        // part that is missing matters only if the runtime needs it, which then says so.
        unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
    }
    std::os::unix::fs::chroot(root)?;
    std::env::set_current_dir("/")
}

//! The real agent on a real kernel. What happened to the hardware is judged from outside the guest.

mod detection;
mod dpus;
mod firmware;
mod health;
mod nvidia;
mod resets;
mod systemd;

use defib_tests::{Guest, Machine};

#[test]
fn the_linux_host_keeps_the_contract() {
    let guest = Guest::boot();
    assert!(guest.run("uname -r").starts_with("6.12."));
    println!("{}", guest.run("guest-tool contract"));
}

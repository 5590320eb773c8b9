use std::fs;

use super::*;

#[test]
fn the_tarball_works_wherever_it_is_unpacked_and_has_what_the_deb_and_the_rpm_have() {
    let shell = Rehearsal::default();
    let [deb, tarball, rpm] = package(&shell.path("first"), "1");
    shell.run(&format!("mkdir tree; tar -xf {tarball:?} -C tree --strip-components=1; dpkg-deb -x {deb:?} deb"));
    shell.run("diff -r --no-dereference tree deb");
    shell.run(&format!("mkdir rpm; rpm2archive - <{rpm:?} | tar -xz -C rpm"));
    shell.run("diff -r --no-dereference -x zsh -x changelog.Debian.gz tree rpm; test -s rpm/usr/share/zsh/site-functions/_defib");
    shell.run(&format!("rpm --query --package --requires {rpm:?} | grep libudev.so.1"));
    shell.run(
        "cd tree/usr/share/doc/defib; grep '^ring .*ISC' LICENSE.crates; grep 'Permission is hereby' LICENSE.crates",
    );
    shell.assert_absence("cat tree/usr/share/doc/defib/LICENSE.crates", "proptest");
    try_out(&shell.path("tree/usr/bin"));

    let manual = |page: &str| shell.run(&format!("zcat tree/usr/share/man/{page}.gz"));
    assert!(manual("man1/defib-rollout-pause.1").contains("work that has begun"));
    assert!(manual("man1/defib-approve.1").contains(r"\-\-socket"));
    assert!(manual("man8/defib-agent-run.8").contains(r"\-\-standalone"));
    assert_eq!(manual("man1/kubectl-defib.1"), manual("man1/defib.1"));
    assert_eq!(shell.run("find tree -name '*manuals*' -o -name '*supervise*'"), "");
    shell.run("cd tree/usr/share; for script in bash-*/*/defib zsh/*/_defib fish/*/defib.fish; do grep -q escalate-to $script; done");
    shell.run("tree/usr/bin/kubectl-defib check tree/usr/share/doc/defib/examples/plan.yaml");

    for (first, second) in [deb, tarball, rpm].iter().zip(package(&shell.path("second"), "1")) {
        assert!(fs::read(first).unwrap() == fs::read(second).unwrap(), "{first:?} is not reproducible");
    }
}

//! An upgrade from the last release, with an event open and a repair running.

mod helm;
mod package;

use std::path::PathBuf;

use defib_common::resources::{EventState, RecoveryEvent};

/// A path in what `upgrade/build-release.sh` has built.
fn released(path: &str) -> PathBuf {
    let folder = defib_tests::binaries().join("../upgrade");
    assert!(folder.join("stamp").exists(), "the last release is not built; run `make test-upgrade`");
    folder.join(path)
}

/// `after` is the event `before`, cured by one attempt.
#[track_caller]
fn assert_repaired_once(before: &RecoveryEvent, after: &RecoveryEvent) {
    assert_eq!((&after.id, after.detected_at, after.state), (&before.id, before.detected_at, EventState::Succeeded));
    assert_eq!(after.attempts.len(), 1, "{after:#?}");
    assert!(before.attempts.iter().all(|attempt| attempt.started_at == after.attempts[0].started_at));
    assert_eq!(after.evidence[0], before.evidence[0]);
}

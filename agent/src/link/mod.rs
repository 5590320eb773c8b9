//! How the agent reaches its gate: in this process, or through an API server.

pub mod cluster;
pub mod standalone;

use std::{path::Path, sync::Arc, time::Duration};

use defib_common::{
    document::Problem,
    resources::{HistoryRecord, NamedPolicy, NodeSpec, NodeStatus},
    socket::Snapshot,
};
use jiff::Timestamp;

use self::standalone::socket::SocketRequest;
use crate::{
    detect::Signatures,
    grant::GrantStore,
    hooks::{Answer, Hook, Hooks},
};

/// The empty config files that the agent runs without, each as the problem to report.
pub type ToleratedFiles = Vec<Problem>;

/// What to do about a config file that a failed save has left empty.
#[derive(Clone, Copy, PartialEq)]
pub enum EmptyFiles {
    /// At a reload, where the last good configuration can stay in force.
    Refuse,
    /// At the start, since detection must go on.
    Tolerate,
}

/// What a link's own threads and tasks put in the agent's inbox.
pub enum LinkMessage {
    /// The node's `NodeRecovery` has changed, or the API server has come or gone.
    ClusterChanged,
    HookAnswered(Hook, Answer),
    Command(Box<SocketRequest>),
}

/// The agent's connection to its gate. The `clock` arguments are readings of the host's steady clock.
pub trait Link: GrantStore + Send {
    /// Reads the config folder, and returns the empty files that it tolerated. If the folder has problems, nothing
    /// changes.
    fn configure(
        &mut self,
        folder: &Path,
        empty_files: EmptyFiles,
        status: &NodeStatus,
        now: Timestamp,
    ) -> Result<ToleratedFiles, Vec<Problem>>;
    fn hooks(&self) -> &Hooks;
    /// The kernel message signatures, with the site's rules. Absent until a config folder has been read.
    fn loaded_signatures(&self) -> Option<Arc<Signatures>>;
    fn policies(&self) -> Vec<NamedPolicy>;
    /// Returns the gate's latest policies, orders and decisions.
    fn decide(&mut self, status: &NodeStatus, now: Timestamp) -> NodeSpec;
    /// Tells the gate of a status that is in the journal. Returns that status together with the link's own state.
    fn report(&mut self, status: NodeStatus, now: Timestamp, clock: Duration) -> Snapshot;

    /// Puts the records in the history, now or in the background. Returns the ids of those that are known to be there.
    /// The caller passes the others again.
    fn store_history(&mut self, records: &[HistoryRecord]) -> Vec<String>;
    /// Whether the gate has all of its configuration. If it does not, a rollout or a request that the spec does not
    /// name may exist all the same, and what is known of it must be kept.
    fn has_whole_config(&self) -> bool {
        true
    }

    /// What the gate has on record and the journal has lost, if that calls for a person.
    fn lost_state(&self) -> Option<String> {
        None
    }

    /// How long until time alone could change something.
    fn idle_time(&self, _clock: Duration) -> Duration {
        Duration::MAX
    }

    /// Starts nothing more, and ends what is running. Returns whether all has ended.
    fn wind_down(&mut self) -> bool;

    /// Takes in news that one of the link's own threads has put in the agent's inbox.
    fn receive(&mut self, _message: LinkMessage, _status: &dyn Fn() -> NodeStatus, _now: Timestamp, _clock: Duration) {}

    /// Answers the commands whose effect shows in `status`. It is called once the snapshot is out, so that a caller's
    /// next look shows that effect too.
    fn answer_commands(&mut self, _status: &NodeStatus) {}
}

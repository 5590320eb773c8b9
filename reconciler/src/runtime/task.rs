//! A task that lives as long as its owner.

/// Aborts its task when it is dropped.
pub struct OwnedTask(pub tokio::task::JoinHandle<()>);

impl Drop for OwnedTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

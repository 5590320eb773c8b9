//! Runs the `notify` hook for each change of state, in order, without ever holding up a repair.

use std::{
    io,
    sync::{atomic::AtomicBool, mpsc},
    time::{Duration, Instant},
};

use defib_common::resources::RecoveryEvent;

use crate::{
    event_log,
    hooks::{self, ASK_AGAIN, Answer, Hook, Hooks},
};

/// For one notification, over all its tries.
const LIMIT: Duration = Duration::from_secs(30);
const QUEUE_LENGTH: usize = 256;

type Queue = mpsc::SyncSender<(Hooks, RecoveryEvent)>;

/// It has no thread until there is a hook to run.
#[derive(Default)]
pub struct Notifier(Option<Queue>);

impl Notifier {
    fn start() -> io::Result<Queue> {
        let (sender, queue) = mpsc::sync_channel::<(Hooks, RecoveryEvent)>(QUEUE_LENGTH);
        std::thread::Builder::new().name("notify".into()).spawn(move || {
            for (hooks, event) in queue {
                let started = Instant::now();
                let left = || LIMIT.saturating_sub(started.elapsed());
                while let Answer::Later(why) = hooks::ask(&hooks, Hook::Notify, &event, left(), &AtomicBool::new(false))
                {
                    if left() < 2 * ASK_AGAIN {
                        event_log::warn(&event, &format!("a notification was given up: {why}"));
                        break;
                    }
                    std::thread::sleep(ASK_AGAIN);
                }
            }
        })?;
        Ok(sender)
    }

    pub fn notify(&mut self, hooks: &Hooks, event: &RecoveryEvent) {
        if !hooks.has(Hook::Notify) {
            return;
        }
        self.0 = self.0.take().or_else(|| Self::start().ok());
        if self.0.as_ref().is_none_or(|queue| queue.try_send((hooks.clone(), event.clone())).is_err()) {
            event_log::warn(event, "a notification was dropped: the notify hook is too far behind");
        }
    }
}

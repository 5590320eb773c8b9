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

/// The time that one notification may take, over all its tries.
const NOTIFICATION_LIMIT: Duration = Duration::from_secs(30);
const QUEUE_LENGTH: usize = 256;

type Queue = mpsc::SyncSender<(Hooks, RecoveryEvent)>;

#[derive(Default)]
pub struct Notifier {
    /// Absent until there is a hook to run: only then is the thread started.
    queue: Option<Queue>,
}

impl Notifier {
    fn start_thread() -> io::Result<Queue> {
        let (sender, queue) = mpsc::sync_channel::<(Hooks, RecoveryEvent)>(QUEUE_LENGTH);
        std::thread::Builder::new().name("notify".into()).spawn(move || {
            for (hooks, event) in queue {
                let started = Instant::now();
                let time_left = || NOTIFICATION_LIMIT.saturating_sub(started.elapsed());
                while let Answer::Later(why) =
                    hooks::ask(&hooks, Hook::Notify, &event, time_left(), &AtomicBool::new(false))
                {
                    if time_left() < 2 * ASK_AGAIN {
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
        if self.queue.is_none() {
            self.queue = Self::start_thread().ok();
        }
        let is_queued = match &self.queue {
            Some(queue) => queue.try_send((hooks.clone(), event.clone())).is_ok(),
            None => false,
        };
        if !is_queued {
            event_log::warn(event, "a notification was dropped: the notify hook is too far behind");
        }
    }
}

//! Reads a log on one thread while its messages are judged on another. Each is about half of the work.

use std::{io, sync::mpsc, thread};

use super::Message;

/// Enough that handing a batch over costs nothing, and few enough that three stay in the processor's cache.
const BATCH_MESSAGES: usize = 1024;
const BATCH_BYTES: usize = 256 << 10;

/// Its messages past `length` are kept for their memory.
#[derive(Default)]
struct Batch {
    messages: Vec<Message>,
    length: usize,
    bytes: usize,
}

impl Batch {
    fn push(&mut self, message: &Message) {
        match (self.messages.get_mut(self.length), &message.parts[..]) {
            (Some(old), [(number, text)]) if old.parts.len() == 1 => {
                old.origin.host.clone_from(&message.origin.host);
                old.origin.quoted_from.clone_from(&message.origin.quoted_from);
                old.parts[0].1.clone_from(text);
                (old.parts[0].0, old.is_stamped) = (*number, message.is_stamped);
            }
            (Some(old), _) => *old = message.clone(),
            (None, _) => self.messages.push(message.clone()),
        }
        self.length += 1;
        self.bytes += message.parts.iter().map(|(_, text)| text.len()).sum::<usize>();
    }
}

/// Gives `take`, in order, every message that `read` hands over.
pub fn run<T>(
    read: impl FnOnce(&mut dyn FnMut(&Message)) -> io::Result<T>,
    mut take: impl FnMut(&Message) + Send,
) -> io::Result<T> {
    let ((send_full, full), (send_spent, spent)) = (mpsc::sync_channel::<Batch>(2), mpsc::channel::<Batch>());
    let consume = move || {
        for batch in full {
            batch.messages[..batch.length].iter().for_each(&mut take);
            drop(send_spent.send(Batch { length: 0, bytes: 0, ..batch }));
        }
    };
    thread::scope(move |scope| {
        thread::Builder::new().spawn_scoped(scope, consume)?;
        let mut batch = Batch::default();
        // Sending fails only if the other thread has panicked, which the scope passes on.
        let outcome = read(&mut |message| {
            batch.push(message);
            if batch.length == BATCH_MESSAGES || batch.bytes >= BATCH_BYTES {
                drop(send_full.send(std::mem::replace(&mut batch, spent.try_recv().unwrap_or_default())));
            }
        });
        drop(send_full.send(batch));
        drop(send_full);
        outcome
    })
}

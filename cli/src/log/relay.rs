//! Hands work from one thread to the next in batches, so that the stages of reading a log share the processors.

use std::{io, panic, sync::mpsc, thread};

use super::Message;

/// A batch is large enough that handing it over costs nothing, and small enough to stay in the processor's cache.
const BATCH_ITEMS: usize = 1024;
const BATCH_BYTES: usize = 256 << 10;

pub trait Batch: Default + Send {
    fn is_full(&self) -> bool;
    /// Empties the batch, and keeps its memory for the next use.
    fn clear(&mut self);
}

/// Fills batches and sends them to the other thread, which returns them through `spent` to be used again.
pub struct Sender<B> {
    batch: B,
    full: mpsc::SyncSender<B>,
    spent: mpsc::Receiver<B>,
}

pub struct Receiver<B> {
    full: mpsc::Receiver<B>,
    spent: mpsc::Sender<B>,
}

impl<B: Batch> Sender<B> {
    pub fn add(&mut self, push: impl FnOnce(&mut B)) {
        push(&mut self.batch);
        if self.batch.is_full() {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let batch = std::mem::replace(&mut self.batch, self.spent.try_recv().unwrap_or_default());
        // Sending fails only if the other thread has ended, and `run` passes on why.
        drop(self.full.send(batch));
    }
}

impl<B: Batch> Receiver<B> {
    pub fn for_each(self, mut on_batch: impl FnMut(&B)) {
        for mut batch in self.full {
            on_batch(&batch);
            batch.clear();
            drop(self.spent.send(batch));
        }
    }
}

/// Runs `produce` on this thread and `consume` on another, and returns both results.
pub fn run<B: Batch, P, C: Send>(
    produce: impl FnOnce(&mut Sender<B>) -> P,
    consume: impl FnOnce(Receiver<B>) -> C + Send,
) -> io::Result<(P, C)> {
    let (send_full, full) = mpsc::sync_channel(2);
    let (send_spent, spent) = mpsc::channel();
    let receiver = Receiver { full, spent: send_spent };
    thread::scope(move |scope| {
        let consumer = thread::Builder::new().spawn_scoped(scope, move || consume(receiver))?;
        let mut sender = Sender { batch: B::default(), full: send_full, spent };
        let produced = produce(&mut sender);
        sender.flush();
        drop(sender);
        Ok((produced, consumer.join().unwrap_or_else(|cause| panic::resume_unwind(cause))))
    })
}

#[derive(Default)]
pub struct Lines {
    text: String,
    /// Each line's number, and where it ends in `text`.
    ends: Vec<(u64, usize)>,
}

impl Lines {
    pub fn push(&mut self, number: u64, line: &str) {
        self.text.push_str(line);
        self.ends.push((number, self.text.len()));
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &str)> {
        let mut start = 0;
        self.ends.iter().map(move |&(number, end)| (number, &self.text[std::mem::replace(&mut start, end)..end]))
    }
}

impl Batch for Lines {
    fn is_full(&self) -> bool {
        self.ends.len() >= BATCH_ITEMS || self.text.len() >= BATCH_BYTES
    }

    fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
    }
}

/// A batch of messages. Those past `length` are left from an earlier use, and are kept so that their memory is reused.
#[derive(Default)]
pub struct Messages {
    messages: Vec<Message>,
    length: usize,
    bytes: usize,
}

impl Messages {
    pub fn push(&mut self, message: &Message) {
        match (self.messages.get_mut(self.length), &message.parts[..]) {
            (Some(old), [(number, text)]) if old.parts.len() == 1 => {
                old.origin.host.clone_from(&message.origin.host);
                old.origin.quoted_from.clone_from(&message.origin.quoted_from);
                old.parts[0].0 = *number;
                old.parts[0].1.clone_from(text);
                old.is_stamped = message.is_stamped;
            }
            (Some(old), _) => *old = message.clone(),
            (None, _) => self.messages.push(message.clone()),
        }
        self.length += 1;
        self.bytes += message.parts.iter().map(|(_, text)| text.len()).sum::<usize>();
    }

    pub fn iter(&self) -> impl Iterator<Item = &Message> {
        self.messages[..self.length].iter()
    }
}

impl Batch for Messages {
    fn is_full(&self) -> bool {
        self.length >= BATCH_ITEMS || self.bytes >= BATCH_BYTES
    }

    fn clear(&mut self) {
        self.length = 0;
        self.bytes = 0;
    }
}

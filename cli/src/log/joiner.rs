//! Puts a message's lines together, although other hosts' lines may come between them.

use std::collections::{BTreeMap, HashMap};

use super::{
    Message, Origin,
    journal::{self, Block},
    prefix::{self, Body, HANGING_INDENT, Parsed},
};

const MOST_PARTS: usize = 16;
const MOST_OPEN_MESSAGES: usize = 4096;
/// The most bytes kept of one line of a message, which is four times the kernel's own limit.
const LONGEST_PART: usize = 4096;

/// Whether a line had a time, a level or a tag that shows it to be the kernel's.
#[derive(Clone, Copy, PartialEq)]
enum Stamp {
    Present,
    Absent,
}

/// A message that may have more lines.
struct OpenMessage {
    /// `None` if a program wrote the message, and not the kernel.
    message: Option<Message>,
    indent: usize,
}

/// Is fed a log's lines, and calls `on_message` with each message once it is complete.
pub struct Joiner<F> {
    on_message: F,
    open: HashMap<Origin, OpenMessage>,
    latest_origin: Origin,
    /// The multi-line journal record that is being read.
    block: Option<Block>,
    first_damaged_line: Option<u64>,
}

/// Whether `text` is the next line of one of the NVIDIA driver's two multi-line messages. Syslog gives each of their
/// lines a prefix of its own, and only one of the lines names the device.
fn continues_nvidia_sentence(message: &Message, text: &str) -> bool {
    if !text.starts_with("NVRM: ") {
        return false;
    }
    let Some((_, first)) = message.parts.first() else { return false };
    let has_more = if first.starts_with("NVRM: The NVIDIA GPU ") {
        message.parts.len() < 3
    } else {
        first.starts_with("NVRM: This PCI I/O region ") && message.parts.len() < 2
    };
    has_more && !first.contains('\n')
}

impl<F: FnMut(&Message)> Joiner<F> {
    pub fn new(on_message: F) -> Self {
        Self {
            on_message,
            open: HashMap::new(),
            latest_origin: Origin::default(),
            block: None,
            first_damaged_line: None,
        }
    }

    pub fn push(&mut self, number: u64, line: &str) {
        if self.block.as_mut().is_some_and(|block| block.extend(line, number)) || line.trim().is_empty() {
            return;
        }
        self.close_block();
        let Parsed { mut origin, indent, body } = prefix::parse(line);
        // journalctl names the host on a message's first line only.
        let is_hanging = |open: &OpenMessage| indent >= open.indent + HANGING_INDENT;
        if indent >= HANGING_INDENT {
            if origin.host.is_none() && self.open.get(&self.latest_origin).is_some_and(is_hanging) {
                origin = self.latest_origin.clone();
            }
            if self.open.get(&origin).is_some_and(|open| open.message.is_none() && is_hanging(open)) {
                return;
            }
        }
        self.block = Block::begun_by(line, number);
        if self.block.is_some() {
            return;
        }
        match body {
            Body::Bare("}" | "}," | "}]" | "[" | "]") => {}
            Body::Json(json) => self.add_records(journal::messages(json, number), number, &origin),
            Body::UserSpace => self.begin(origin, OpenMessage { message: None, indent }),
            Body::Record(text) => self.add(origin, indent, (number, &text), Stamp::Present),
            // `#012` is rsyslog's spelling of a line break.
            Body::Stamped(text) if memchr::memchr(b'#', text.as_bytes()).is_some() => {
                self.add(origin, indent, (number, &text.replace("#012", "\n")), Stamp::Present)
            }
            Body::Stamped(text) => self.add(origin, indent, (number, text), Stamp::Present),
            // `/dev/kmsg` lists these properties on the lines below a record.
            Body::Bare(text) if text.starts_with("SUBSYSTEM=") || text.starts_with("DEVICE=") => {}
            Body::Bare(text) => self.add(origin, indent, (number, text), Stamp::Absent),
        }
    }

    /// Passes on the messages that are still open, and returns the line number of the first damaged record.
    pub fn finish(mut self) -> Option<u64> {
        self.close_block();
        self.close_all();
        self.first_damaged_line
    }

    /// Appends a line to its origin's open message, or else passes that message on and begins the next.
    fn add(&mut self, origin: Origin, indent: usize, (number, text): (u64, &str), stamp: Stamp) {
        let is_stamped = stamp == Stamp::Present;
        let text = &text[..text.floor_char_boundary(LONGEST_PART)];
        let Some(OpenMessage { message: Some(message), indent: first_indent }) = self.open.get_mut(&origin) else {
            let message = Message { origin: origin.clone(), parts: vec![(number, text.into())], is_stamped };
            return self.begin(origin, OpenMessage { message: Some(message), indent });
        };
        if message.parts.len() < MOST_PARTS
            && ((!is_stamped && indent > *first_indent) || continues_nvidia_sentence(message, text))
        {
            message.parts.push((number, text.into()));
        } else {
            (self.on_message)(message);
            // Nearly every line comes this way, so the next message reuses the last one's memory.
            message.parts.truncate(1);
            text.clone_into(&mut message.parts[0].1);
            message.parts[0].0 = number;
            message.is_stamped = is_stamped;
            *first_indent = indent;
        }
        self.latest_origin = origin;
    }

    fn begin(&mut self, origin: Origin, open: OpenMessage) {
        if self.open.len() >= MOST_OPEN_MESSAGES {
            self.close_all();
        }
        self.latest_origin = origin.clone();
        if let Some(message) = self.open.insert(origin, open).and_then(|open| open.message) {
            (self.on_message)(&message);
        }
    }

    /// Adds the messages of a journal record, where `None` means that it is damaged. A host in the line's `label` wins
    /// over the record's own.
    fn add_records(&mut self, messages: Option<Vec<Message>>, number: u64, label: &Origin) {
        let Some(messages) = messages else {
            self.first_damaged_line.get_or_insert(number);
            return;
        };
        for Message { origin, parts, .. } in messages {
            let origin = if label.host.is_some() || origin.host.is_none() { label } else { &origin };
            for (number, text) in &parts {
                self.add(origin.clone(), 0, (*number, text), Stamp::Present);
            }
        }
    }

    fn close_block(&mut self) {
        if let Some(block) = self.block.take() {
            self.add_records(block.messages(), block.number, &Origin::default());
        }
    }

    fn close_all(&mut self) {
        let in_order: BTreeMap<Origin, OpenMessage> = self.open.drain().collect();
        in_order.values().filter_map(|open| open.message.as_ref()).for_each(&mut self.on_message);
    }
}

//! Puts a message's lines together, although other hosts' lines may come between them.

use std::collections::{BTreeMap, HashMap};

use super::{
    Message, Origin,
    journal::{self, Block},
    prefix::{self, Body, HANGING_INDENT, Parsed},
};

const MOST_PARTS: usize = 16;
const MOST_OPEN_MESSAGES: usize = 4096;
/// Four times the kernel's own limit.
const LONGEST_PART: usize = 4096;

/// A message that may have more lines.
struct Open {
    /// Absent if it is not the kernel's.
    message: Option<Message>,
    indent: usize,
}

pub struct Joiner<F> {
    take: F,
    open: HashMap<Origin, Open>,
    latest: Origin,
    block: Option<Block>,
    first_damaged_line: Option<u64>,
}

/// Syslog gives each line of these messages a prefix of its own, and only one of the lines names the device.
fn continues_nvidia_sentence(message: &Message, text: &str) -> bool {
    let Some((_, first)) = message.parts.first().filter(|_| text.starts_with("NVRM: ")) else { return false };
    let has_more = if first.starts_with("NVRM: The NVIDIA GPU ") {
        message.parts.len() < 3
    } else {
        first.starts_with("NVRM: This PCI I/O region ") && message.parts.len() < 2
    };
    has_more && !first.contains('\n')
}

impl<F: FnMut(&Message)> Joiner<F> {
    pub fn new(take: F) -> Self {
        Self { take, open: HashMap::new(), latest: Origin::default(), block: None, first_damaged_line: None }
    }

    pub fn push(&mut self, number: u64, line: &str) {
        if self.block.as_mut().is_some_and(|block| block.extend(line, number)) || line.trim().is_empty() {
            return;
        }
        self.close_block();
        let Parsed { mut origin, indent, body } = prefix::parse(line);
        // journalctl names the host on a message's first line only.
        let is_hanging = |open: &Open| indent >= open.indent + HANGING_INDENT;
        if indent >= HANGING_INDENT {
            if origin.host.is_none() && self.open.get(&self.latest).is_some_and(is_hanging) {
                origin = self.latest.clone();
            }
            if self.open.get(&origin).is_some_and(|open| open.message.is_none() && is_hanging(open)) {
                return;
            }
        }
        self.block = Block::begun_by(line, number);
        match body {
            _ if self.block.is_some() => {}
            Body::Bare("}" | "}," | "}]" | "[" | "]") => {}
            Body::Json(json) => self.take_records(journal::messages(json, number), number, &origin),
            Body::UserSpace => self.begin(origin, Open { message: None, indent }),
            Body::Record(text) => self.add(origin, indent, (number, &text), true),
            // rsyslog's spelling of a line break.
            Body::Stamped(text) if memchr::memchr(b'#', text.as_bytes()).is_some() => {
                self.add(origin, indent, (number, &text.replace("#012", "\n")), true)
            }
            Body::Stamped(text) => self.add(origin, indent, (number, text), true),
            Body::Bare(text) if text.starts_with("SUBSYSTEM=") || text.starts_with("DEVICE=") => {}
            Body::Bare(text) => self.add(origin, indent, (number, text), false),
        }
    }

    /// Gives the line of the first record that was damaged.
    pub fn finish(mut self) -> Option<u64> {
        self.close_block();
        self.close_all();
        self.first_damaged_line
    }

    fn add(&mut self, origin: Origin, indent: usize, (number, text): (u64, &str), is_stamped: bool) {
        let text = &text[..text.floor_char_boundary(LONGEST_PART)];
        let Some(Open { message: Some(message), indent: first_indent }) = self.open.get_mut(&origin) else {
            let message = Message { origin: origin.clone(), parts: vec![(number, text.into())], is_stamped };
            return self.begin(origin, Open { message: Some(message), indent });
        };
        if message.parts.len() < MOST_PARTS
            && ((!is_stamped && indent > *first_indent) || continues_nvidia_sentence(message, text))
        {
            message.parts.push((number, text.into()));
        } else {
            (self.take)(message);
            // Nearly every line comes this way, so the next message moves into the last one's memory.
            message.parts.truncate(1);
            text.clone_into(&mut message.parts[0].1);
            (message.parts[0].0, message.is_stamped, *first_indent) = (number, is_stamped, indent);
        }
        self.latest = origin;
    }

    fn begin(&mut self, origin: Origin, open: Open) {
        if self.open.len() >= MOST_OPEN_MESSAGES {
            self.close_all();
        }
        self.latest = origin.clone();
        if let Some(message) = self.open.insert(origin, open).and_then(|open| open.message) {
            (self.take)(&message);
        }
    }

    fn take_records(&mut self, messages: Option<Vec<Message>>, number: u64, label: &Origin) {
        let Some(messages) = messages else {
            self.first_damaged_line.get_or_insert(number);
            return;
        };
        for Message { origin, parts, .. } in messages {
            let origin = if label.host.is_some() || origin.host.is_none() { label } else { &origin };
            parts.iter().for_each(|(number, text)| self.add(origin.clone(), 0, (*number, text), true));
        }
    }

    fn close_block(&mut self) {
        if let Some(block) = self.block.take() {
            self.take_records(block.messages(), block.number, &Origin::default());
        }
    }

    fn close_all(&mut self) {
        let in_order: BTreeMap<Origin, Open> = self.open.drain().collect();
        in_order.values().filter_map(|open| open.message.as_ref()).for_each(&mut self.take);
    }
}

//! Groups messages by the Drain method (He, Zhu, Zheng and Lyu, ICWS 2017).
//!
//! No crate is used. `logdrain` reads the clock and bounds each leaf but not the whole; `drain3` fails once it is full,
//! where an agent must forget. With so few groups, a scan by length and driver does the work of Drain's tree.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::Template;

/// The messages that share one template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group<Notes> {
    pub template: Template,
    /// Whatever the caller keeps about the group.
    pub notes: Notes,
    /// The value of `Miner::messages` at the group's last message.
    last: u64,
}

/// Sorts messages into a bounded number of groups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Miner<Notes: Default> {
    groups: Vec<Group<Notes>>,
    /// How many messages have been added.
    messages: u64,
}

impl<Notes: Default> Miner<Notes> {
    /// Adds a message. Returns its group, and whether that group is new. Beyond `capacity` groups, the one that has
    /// been silent for longest is forgotten.
    pub fn add(&mut self, message: &Template, capacity: usize) -> (&mut Group<Notes>, bool) {
        let found = closest(self.groups.iter().map(|group| &group.template), message);
        let index = found.unwrap_or_else(|| {
            if self.groups.len() >= capacity
                && let Some(stalest) = (0..self.groups.len()).min_by_key(|&index| self.groups[index].last)
            {
                self.groups.remove(stalest);
            }
            self.groups.push(Group { template: message.clone(), ..Group::default() });
            self.groups.len() - 1
        });
        self.messages = self.messages.saturating_add(1);
        let group = &mut self.groups[index];
        group.template.widen_to(message);
        group.last = self.messages;
        (group, found.is_none())
    }

    /// The groups, oldest first.
    pub fn groups(&self) -> &[Group<Notes>] {
        &self.groups
    }

    pub fn notes_mut(&mut self) -> impl Iterator<Item = &mut Notes> {
        self.groups.iter_mut().map(|group| &mut group.notes)
    }
}

/// The index of the template that `message` belongs to. Of equally similar templates, the first wins.
pub(super) fn closest<'a>(templates: impl Iterator<Item = &'a Template>, message: &Template) -> Option<usize> {
    let alike = templates.enumerate().filter_map(|(index, template)| Some((template.similarity(message)?, index)));
    alike.min_by_key(|&(similarity, _)| Reverse(similarity)).map(|(_, index)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alike_messages_of_one_driver_share_a_group_and_the_stalest_group_is_forgotten() {
        let mut miner = Miner::<()>::default();
        for message in
            ["xe: queue of python stalls", "i915: queue of python stalls", "xe: queue of vllm stalls", "xe: up"]
        {
            miner.add(&Template::of(message), 2);
        }
        let templates: Vec<_> = miner.groups().iter().map(|group| group.template.to_string()).collect();
        assert_eq!(templates, ["xe: queue of <*> stalls", "xe: up"]);
    }
}

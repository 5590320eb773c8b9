//! A buffer that keeps the newest items, as the kernel's do.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Ring<T> {
    /// The sequence number of the oldest item that is still kept.
    pub first: u64,
    pub items: VecDeque<T>,
}

impl<T> Ring<T> {
    const CAPACITY: usize = 500;

    /// The sequence number that the next item will get.
    pub fn end(&self) -> u64 {
        self.first + self.items.len() as u64
    }

    pub fn push(&mut self, item: T) {
        self.items.push_back(item);
        if self.items.len() > Self::CAPACITY {
            self.items.pop_front();
            self.first += 1;
        }
    }
}

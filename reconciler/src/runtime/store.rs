//! The objects of one kind, with an index. A pass looks up the few that concern it, however many old ones there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeBounds,
    sync::Arc,
};

/// An object that exists. It is `None` if it cannot be read, as may happen to an object from a newer release.
pub type Entry<K> = Option<Arc<K>>;

pub struct Store<K, I> {
    objects: BTreeMap<String, Entry<K>>,
    unreadable: BTreeSet<String>,
    index: BTreeMap<I, BTreeSet<String>>,
    /// The keys under which an object is indexed.
    keys_of: fn(&K) -> Vec<I>,
}

impl<K, I: Ord> Store<K, I> {
    pub fn new(keys_of: fn(&K) -> Vec<I>) -> Self {
        Self { objects: BTreeMap::new(), unreadable: BTreeSet::new(), index: BTreeMap::new(), keys_of }
    }

    pub fn objects(&self) -> &BTreeMap<String, Entry<K>> {
        &self.objects
    }

    pub fn unreadable(&self) -> Vec<String> {
        self.unreadable.iter().cloned().collect()
    }

    /// The objects that have a key in the range, in the order of their names.
    pub fn with_keys(&self, range: impl RangeBounds<I>) -> Vec<Arc<K>> {
        let names: BTreeSet<_> = self.index.range(range).flat_map(|(_, names)| names).collect();
        names.into_iter().filter_map(|name| self.objects.get(name).cloned().flatten()).collect()
    }

    /// Returns the object that was replaced.
    pub fn insert(&mut self, name: &str, entry: Entry<K>) -> Option<Arc<K>> {
        let before = self.remove(name);
        match &entry {
            Some(object) => {
                for key in (self.keys_of)(object) {
                    self.index.entry(key).or_default().insert(name.into());
                }
            }
            None => _ = self.unreadable.insert(name.into()),
        }
        self.objects.insert(name.into(), entry);
        before
    }

    pub fn remove(&mut self, name: &str) -> Option<Arc<K>> {
        self.unreadable.remove(name);
        let object = self.objects.remove(name)??;
        for key in (self.keys_of)(&object) {
            if let Some(names) = self.index.get_mut(&key) {
                names.remove(name);
                if names.is_empty() {
                    self.index.remove(&key);
                }
            }
        }
        Some(object)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_index_finds_what_a_scan_would(
            changes in prop::collection::vec(("[a-d]", prop::option::of(prop::option::of(prop::collection::vec(0..6u8, 0..3)))), 0..30),
            from in 0..6u8,
        ) {
            let mut store = Store::<Vec<u8>, u8>::new(Clone::clone);
            for (name, change) in changes {
                match change {
                    Some(entry) => store.insert(&name, entry.map(Arc::new)),
                    None => store.remove(&name),
                };
                let scanned = store.objects.values().flatten().filter(|keys| keys.iter().any(|key| *key >= from));
                prop_assert_eq!(store.with_keys(from..), scanned.cloned().collect::<Vec<_>>());
                prop_assert!(store.objects.iter().filter(|(_, entry)| entry.is_none()).map(|(name, _)| name).eq(&store.unreadable));
                prop_assert!(store.index.values().all(|names| !names.is_empty()));
            }
        }
    }
}

//! Writes patterns over most of the card's memory and reads them back, on the card and from the host.

use std::mem::ManuallyDrop;

use opencl3::error_codes::{CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES, ClError};

use super::{
    BestRate, Failure, Progress,
    card::{Buffer, Card},
};

const MIB: u64 = 1 << 20;
const LARGEST_CHUNK: u64 = 1024 * MIB;
/// The driver, and the products' matrices, need the rest.
const PERCENT_TESTED: u64 = 90;
/// The most that is tested of memory which the card shares with the host, whose other programs need it.
const MOST_SHARED: u64 = 1024 * MIB;
/// The most words in one transfer between the host and the card.
const TRANSFER_WORDS: usize = 8 << 20;
/// Each work item of `fill` and `check_pattern` has 16 vectors of 4 words.
const WORDS_PER_ITEM: usize = 64;

pub struct Memory<'a> {
    card: &'a Card,
    /// They are never released, since opencl3 panics if a release fails.
    chunks: ManuallyDrop<Vec<Buffer>>,
    chunk_words: usize,
    pub write_rate: BestRate,
    pub host_rate: BestRate,
}

/// The seed and the mask of a chunk's pattern. Each odd round inverts the round before it.
fn parameters(round: u32, chunk: usize) -> [u32; 2] {
    let seed = (round / 2).wrapping_mul(0x85eb_ca6b).wrapping_add((chunk as u32).wrapping_mul(0xc2b2_ae35));
    [seed, if round.is_multiple_of(2) { 0 } else { u32::MAX }]
}

/// As `pattern` in kernels.cl.
fn pattern(index: usize, [seed, mask]: [u32; 2]) -> u32 {
    let word = (index as u32).wrapping_add(seed).wrapping_mul(0x9e37_79b1);
    word ^ (word >> 15) ^ mask
}

impl<'a> Memory<'a> {
    pub fn allocate(card: &'a Card, progress: &mut Progress) -> Result<Self, Failure> {
        let mut wanted = card.device.global_mem_size()? / 100 * PERCENT_TESTED;
        if card.device.host_unified_memory().unwrap_or(false) {
            wanted = wanted.min(MOST_SHARED);
        }
        let chunk_bytes = (LARGEST_CHUNK.min(card.device.max_mem_alloc_size()?).min(wanted / 16) / MIB).max(1) * MIB;
        let chunk_words = chunk_bytes as usize / 4;
        let mut chunks = ManuallyDrop::new(Vec::new());
        for _ in 0..wanted / chunk_bytes {
            // A runtime may allocate a buffer only when it is first used.
            let allocated = card.allocate(chunk_words).and_then(|chunk| {
                card.run("fill", &[&chunk], &[0, 0], &[chunk_words / WORDS_PER_ITEM]).map(|()| chunk)
            });
            match allocated {
                Ok(chunk) => chunks.push(chunk),
                Err(ClError(CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_RESOURCES)) => break,
                Err(error) => return Err(error.into()),
            }
            progress.note_step();
        }
        let memory =
            Self { card, chunks, chunk_words, write_rate: BestRate::default(), host_rate: BestRate::default() };
        if memory.mebibytes() * MIB * 2 <= wanted {
            let found = memory.mebibytes();
            return Err(Failure::Runtime(format!(
                "only {found} MiB of the {} MiB to be tested are free",
                wanted / MIB
            )));
        }
        Ok(memory)
    }

    pub fn mebibytes(&self) -> u64 {
        (self.chunks.len() * self.chunk_words * 4) as u64 / MIB
    }

    pub fn write(&mut self, round: u32, progress: &mut Progress) -> Result<(), Failure> {
        let items = [self.chunk_words / WORDS_PER_ITEM];
        for (index, chunk) in self.chunks.iter().enumerate() {
            let fill = || self.card.run("fill", &[chunk], &parameters(round, index), &items);
            self.write_rate.time(self.chunk_words * 4, fill)?;
            progress.note_step();
        }
        Ok(())
    }

    pub fn check(&self, round: u32, progress: &mut Progress) -> Result<(), Failure> {
        for (index, chunk) in self.chunks.iter().enumerate() {
            let items = self.chunk_words / WORDS_PER_ITEM;
            let right = self.card.count("check_pattern", &[chunk], &parameters(round, index), items)?;
            if right != self.chunk_words {
                let wrong = self.chunk_words.abs_diff(right);
                return Err(Failure::WrongAnswer(format!("its memory gave back wrong words: {wrong} in one buffer")));
            }
            progress.note_step();
        }
        Ok(())
    }

    /// Reads a part of one chunk on the host, which does not depend on the card's own check. Then sends the inverse to
    /// the card, and reads that back.
    pub fn transfer_and_check(&mut self, round: u32) -> Result<(), Failure> {
        let index = round as usize % self.chunks.len();
        let chunk = &mut self.chunks[index];
        let count = self.chunk_words.min(TRANSFER_WORDS);
        let mut expected: Vec<_> = (0..count).map(|word| pattern(word, parameters(round, index))).collect();
        let mut found = vec![0; count];
        self.card.read(chunk, &mut found)?;
        require_equal(&found, &expected, "a read from the host")?;
        for word in &mut expected {
            *word = !*word;
        }
        self.host_rate.time(count * 4, || self.card.write(chunk, &expected))?;
        self.card.read(chunk, &mut found)?;
        require_equal(&found, &expected, "a transfer from the host and back")
    }
}

fn require_equal(found: &[u32], expected: &[u32], what: &str) -> Result<(), Failure> {
    match found.iter().zip(expected).find(|(found, expected)| found != expected) {
        Some((found, expected)) => Err(Failure::WrongAnswer(format!("{what} gave {found:#010x} for {expected:#010x}"))),
        None => Ok(()),
    }
}

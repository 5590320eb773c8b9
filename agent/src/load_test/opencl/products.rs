//! Matrix products whose exact answers are known.
//!
//! The rows of the first matrix repeat, and so do the columns of the second. The host therefore works out only a few
//! hundred answers, while the card computes every element in full.

use std::{mem::ManuallyDrop, time::Duration};

use super::{
    BestRate, Failure, Progress,
    card::{Buffer, Card},
};

/// Both periods are prime, so that neighbouring work groups have different answers.
const ROWS: usize = 31;
const COLUMNS: usize = 29;
const SMALLEST: usize = 128;
const LARGEST: usize = 4096;
/// A sum of `LARGEST` products of whole numbers up to this is below 2^24, so a float holds it exactly, whatever the
/// order of the additions.
const LARGEST_FLOAT: i32 = 63;
/// The matrices grow while a product takes less than this, and each doubling makes it eight times as long.
const SHORT_PRODUCT: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Numbers {
    Integers,
    Floats,
}

pub struct Product<'a> {
    card: &'a Card,
    numbers: Numbers,
    pub size: usize,
    /// The result, the two factors and the answers. They are never released, since opencl3 panics if a release fails.
    buffers: ManuallyDrop<[Buffer; 4]>,
    pub rate: BestRate,
}

impl<'a> Product<'a> {
    /// The largest product that the card still computes in a fraction of a second.
    pub fn sized_for(card: &'a Card, numbers: Numbers, progress: &mut Progress) -> Result<Self, Failure> {
        // Six matrices of the next size must fit in a twentieth of the card's memory.
        let room = card.device.global_mem_size()? / 20;
        let mut product = Self::new(card, numbers, SMALLEST)?;
        loop {
            // A runtime may compile a kernel again at its first run.
            let time = product.multiply_and_check()?.min(product.multiply_and_check()?);
            progress.note_step();
            let next = product.size * 2;
            if time >= SHORT_PRODUCT || next > LARGEST || (6 * next * next * 4) as u64 > room {
                return Ok(product);
            }
            product = Self::new(card, numbers, next)?;
        }
    }

    pub fn new(card: &'a Card, numbers: Numbers, size: usize) -> Result<Self, Failure> {
        let mut random = fastrand::Rng::with_seed(size as u64);
        let mut values = |count: usize| -> Vec<i32> {
            let range = if numbers == Numbers::Floats { -LARGEST_FLOAT..=LARGEST_FLOAT } else { i32::MIN..=i32::MAX };
            (0..count).map(|_| random.i32(range.clone())).collect()
        };
        let rows = values(ROWS * size);
        let columns = values(COLUMNS * size);
        let encode = |value: i32| if numbers == Numbers::Floats { (value as f32).to_bits() } else { value as u32 };

        let elements = || (0..size).flat_map(|row| (0..size).map(move |column| (row, column)));
        let first: Vec<_> = elements().map(|(row, k)| encode(rows[row % ROWS * size + k])).collect();
        let second: Vec<_> = elements().map(|(k, column)| encode(columns[column % COLUMNS * size + k])).collect();
        let mut answers = Vec::new();
        for row in rows.chunks(size) {
            for column in columns.chunks(size) {
                let terms = row.iter().zip(column).map(|(left, right)| left.wrapping_mul(*right));
                answers.push(encode(terms.fold(0, i32::wrapping_add)));
            }
        }
        let buffers =
            [card.allocate(size * size)?, card.upload(&first)?, card.upload(&second)?, card.upload(&answers)?];
        Ok(Self { card, numbers, size, buffers: ManuallyDrop::new(buffers), rate: BestRate::default() })
    }

    /// Returns how long the product took.
    pub fn multiply_and_check(&mut self) -> Result<Duration, Failure> {
        let (kernel, name) = match self.numbers {
            Numbers::Integers => ("multiply_integers", "an integer"),
            Numbers::Floats => ("multiply_floats", "a floating-point"),
        };
        let [result, first, second, answers] = &*self.buffers;
        let size = self.size;
        let multiply = || self.card.run(kernel, &[result, first, second], &[size as u32], &[size / 4, size / 4]);
        let time = self.rate.time(2 * size * size * size, multiply)?;
        let shape = [size, ROWS, COLUMNS].map(|number| number as u32);
        let right = self.card.count("check_product", &[result, answers], &shape, size)?;
        if right != size * size {
            let wrong = (size * size).abs_diff(right);
            return Err(Failure::WrongAnswer(format!(
                "{name} product was wrong in {wrong} of {} elements",
                size * size
            )));
        }
        Ok(time)
    }
}

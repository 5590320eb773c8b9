//! One read from the API server that serves every pass which asked before the read began.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

pub struct SharedRead<T> {
    /// How many reads have begun.
    begun: AtomicU64,
    /// The last answer, with the number of its read. The lock is held during a read.
    last: tokio::sync::Mutex<Option<(u64, Arc<T>)>>,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self { begun: AtomicU64::new(0), last: tokio::sync::Mutex::new(None) }
    }
}

impl<T> SharedRead<T> {
    /// The answer of a read that began after this call did. `read` is awaited only if no other caller has made one.
    pub async fn fresh<E>(&self, read: impl Future<Output = Result<T, E>>) -> Result<Arc<T>, E> {
        let begun_before = self.begun.load(Ordering::SeqCst);
        let mut last = self.last.lock().await;
        if let Some((number, answer)) = &*last
            && *number > begun_before
        {
            return Ok(answer.clone());
        }
        let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
        let answer = Arc::new(read.await?);
        *last = Some((number, answer.clone()));
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn callers_that_wait_share_the_next_read_and_none_gets_one_that_began_before_it_asked() {
        let (shared, reads) = (SharedRead::default(), Cell::new(0));
        let ask = async || {
            let read = async {
                reads.set(reads.get() + 1);
                tokio::task::yield_now().await;
                Ok::<_, ()>(reads.get())
            };
            *shared.fresh(read).await.unwrap()
        };
        assert_eq!(futures::future::join_all([ask(), ask(), ask()]).await, [1, 2, 2]);
        assert_eq!(ask().await, 3);
    }
}

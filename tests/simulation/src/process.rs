//! One run of one agent. Each of its threads is real, and runs only while a task of the simulation waits for it.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread::JoinHandle,
    time::Duration,
};

use defib_agent::threads::{self, Pause, Scheduler, Write};
use tokio::{runtime::Handle, sync::Notify, task::AbortHandle};

use crate::{
    rules,
    world::{World, one_in, some_time},
};

/// What a killed thread unwinds with.
struct Killed;

pub struct Process {
    world: Arc<World>,
    node: String,
    runtime: Handle,
    tasks: Mutex<Vec<AbortHandle>>,
    is_dead: AtomicBool,
    /// Rung when a thread may have been sent something.
    pub bell: Notify,
    pub ended: Notify,
}

struct Strand {
    process: Arc<Process>,
    turns: Mutex<mpsc::Receiver<()>>,
    pauses: mpsc::Sender<Option<Pause>>,
    /// Whether the write in hand is to the host.
    is_on_host: AtomicBool,
}

/// Dropping it kills the thread.
struct Baton(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Drop for Baton {
    fn drop(&mut self) {
        let (turns, thread) = self.0.take().unwrap();
        drop(turns);
        thread.join().unwrap();
    }
}

impl Process {
    pub fn new(world: &Arc<World>, node: &str) -> Arc<Self> {
        let (tasks, is_dead, bell, ended) = Default::default();
        Arc::new(Self {
            world: world.clone(),
            node: node.into(),
            runtime: Handle::current(),
            tasks,
            is_dead,
            bell,
            ended,
        })
    }

    pub fn kill(&self) {
        self.is_dead.store(true, Ordering::SeqCst);
        self.tasks.lock().unwrap().drain(..).for_each(|task| task.abort());
        self.ended.notify_one();
    }

    pub fn spawn_task(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let (mut task, process) = (Box::pin(task), self.clone());
        self.keep(std::future::poll_fn(move |context| {
            let result = task.as_mut().poll(context);
            process.bell.notify_waiters();
            result
        }));
    }

    fn keep(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.lock().unwrap().push(self.runtime.spawn(task).abort_handle());
    }

    pub fn spawn_thread(self: &Arc<Self>, work: Box<dyn FnOnce() + Send>) {
        let (process, seed) = (self.clone(), fastrand::u64(..));
        self.keep(async move {
            let ((turn, turns), (pauses, paused)) = (mpsc::channel(), mpsc::channel());
            let strand = Strand { process: process.clone(), turns: turns.into(), pauses, is_on_host: false.into() };
            let baton = Baton(Some((turn, std::thread::spawn(move || Arc::new(strand).live(seed, work)))));
            while let Some(pause) = paused.recv().unwrap() {
                if !matches!(pause, Pause::Listen { is_idle: true, .. }) {
                    process.bell.notify_waiters();
                }
                match pause {
                    Pause::Sleep(time) => tokio::time::sleep(time).await,
                    Pause::Listen { limit, .. } => drop(tokio::time::timeout(limit, process.bell.notified()).await),
                }
                if let Some((turn, _)) = &baton.0 {
                    turn.send(()).unwrap();
                }
            }
            process.bell.notify_waiters();
        });
    }
}

impl Strand {
    fn live(self: Arc<Self>, seed: u64, work: Box<dyn FnOnce() + Send>) {
        let Process { world, node, runtime, .. } = &*self.process;
        let _clock = runtime.enter();
        fastrand::seed(seed);
        let (skew, lag) = world.state().hosts[node].clock_error;
        world.lend_clock(skew, lag);
        threads::install(self.clone());
        if catch_unwind(AssertUnwindSafe(work)).is_err_and(|panic| !panic.is::<Killed>()) {
            world.violate(&mut world.state(), format!("the agent of {node} panicked"));
        }
        // Nobody listens to one that was killed.
        let _ = self.pauses.send(None);
    }

    fn die_if_due(&self) {
        let Process { world, node, .. } = &*self.process;
        let mut state = world.state();
        let fuse = &mut state.hosts.get_mut(node).unwrap().fuse;
        let is_due = *fuse == Some(0);
        *fuse = fuse.and_then(|left| left.checked_sub(1));
        if is_due {
            world.tell(&mut state, &format!("the agent of {node} dies"), String::new);
            state.count("deaths beside a write");
            drop(state);
            self.process.kill();
            resume_unwind(Box::new(Killed));
        }
    }
}

impl Scheduler for Strand {
    fn spawn(&self, work: Box<dyn FnOnce() + Send>) {
        self.process.spawn_thread(work);
    }

    fn elapsed(&self) -> Duration {
        self.process.world.elapsed()
    }

    fn pause(&self, pause: Pause) {
        let is_resumed = self.pauses.send(Some(pause)).is_ok() && self.turns.lock().unwrap().recv().is_ok();
        if !is_resumed || self.process.is_dead.load(Ordering::SeqCst) {
            resume_unwind(Box::new(Killed));
        }
    }

    fn before(&self, write: Write<'_>) -> io::Result<()> {
        self.die_if_due();
        let Process { world, node, .. } = &*self.process;
        let mut state = world.state();
        self.is_on_host.store(matches!(write, Write::Host(..)), Ordering::SeqCst);
        let Write::Host(target, value) = write else {
            return if state.hosts[node].is_disk_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) };
        };
        world.tell(&mut state, &format!("{node} gives {target}"), || value.into());
        rules::before_host_write(world, &mut state, node, target, value);
        let host = state.hosts.get_mut(node).unwrap();
        if one_in(host.failure_odds) {
            host.has_failed_a_write = true;
            state.count("hardware writes that failed");
            return Err(io::Error::other("input/output error"));
        }
        Ok(())
    }

    fn after(&self) {
        let Process { world, node, .. } = &*self.process;
        let is_on_host = self.is_on_host.load(Ordering::SeqCst);
        if is_on_host {
            rules::after_host_write(world, &mut world.state(), node)
        } else {
            rules::after_journal_write(world, &mut world.state(), node)
        }
        self.die_if_due();
        if is_on_host {
            self.pause(Pause::Sleep(some_time(Duration::from_secs(2))));
        }
    }
}

//! One side of a comparison: tasks that repeat an operation for a while.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::{BoxFuture, try_join_all};
use hdrhistogram::Histogram;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

/// `contender!(load, [captured, values], |task| operation)`. Each task gets clones of the values.
/// A macro, so that the operation is compiled into the loop and nothing is boxed for it.
macro_rules! contender {
    ($load:expr, [$($captured:ident),*], |$task:ident| $operation:expr) => {{
        $(let $captured = $captured.clone();)*
        $crate::contender::Contender::new($load, move |mut $task| {
            $(#[allow(unused_mut)] let mut $captured = $captured.clone();)*
            Box::pin(async move {
                while $task.goes_on() {
                    $operation;
                }
                Ok($task)
            })
        })
    }};
}

#[derive(Clone, Copy)]
pub struct Load {
    pub tasks: usize,
    /// One operation in so many is timed, where reading the clock would take as long as it does.
    pub timed_one_in: u64,
    pub keys: usize,
}

impl Load {
    pub fn with_tasks(self, tasks: usize) -> Self {
        Self { tasks, ..self }
    }
}

type Loop = Box<dyn Fn(Task) -> BoxFuture<'static, Result<Task>>>;

pub struct Contender {
    load: Load,
    repeat: Loop,
}

pub struct Sample {
    pub per_second: f64,
    pub nanos: Histogram<u64>,
}

impl Contender {
    pub fn new(
        load: Load,
        repeat: impl Fn(Task) -> BoxFuture<'static, Result<Task>> + 'static,
    ) -> Self {
        Self { load, repeat: Box::new(repeat) }
    }

    /// Counts the operations that finish within `duration`. One `seed` gives one series of keys.
    pub async fn run(&self, duration: Duration, seed: u64) -> Result<Sample> {
        let mut nanos = Histogram::new(2)?;
        let end = Instant::now() + duration;
        let tasks = (0..self.load.tasks as u64).map(|number| Task {
            load: self.load,
            dice: SmallRng::seed_from_u64(seed << 16 | number),
            end,
            began: 0,
            finished: 0,
            timed_since: None,
            nanos: nanos.clone(),
        });
        let mut finished = 0;
        for task in try_join_all(tasks.map(|task| tokio::spawn((self.repeat)(task)))).await? {
            let task = task?;
            finished += task.finished;
            nanos.add(task.nanos)?;
        }
        Ok(Sample { per_second: finished as f64 / duration.as_secs_f64(), nanos })
    }
}

pub struct Task {
    load: Load,
    pub dice: SmallRng,
    end: Instant,
    began: u64,
    finished: u64,
    timed_since: Option<Instant>,
    nanos: Histogram<u64>,
}

impl Task {
    /// The number of a key, uniformly at random.
    #[inline]
    pub fn pick(&mut self) -> usize {
        self.dice.random_range(..self.load.keys)
    }

    pub fn is_over(&self) -> bool {
        Instant::now() >= self.end
    }

    /// Called between operations.
    #[inline]
    pub fn goes_on(&mut self) -> bool {
        if let Some(since) = self.timed_since.take() {
            let now = Instant::now();
            if now >= self.end {
                return false;
            }
            self.finished = self.began;
            // Cannot fail: the histogram grows.
            let _ = self.nanos.record((now - since).as_nanos() as u64);
        }
        // A mask, as a division would cost as much as a tenth of the quickest operation.
        if self.began & (self.load.timed_one_in - 1) == 0 {
            self.timed_since = Some(Instant::now());
        }
        self.began += 1;
        true
    }
}

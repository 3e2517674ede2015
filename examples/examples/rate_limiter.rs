//! A fixed-window rate limiter: one atomic call a request, exact across processes on a shared store.
//!
//! ```text
//! cargo run --example rate_limiter [URL]
//! ```

use std::{env, time::Duration};

use kvbag::Bag;

struct RateLimiter {
    counters: Bag,
    requests: i64,
    window: Duration,
}

#[derive(Debug, PartialEq)]
enum Decision {
    Allow { remaining: i64 },
    Deny { retry_after: Duration },
}

impl RateLimiter {
    async fn check(&self, client: &str) -> kvbag::Result<Decision> {
        // The first request starts the window. Later ones leave its deadline alone.
        let counter = self.counters.increment_counter(client, 1, self.window).await?;
        if counter.value() <= self.requests {
            return Ok(Decision::Allow { remaining: self.requests - counter.value() });
        }
        let now = self.counters.now();
        let retry_after = counter.expires_at().and_then(|end| end.duration_since(now).ok());
        Ok(Decision::Deny { retry_after: retry_after.unwrap_or_default() })
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = env::args().nth(1).unwrap_or_else(|| "memory://".into());
    let counters = kvbag::open(&url).await?.namespace("kvbag-rate-limiter")?;
    let limiter = RateLimiter { counters, requests: 3, window: Duration::from_secs(1) };

    for request in 1..=6 {
        match limiter.check("192.0.2.1").await? {
            Decision::Allow { remaining } => println!("request {request}: 200, {remaining} left"),
            Decision::Deny { retry_after } => {
                println!("request {request}: 429, retry after {} ms", retry_after.as_millis());
                tokio::time::sleep(retry_after).await;
            }
        }
    }
    Ok(limiter.counters.close().await?)
}

#[tokio::test]
async fn a_denied_client_is_let_in_when_it_was_told() -> anyhow::Result<()> {
    use kvbag::{memory::MemoryConfig, testing::ManualClock};

    let clock = ManualClock::new();
    let counters = Bag::new(MemoryConfig::new().with_clock(clock.clone()).open().await?);
    let limiter = RateLimiter { counters, requests: 1, window: Duration::from_secs(60) };

    assert_eq!(limiter.check("a").await?, Decision::Allow { remaining: 0 });
    clock.advance(Duration::from_secs(45));
    let retry_after = Duration::from_secs(15);
    assert_eq!(limiter.check("a").await?, Decision::Deny { retry_after });
    assert_eq!(limiter.check("b").await?, Decision::Allow { remaining: 0 });
    clock.advance(retry_after);
    assert_eq!(limiter.check("a").await?, Decision::Allow { remaining: 0 });
    Ok(())
}

//! A chain that never finalizes, at full speed, and the resident memory that it costs.
//!
//! ```sh
//! cargo run -p kvbag-examples --features attestations --example finality_stall
//! ```
//!
//! The stall runs twice: with the default maximum age, and with none, which leaves only the caps.
//! The program fails if memory ever passes 1.25 times the caps plus the empty process.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use kvbag::attestations::{
    AttestationConfig, AttestationData, AttestationStore, Inserted, Participants, Payload, Pool,
};

const VALIDATORS: u64 = 9;
const PROOF_LEN: usize = 256 << 10;
const SIGNATURE_LEN: usize = 3 << 10;
const SLOTS_PER_SAMPLE: u64 = 10;

/// Shows that the attestation store stays bounded while finality is stalled.
#[derive(Parser)]
struct Arguments {
    /// How long the stall lasts. At 4 seconds a slot, 20,000 are 22 hours.
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u64).range(10..))]
    slots: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    run(Arguments::parse().slots).await
}

async fn run(slots: u64) -> Result<()> {
    let empty = resident()?;
    for (title, max_age) in [("Pruned by age", None), ("Held by the caps alone", Some(u64::MAX))] {
        // The bag has no limit to speak of, so that only the attestation store bounds memory.
        let bag = kvbag::open("memory://?bytes=1TiB").await?;
        let mut config = AttestationConfig::new();
        if let Some(slots) = max_age {
            config = config.with_max_age(slots);
        }
        let caps = [
            config.max_payloads(Pool::New),
            config.max_payloads(Pool::Known),
            config.max_signatures(),
        ];
        let caps: u64 = caps.iter().map(|cap| cap.bytes()).sum();
        let bound = caps + caps / 4 + empty;
        println!(
            "{title}. The bound is 1.25 x {:.0} MiB of caps + {:.1} MiB empty = {:.1} MiB.",
            mib(caps),
            mib(empty),
            mib(bound)
        );
        let store = config.open(bag.namespace("attestations")?).await?;
        stall(&store, slots, bound).await?;
        store.close().await?;
        bag.close().await?;
    }
    Ok(())
}

async fn stall(store: &AttestationStore, slots: u64, bound: u64) -> Result<()> {
    println!("   slot  payloads  signatures  held MiB  resident MiB");
    let (start, mut peak) = (Instant::now(), 0);
    for slot in 1..=slots {
        attest(store, slot).await?;
        let is_printed = slot % (slots / 10) == 0;
        if is_printed || slot % SLOTS_PER_SAMPLE == 0 {
            let (resident, stats) = (resident()?, store.stats());
            ensure!(resident <= bound, "{:.1} MiB at slot {slot} is past the bound", mib(resident));
            peak = peak.max(resident);
            if is_printed {
                let (payloads, signatures) = (stats.payloads(Pool::Known), stats.signatures());
                println!(
                    "{slot:7} {:9} {:11} {:9.1} {:13.1}",
                    payloads.count(),
                    signatures.count(),
                    mib(payloads.bytes() + signatures.bytes()),
                    mib(resident)
                );
            }
        }
    }
    let votes = store.votes(Pool::Known);
    let current = votes.values().filter(|vote| vote.slot().get() == slots).count();
    ensure!(current as u64 == VALIDATORS, "only {current} validators have their last vote");
    println!("Peak: {:.1} MiB. Time: {:.0?}.\n", mib(peak), start.elapsed());
    Ok(())
}

/// One slot of an aggregator's work.
async fn attest(store: &AttestationStore, slot: u64) -> Result<()> {
    store.advance_to(slot).await?;
    let mut root = [0; 32];
    root[..8].copy_from_slice(&slot.to_be_bytes());
    // Nothing is justified, so the target stays where the stall began.
    let data = AttestationData::new(root, slot, 1, [0xda; 128])?;

    // The last signature misses this node's aggregate, and is left for pruning or its cap.
    for validator in 0..VALIDATORS {
        expect_stored(store.insert_signature(&data, validator, [0x51; SIGNATURE_LEN]).await?)?;
    }
    let in_time = Participants::new(0..VALIDATORS - 1)?;
    let own = Payload::new(data.clone(), in_time.clone(), vec![0xa1; PROOF_LEN]);
    expect_stored(store.insert_payload(Pool::New, &own).await?)?;
    store.remove_signatures(root, &in_time).await?;

    let from_peer = Payload::new(data, Participants::new(0..VALIDATORS)?, vec![0xa2; PROOF_LEN]);
    expect_stored(store.insert_payload(Pool::New, &from_peer).await?)?;
    store.promote().await?;
    let for_block = store.payloads_for_root(Pool::Known, root).await?;
    ensure!(for_block == [from_peer], "the peer's proof did not replace this node's");
    Ok(())
}

fn expect_stored(answer: Inserted) -> Result<()> {
    ensure!(answer == Inserted::Stored, "an insert was answered with {answer:?}");
    Ok(())
}

fn resident() -> Result<u64> {
    let stats = memory_stats::memory_stats().context("this system reports no resident memory")?;
    Ok(stats.physical_mem as u64)
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

#[cfg(test)]
mod tests {
    /// The known pool is full by slot 512, and keeping every proof would pass the bound.
    #[tokio::test]
    async fn memory_stays_under_the_bound() -> anyhow::Result<()> {
        super::run(1500).await
    }
}

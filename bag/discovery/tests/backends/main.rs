//! The cache on all five backends.

#![cfg(test)]

mod nodes;
mod persistence;
mod trouble;

use std::process::ExitCode;

use anyhow::Result;
use kvbag::Bag;
use kvbag_discovery::{PeerCache, PeerCacheConfig};
use kvbag_testbed::{Matrix, Place};

macro_rules! matrix {
    ($($module:ident::$case:ident,)*) => {
        Matrix::new()$(.case(stringify!($case), $module::$case))*
    };
}

fn main() -> ExitCode {
    matrix![
        persistence::peers_and_bans_survive_a_restart,
        persistence::each_change_is_stored_when_its_call_returns,
        persistence::a_dispensers_news_is_stored,
        persistence::caps_hold_in_the_store_and_after_they_shrink,
        persistence::networks_and_namespaces_are_apart,
        persistence::what_expires_leaves_the_store,
        persistence::format_1_is_read_whole,
        trouble::a_corrupt_record_is_reported_and_the_rest_load,
        trouble::there_is_one_writer,
        trouble::a_restart_outwaits_a_crashed_writer,
        trouble::an_evicting_store_needs_consent,
        trouble::the_store_catches_up_after_flaky_writes,
    ]
    .run()
}

fn bag(place: &Place) -> Result<Bag> {
    place.bag("discovery")
}

async fn open(place: &Place, config: PeerCacheConfig) -> Result<PeerCache> {
    Ok(config.allowing_eviction().open(bag(place)?).await?)
}

async fn restart(place: &Place, cache: PeerCache, config: PeerCacheConfig) -> Result<PeerCache> {
    cache.close().await?;
    place.restart().await?;
    open(place, config).await
}

async fn stored(place: &Place, group: &str) -> Result<usize> {
    Ok(bag(place)?.group(group)?.keys().into_vec().await?.len())
}

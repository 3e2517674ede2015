//! The conformance suite on every kind of server, and what is particular to Redis, each such case
//! on servers of its own that it may break.

mod changes;
mod cluster;
mod conformance;
mod credentials;
mod errors;
mod executors;
mod fault_cases;
mod faults;
mod footprint;
mod format;
mod gateway;
mod hosted;
mod merging;
mod overload;
mod permissions;
mod plain;
mod ranges;
mod raw;
mod replicas;
mod rig;
mod settings;
mod tracking;
mod transactions;
mod transports;
mod undeclared;
mod valkey;
mod watches;

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use kvbag_testbed::rig::{runtime, skipped};
use libtest_mimic::{Arguments, Completion, Trial};

use crate::rig::Rig;

/// TLS and sentinels change how a server is reached, which cases of their own cover, and no command.
const CONFORMING: [&str; 2] = ["redis-cluster", "valkey"];
const CONFORMING_SLOW: [&str; 5] =
    ["redis", "redis-tls", "redis-sentinel", "valkey-sentinel-tls", "valkey-cluster-tls"];

const CASE_TIME_LIMIT: Duration = Duration::from_secs(180);

/// Runs each case on the flavours in brackets. Those after `slow` need `--include-ignored`.
macro_rules! trials {
    ($($module:ident::$case:ident [$($usual:literal),*] $(slow [$($slow:literal),*])?;)*) => {{
        let mut trials = Vec::new();
        $(
            let name = concat!(stringify!($module), "::", stringify!($case));
            $(trials.push(trial($usual, name, $module::$case));)*
            $($(trials.push(trial($slow, name, $module::$case).with_ignored_flag(true));)*)?
        )*
        trials
    }};
}

fn main() -> ExitCode {
    kvbag_testbed::faults::act_as_lock_holder_if_asked();
    let mut trials = trials! {
        faults::stale_lock_holders_are_refused ["redis"] slow ["redis-cluster", "valkey"];
        faults::increments_apply_at_most_once ["redis-cluster"] slow ["valkey-cluster"];
        faults::a_dead_connection_is_replaced_though_no_caller_waits_for_it
            ["redis", "redis-cluster"];
        faults::a_handle_outlives_the_death_of_its_primary ["redis-sentinel"]
            slow ["redis-sentinel-tls", "valkey-sentinel"];
        faults::a_handle_leaves_a_primary_that_hangs [] slow ["redis-sentinel"];
        faults::a_handle_leaves_a_demoted_primary_that_still_takes_writes ["redis-sentinel"];
        faults::a_handle_works_while_the_sentinels_are_down ["redis-sentinel"];
        faults::a_handle_outlives_a_restart ["redis-cluster"] slow ["valkey", "redis-tls"];
        faults::tokens_rise_across_a_restart_that_lost_all_data ["redis"];
        faults::no_call_fails_after_a_script_flush ["redis", "valkey"] slow ["redis-cluster"];
        faults::a_scan_fails_rather_than_resume_on_a_restarted_server ["redis"];
        faults::a_dropped_call_applies_at_most_once_and_leaves_no_stray_reply ["redis"];
        cluster::batches_follow_slots_that_move_under_them ["redis-cluster"] slow ["valkey-cluster"];
        cluster::a_half_moved_slot_gives_right_answers_or_none ["redis-cluster", "valkey-cluster"];
        cluster::a_scan_fails_rather_than_miss_a_slot_that_moved ["redis-cluster"];
        cluster::a_handle_follows_a_promoted_replica [] slow ["redis-cluster"];
        cluster::one_seed_that_answers_is_enough ["redis-cluster-tls"];
        errors::a_server_that_is_down_is_named_at_once ["redis-tls"];
        errors::a_silent_server_times_out_and_the_handle_recovers ["redis"];
        errors::a_long_batch_does_not_wait_again_and_again_for_a_silent_primary ["redis-cluster"];
        errors::a_full_server_refuses_only_what_would_grow ["redis", "valkey"];
        errors::a_wrong_password_is_named_and_not_shown ["redis-tls", "redis-sentinel-tls"];
        errors::a_tls_mistake_is_named ["redis-tls"];
        errors::a_client_certificate_is_presented ["redis-tls"];
        errors::the_wrong_kind_of_server_is_named ["redis-sentinel"];
        replicas::a_replica_serves_only_reads_that_may_be_stale ["redis-sentinel"];
        replicas::the_very_next_read_notices_a_demotion ["redis"] slow ["valkey"];
        replicas::a_primary_that_does_not_know_of_its_failover_is_not_read ["redis-sentinel"];
        changes::an_evicted_lock_gets_no_second_holder ["redis"] slow ["redis-cluster", "valkey"];
        changes::a_lock_stays_taken_after_a_brief_spell_of_eviction ["redis"];
        changes::capabilities_follow_the_settings ["redis"];
        changes::capabilities_follow_a_failover_to_other_settings [] slow ["redis-sentinel"];
        changes::warnings_are_logged_at_open ["redis"];
        permissions::each_missing_command_is_named_at_open ["redis", "valkey"] slow ["redis-cluster"];
        permissions::a_user_that_may_only_read_can_open ["redis"];
        permissions::a_user_with_some_keys_or_no_scripts_can_open ["redis"];
        permissions::a_script_that_is_refused_later_changes_nothing ["redis", "valkey"];
        permissions::a_refusal_shows_neither_user_nor_key ["redis", "valkey"];
        executors::a_store_opens_works_and_closes_without_tokio ["redis-tls", "redis-cluster"]
            slow ["redis-sentinel"];
        executors::a_handle_outlives_the_runtime_that_opened_it ["redis"]
            slow ["redis-sentinel", "redis-cluster"];
        overload::time_in_the_queue_is_not_the_servers_silence ["redis"];
        overload::a_write_that_never_left_is_unavailable ["redis"];
        overload::a_call_whose_caller_has_gone_is_not_sent ["redis"];
        overload::a_slow_batch_neither_times_out_nor_starves_others ["redis"] slow ["redis-tls"];
        overload::a_batch_takes_one_round_trip_whatever_its_slots ["redis-cluster"];
        overload::attempts_to_reconnect_are_paced ["redis"];
        overload::eighty_large_values_cross_a_slow_link [] slow ["redis"];
        overload::a_lock_survives_its_holders_large_read [] slow ["redis"];
        overload::a_crowd_of_writers_is_slowed_and_not_failed [] slow ["redis"];
        overload::ten_thousand_locks_survive_a_saturating_load [] slow ["redis"];
        overload::a_paused_server_costs_little_memory [] slow ["redis"];
        settings::the_documented_acl_is_enough ["redis", "valkey"] slow ["redis-cluster"];
        settings::the_documented_acl_is_enough_for_a_sentinel ["redis-sentinel"];
        settings::an_evicting_server_has_no_locks_or_groups ["redis"];
        settings::without_info_eviction_must_be_declared ["redis"];
        settings::durability_follows_the_settings ["redis", "valkey"];
        settings::the_largest_value_follows_the_settings ["redis"];
        undeclared::what_was_stored_before_eviction_was_set_is_listed ["redis"] slow ["redis-cluster"];
        undeclared::members_whose_index_was_evicted_are_listed_and_cleared ["redis"];
        undeclared::an_index_that_lacks_a_member_fails_the_listing ["redis"];
        footprint::keys_outside_the_prefix_are_never_touched ["redis"];
        footprint::a_foreign_type_under_the_prefix_is_corrupt ["redis", "valkey"];
        footprint::a_read_is_one_get_and_a_blind_write_one_set ["redis"];
        footprint::a_batch_is_pipelined ["redis"];
        footprint::expiry_leaves_nothing_behind ["redis", "valkey"];
        footprint::a_group_sheds_its_expired_members ["redis"];
        footprint::lua_adds_exactly_like_i64 ["redis", "valkey"];
        merging::merged_increments_each_get_their_own_count ["redis"] slow ["valkey"];
        merging::merged_increments_count_up_to_an_overflow ["redis"];
        merging::merged_reads_tell_hits_from_misses_and_foreign_keys ["redis"] slow ["valkey"];
        merging::a_lone_call_leaves_no_work_to_a_caller_that_has_stopped ["redis"] slow ["redis-tls"];
        format::the_fixture_is_read_whole ["redis", "valkey"] slow ["redis-cluster"];
        format::writes_give_the_bytes_of_the_fixture ["redis"];
        transactions::a_full_server_takes_a_commit_whole_or_not_at_all ["redis", "valkey"];
        transactions::a_foreign_type_stops_a_commit_before_its_first_write ["redis", "valkey"];
        transactions::a_commit_keeps_the_index_in_step ["redis"];
        cluster::a_commit_in_a_moving_slot_is_whole_or_refused ["redis-cluster"]
            slow ["valkey-cluster"];
        cluster::watches_follow_a_slot_that_moves ["redis-cluster"] slow ["valkey-cluster"];
        ranges::a_range_costs_what_it_returns ["redis"];
        ranges::a_range_over_a_damaged_index_fails ["redis"];
        watches::a_watch_goes_on_after_a_restart ["redis"] slow ["redis-cluster", "valkey"];
        watches::a_watch_goes_on_after_a_failover ["redis-sentinel"];
        watches::subscriptions_end_when_the_server_falls_silent_or_is_demoted ["redis"];
        watches::without_tracking_a_watch_polls ["redis", "valkey"];
        watches::ten_thousand_idle_watches_cost_little_memory [] slow ["redis"];
        watches::a_change_is_seen_soon_after_its_set [] slow ["redis"];
        tracking::other_writers_and_flushes_are_told_of ["redis", "valkey"];
        tracking::a_change_before_a_key_is_tracked_again_is_told_of ["redis"] slow ["valkey"];
        tracking::connections_are_few_and_close_with_the_last_watch ["redis"];
        tracking::groups_that_are_no_longer_watched_give_up_their_prefixes ["redis", "valkey"];
        tracking::everything_is_told_of_from_every_primary ["redis-cluster"];
        hosted::refused_questions_cost_only_what_they_would_tell ["redis"] slow ["valkey"];
        hosted::each_refusal_for_eviction_names_the_setting ["redis"] slow ["valkey"];
        credentials::no_call_is_lost_when_one_user_follows_another ["redis"]
            slow ["redis-sentinel", "valkey-cluster-tls"];
        credentials::a_call_that_is_told_to_log_in_is_applied_once ["redis"] slow ["valkey"];
        credentials::a_failing_callback_is_named_and_its_last_answer_serves ["redis-tls"];
        transports::a_unix_socket_serves_like_a_port ["redis"] slow ["valkey"];
        transports::cluster_nodes_are_checked_by_their_announced_names ["redis-cluster-tls"]
            slow ["valkey-cluster-tls"];
        transports::a_primary_is_checked_by_the_name_that_its_sentinel_gives ["redis-sentinel-tls"]
            slow ["valkey-sentinel-tls"];
        transports::a_node_without_tls_is_never_spoken_to_in_the_clear [] slow ["redis-cluster-tls"];
        plain::strings_are_read_with_their_expiry_and_other_types_counted ["redis", "redis-cluster"];
    };
    trials.extend(conformance::on_the_given_server());
    trials.extend(CONFORMING.into_iter().flat_map(conformance::on));
    trials.extend(conformance::on_a_server_that_evicts());
    trials.extend(fault_cases::on("redis"));
    trials
        .extend(fault_cases::on("redis-cluster").into_iter().map(|it| it.with_ignored_flag(true)));
    let slow = CONFORMING_SLOW.into_iter().flat_map(conformance::on);
    trials.extend(slow.map(|trial| trial.with_ignored_flag(true)));
    let mut arguments = Arguments::from_args();
    // Most of a case's time is spent waiting for a server.
    arguments.test_threads.get_or_insert(8);
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn trial<F: Future<Output = anyhow::Result<()>>>(
    flavour: &'static str,
    name: &str,
    case: impl FnOnce(Rig) -> F + Send + 'static,
) -> Trial {
    Trial::ignorable_test(format!("{name}::{flavour}"), move || {
        if let Some(reason) = valkey::why_absent(flavour) {
            return Ok(skipped(reason));
        }
        let outcome = runtime()?.block_on(async {
            let run = tokio::time::timeout(CASE_TIME_LIMIT, case(Rig::start(flavour).await?));
            run.await.context("the case did not finish")?
        });
        outcome.map(|()| Completion::Completed).map_err(|error| format!("{error:#}").into())
    })
}

//! The conformance suite on every deployment, and what is particular to PostgreSQL.

mod conformance;
mod faults;
mod format;
mod merging;
mod overload;
mod rig;
mod roles;
mod standby;
mod tables;
mod tls;
mod watches;

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use kvbag_testbed::rig::{runtime, skipped};
use libtest_mimic::{Arguments, Completion, Trial};

use crate::rig::{GIVEN, Rig};

const CASE_TIME_LIMIT: Duration = Duration::from_secs(300);

const PLAIN: &str = "postgres";
const PGBOUNCER: &str = "postgres-pgbouncer";
const STANDBY: &str = "postgres-standby";
const TLS: &str = "postgres-tls";

/// Runs each case on the deployments in brackets. All but [`GIVEN`] are the case's own, to break as
/// it likes, and need `--include-ignored`.
macro_rules! trials {
    ($($module:ident::$case:ident [$($flavour:ident),*];)*) => {
        vec![$($(
            trial($flavour, concat!(stringify!($module), "::", stringify!($case)), $module::$case),
        )*)*]
    };
}

fn main() -> ExitCode {
    kvbag_testbed::faults::act_as_lock_holder_if_asked();
    let mut trials = trials! {
        format::the_fixture_is_read_whole [GIVEN];
        format::a_new_table_has_the_layout_and_the_rows_of_the_fixture [GIVEN];
        format::saved_cursors_are_those_of_format_1 [GIVEN];
        tables::a_name_from_the_url_stays_a_name [GIVEN];
        tables::another_table_or_format_is_refused_and_left_alone [GIVEN];
        tables::many_that_start_at_once_get_one_table [PLAIN, PGBOUNCER];
        tables::expired_rows_are_reclaimed_unread [PLAIN];
        tables::a_unix_socket_works [PLAIN];
        merging::a_reader_waits_for_the_writer_of_a_row_that_looks_expired [GIVEN];
        merging::a_refused_row_fails_only_its_own_call_and_is_not_quoted [GIVEN];
        merging::a_locked_row_fails_only_its_own_call [PLAIN];
        merging::calls_that_wait_together_share_a_commit [GIVEN];
        merging::crossing_batches_and_a_hot_counter_never_fail [PLAIN, PGBOUNCER];
        merging::only_one_of_two_that_need_the_other_absent_commits [GIVEN];
        roles::a_role_that_may_not_create_is_shown_the_sql [PLAIN];
        roles::a_role_that_may_only_read_can_open [PLAIN];
        roles::the_defaults_of_a_role_change_nothing [PLAIN, PGBOUNCER];
        roles::a_role_with_few_connections_is_only_slower [PLAIN];
        roles::durability_follows_the_settings [PLAIN];
        watches::writers_notify_only_while_somebody_listens [GIVEN];
        watches::a_subscription_ends_with_its_connection [PLAIN];
        watches::a_watch_polls_behind_a_pooler [PGBOUNCER];
        faults::nothing_acknowledged_is_lost_to_a_kill [PLAIN, PGBOUNCER];
        faults::stale_lock_holders_are_refused [PLAIN];
        faults::a_lost_reply_is_indeterminate_and_an_unsent_write_unavailable [PLAIN];
        faults::dropped_calls_leave_no_transaction_open [PLAIN];
        overload::a_slow_link_times_nothing_out_and_loses_no_lock [PLAIN];
        overload::a_crowd_at_a_paused_server_is_answered_and_mostly_unsent [PLAIN];
        standby::a_standby_is_never_read [STANDBY];
        standby::a_handle_follows_a_promotion_and_never_goes_back [STANDBY];
        standby::a_handle_leaves_a_primary_that_does_not_know_of_the_promotion [STANDBY];
        standby::durability_follows_the_standby [STANDBY];
        tls::each_mode_means_what_it_does_to_libpq [TLS];
        tls::a_wrong_login_is_named_and_not_shown [TLS];
        tls::a_client_certificate_is_presented [TLS];
        tls::a_server_without_tls_is_refused_if_tls_is_required [PLAIN];
    };
    trials.extend([GIVEN, PGBOUNCER, TLS].into_iter().flat_map(conformance::on));
    trials.extend([PLAIN, PGBOUNCER].into_iter().flat_map(conformance::with_faults_on));
    let mut arguments = Arguments::from_args();
    // Most of a case's time is spent waiting for a server.
    arguments.test_threads.get_or_insert(6);
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn trial(
    flavour: &'static str,
    name: &str,
    case: impl AsyncFnOnce(&Rig) -> anyhow::Result<()> + Send + 'static,
) -> Trial {
    Trial::ignorable_test(format!("{name}::{flavour}"), move || {
        if let Some(reason) = Rig::why_absent(flavour) {
            return Ok(skipped(&reason));
        }
        let outcome = runtime()?.block_on(async {
            let rig = Rig::start(flavour).await?;
            let outcome = tokio::time::timeout(CASE_TIME_LIMIT, case(&rig)).await;
            outcome.context("the case did not finish")?.and(rig.clean_up().await)
        });
        outcome.map(|()| Completion::Completed).map_err(|error| format!("{error:#}").into())
    })
    .with_ignored_flag(flavour != GIVEN)
}

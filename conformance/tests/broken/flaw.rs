//! The faults that backends ship, each with the case that must catch it.

macro_rules! flaws {
    ($($flaw:ident => $($case:literal),+;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Flaw { $($flaw),* }

        pub(crate) const CAUGHT_BY: &[(Flaw, &[&str])] = &[$((Flaw::$flaw, &[$($case),+])),*];
    };
}

flaws! {
    ColonJoinsNamespaceAndKey => "namespaces::no_separator_moves_between_namespace_and_key";
    KeysPassThroughLossyUtf8 => "values::keys_are_any_bytes";
    LongKeysAreCut => "values::the_longest_keys_differ_by_their_last_byte";
    EmptyValueIsAMiss => "values::an_empty_value_is_not_a_miss";
    ForeignRecordIsAMiss => "foreign::a_foreign_record_is_reported_and_left_alone";
    DebugShowsValues => "values::messages_do_not_show_stored_values";

    SubSecondTtlBecomesNone => "expiry::a_ttl_under_a_second_is_neither_dropped_nor_rounded";
    TtlIsRoundedDownToSeconds => "expiry::a_ttl_under_a_second_is_neither_dropped_nor_rounded";
    TtlIsRoundedUpToSeconds => "expiry::a_ttl_under_a_second_is_neither_dropped_nor_rounded";
    LivesThroughItsLastMillisecond => "expiry::an_entry_goes_at_the_millisecond_of_its_deadline";
    ExpiredEntryBlocksAdd =>
        "expiry::add_succeeds_once_the_old_entry_has_expired",
        "random::operations_match_the_model_with_seed_1",
        "random::a_key_is_linearizable_while_it_expires";
    ExpiredEntryPassesCas => "expiry::an_expired_entry_does_not_pass_cas_or_replace";
    CasDropsTheTtl =>
        "expiry::conditional_writes_set_their_ttl",
        "random::operations_match_the_model_with_seed_1";
    OldDeadlineSurvivesAnOverwrite =>
        "expiry::an_overwrite_replaces_the_old_deadline",
        "random::operations_match_the_model_with_seed_2";
    KeepMakesAnAbsentKeyImmortal => "expiry::keep_does_not_make_an_absent_key_immortal";
    TtlIsSetInASecondStep => "expiry::a_dropped_write_never_leaves_a_key_without_its_ttl";
    TouchRevives => "expiry::touch_does_not_revive_an_expired_entry";

    VersionIsAHashOfTheValue => "conditions::cas_fails_when_the_value_has_changed_and_changed_back";
    VersionCountsFromOneForEachKey => "values::a_version_does_not_come_back_after_delete_or_expiry";
    VersionCounterRestartsAtOpen => "restart::a_version_does_not_come_back_after_a_reopen";
    TouchKeepsTheVersion => "values::every_change_gives_a_new_version";
    CasComparesHalfTheVersion => "conditions::cas_compares_every_bit_of_the_version";

    ConditionIsCheckedBeforeTheWrite =>
        "races::exactly_one_of_many_adds_wins",
        "races::exactly_one_of_many_swaps_wins",
        "random::a_key_is_linearizable";
    IncrementIsGetThenSet => "races::concurrent_increments_each_get_their_own_number";
    TakeIsGetThenDelete => "races::exactly_one_of_many_takers_gets_the_value";
    EachHandleCachesReads =>
        "races::a_second_handle_sees_each_write_at_once",
        "random::a_key_is_linearizable";

    IncrementGoesThroughADouble => "counters::arithmetic_is_exact_over_all_64_bits";
    IncrementWraps => "counters::overflow_is_an_error_and_changes_nothing";
    IncrementRestartsTheTtl => "counters::a_live_counter_keeps_its_deadline";

    ClearMatchesByPrefix => "namespaces::clear_empties_only_its_own_namespace";
    ClearReadsAStarAsAPattern => "namespaces::clear_empties_only_its_own_namespace";
    ClearStopsAfterAPage => "namespaces::clear_removes_more_than_a_page";
    ClearRemovesLocks => "locks::clear_spares_locks";
    PrefixEndWrapsAt0xFF => "scans::a_prefix_is_bytes_and_not_a_pattern";
    ScanListsExpiredEntries => "scans::a_scan_leaves_out_expired_and_deleted_keys";
    CursorIsAnOffset => "groups::a_listing_goes_on_after_its_last_member_was_deleted";
    BatchAnswersInKeyOrder => "batches::a_batch_gives_one_result_for_each_key_in_order";

    ReleaseIgnoresTheOwner => "locks::a_late_release_or_renewal_spares_the_next_holder";
    ReleaseForgetsTheToken => "locks::tokens_rise_across_releases";
    AcquireForgetsItsOwner => "locks::an_acquire_whose_reply_was_lost_finds_its_own_lease";

    EvictsThoughItSaysItNeverDoes => "full::a_full_store_refuses_writes_and_drops_nothing";
    ServesGroupsThatItDisclaims => "capabilities::a_store_without_groups_refuses_them";
}

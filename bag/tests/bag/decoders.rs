//! Whatever bytes or text come in, a decoder refuses them or gives back what was encoded.

use std::time::SystemTime;

use kvbag::{
    Bag, Entry, ErrorKind, FencingToken, Version,
    memory::MemoryConfig,
    store::{
        Address, Cursor, Deadline, Expiry, Lease, LeaseOptions, Owner, PutOptions, ScanOptions,
        Space, Stamp, StoreUrl,
        rules::{self, Effect},
    },
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::HOUR;

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// Bytes that are often lengths, tags and format numbers, so that they get past the first check.
fn plausible_bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![0..3_u8, prop::sample::select(&b"kgl\xff"[..]), any::<u8>()], 0..40)
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_address_survives_its_encoding(
        namespace in ".{0,20}",
        group in vec(any::<u8>(), 1..300),
        name in vec(any::<u8>(), 1..20),
    ) {
        for space in [Space::Keys, Space::Group(&group), Space::Locks] {
            let address = Address::new(&namespace, space, &name)?;
            let encoded = address.encode();
            prop_assert_eq!(Address::decode(&encoded)?, address);
            prop_assert!(address.matches(&encoded) && !address.matches(&encoded[1..]));
        }
    }

    #[test]
    fn bytes_are_one_address_or_corrupt(bytes in plausible_bytes()) {
        match Address::decode(&bytes) {
            Ok(address) => prop_assert_eq!(address.encode(), bytes),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Corrupt),
        }
    }

    #[test]
    fn a_lease_is_read_only_whole(token: u64, millis: u64, cut: prop::sample::Index) {
        let deadline = Deadline::from_unix_millis(millis);
        let lease = Lease::new(Owner::generate(), FencingToken::new(token), deadline);
        let encoded = lease.encode();
        prop_assert_eq!(Lease::decode(&encoded)?, lease);
        prop_assert!(Lease::decode(&encoded[..cut.index(encoded.len())]).is_err());
        prop_assert!(Lease::decode(&[&encoded[..], b"x"].concat()).is_err());
        let stored = Entry::new(encoded.into(), Stamp::fresh(Deadline::NEVER));
        let renewal = LeaseOptions::new(lease.owner(), HOUR);
        let (effect, _) = rules::renew(Some(&stored), SystemTime::now(), &renewal)?;
        if let Effect::Write(renewed) = effect {
            prop_assert!(renewed.deadline() >= deadline);
        }
    }

    #[test]
    fn any_record_in_a_fenced_cell_is_a_value_or_corrupt(bytes in plausible_bytes()) {
        block_on(async {
            let bag = Bag::new(MemoryConfig::new().open().await?);
            let forever = PutOptions::new(Expiry::at(Deadline::NEVER));
            let _ = bag.store()?.put(Address::new("", Space::Locks, b"cx")?, &bytes, &forever).await?;
            match bag.fenced_cell("x")?.get().await {
                Ok(value) => prop_assert!(bytes.ends_with(&value.unwrap_or_default())),
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Corrupt),
            }
            Ok(())
        })?;
    }

    #[test]
    fn any_cursor_gives_own_keys_or_is_refused(position in plausible_bytes()) {
        block_on(async {
            let root = Bag::new(MemoryConfig::new().open().await?);
            root.namespace("other")?.set("theirs", "v", HOUR).await?;
            let bag = root.namespace("own")?;
            bag.set("mine", "v", HOUR).await?;
            let cursor: Cursor = Cursor::new(position).to_string().parse()?;
            match bag.scan_page(&ScanOptions::default().with_cursor(cursor)).await {
                Ok(page) => prop_assert!(page.items().iter().all(|item| item.name() == "mine")),
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidInput),
            }
            Ok(())
        })?;
    }

    #[test]
    fn text_is_one_version_or_refused(text in "[0-9a-f]{31,33}|.{0,33}") {
        match text.parse::<Version>() {
            Ok(version) => prop_assert_eq!(version.to_string(), text),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidInput),
        }
    }

    #[test]
    fn no_error_about_a_url_shows_its_password(
        around in r"[:/@?&=,%\[\]#a1é]{0,6}",
        rest in r"[:/@?&=,%\[\]#a1é]{0,12}",
    ) {
        let url = format!("memory://user:{around}secret{around}@host{rest}");
        let read = url.parse::<StoreUrl>().and_then(|url| {
            let servers = url.servers(1)?;
            url.options().finish()?;
            Ok((url, servers.password().cloned()))
        });
        prop_assert!(!format!("{read:?}").contains("secret"), "{:?}", read);
    }

    #[test]
    fn any_memory_options_open_or_are_refused(
        query in r"((bytes|entries|x)=?(-?[0-9]{0,22}(\.5|e99)?(MiB|PB|%ff)?)&?){0,3}",
    ) {
        if let Err(error) = block_on(kvbag::open(&format!("ring://?{query}"))) {
            prop_assert_eq!(error.kind(), ErrorKind::InvalidConfig);
        }
    }
}

//! Scans that go on across the cut, and `clear`.

use futures::TryStreamExt;
use kvbag_core::{
    KeyValueStore, Result,
    store::{
        Address, Cursor, DeleteOptions, Eviction, Listed, Page, ScanOptions, ScanTarget, Space,
        pages,
    },
};

use super::{Migrating, reserved};
use crate::migration::protocol::{RESERVED_NAMESPACE, Side, View, is_reserved};

/// The layer's cursor: `s` or `t`, the length of `after` (2, big-endian), `after`, and the cursor
/// of that store.
///
/// One store's cursor means nothing to the other, so a scan starts again at the cut. Most scans
/// may repeat themselves. A group's may not, and skips what it has already given.
#[derive(Debug, PartialEq, Eq)]
struct Bookmark<'a> {
    side: Side,
    /// The last member listed. Empty in other scans.
    after: &'a [u8],
    inner: &'a [u8],
}

impl<'a> Bookmark<'a> {
    fn read(cursor: &'a Cursor) -> Result<Self> {
        let parse = || {
            let (side, rest) = match cursor.as_bytes() {
                [b's', rest @ ..] => (Side::Source, rest),
                [b't', rest @ ..] => (Side::Target, rest),
                _ => return None,
            };
            let (&len, rest) = rest.split_first_chunk()?;
            let (after, inner) = rest.split_at_checked(u16::from_be_bytes(len).into())?;
            Some(Self { side, after, inner })
        };
        parse().ok_or_else(Cursor::malformed)
    }

    fn to_cursor(&self) -> Cursor {
        let side = if self.side == Side::Source { b"s" } else { b"t" };
        let len = u16::try_from(self.after.len()).unwrap_or(u16::MAX).to_be_bytes();
        Cursor::new([side, &len[..], self.after, self.inner].concat())
    }
}

impl Migrating {
    pub(super) async fn list(&self, target: ScanTarget<'_>, options: &ScanOptions) -> Result<Page> {
        match target {
            ScanTarget::Entries { namespace, space } => self.check_space(namespace, space)?,
            ScanTarget::Groups { namespace } => self.check_space(namespace, Space::Group(&[]))?,
            ScanTarget::Namespaces => {}
        }
        let bookmark = options.cursor().map(Bookmark::read).transpose()?;
        let page_of = |side| self.page_of(side, target, options, bookmark.as_ref());
        if !self.is_cut() {
            // Another process may have learnt of the cut first, and issued the cursor.
            let is_ahead = bookmark.as_ref().is_some_and(|bookmark| bookmark.side == Side::Target);
            let page =
                if is_ahead { Err(Cursor::malformed()) } else { page_of(Side::Source).await };
            if !matches!(self.protocol.watch.view().await?, View::Cut) {
                return page;
            }
        }
        page_of(Side::Target).await
    }

    async fn page_of(
        &self,
        side: Side,
        target: ScanTarget<'_>,
        options: &ScanOptions,
        bookmark: Option<&Bookmark<'_>>,
    ) -> Result<Page> {
        let own = bookmark.filter(|bookmark| bookmark.side == side);
        let options = options.clone().with_cursor(own.map(|own| Cursor::new(own.inner.to_vec())));
        let found = self.protocol.journal.store(side).scan(target, &options).await?;

        let after = bookmark.map(|bookmark| bookmark.after).unwrap_or_default();
        let is_shown = |item: &Listed| match target {
            ScanTarget::Entries { space: Space::Group(_), .. } => **item.name() > *after,
            ScanTarget::Entries { namespace, space } => !is_reserved(namespace, space, item.name()),
            ScanTarget::Groups { .. } => true,
            ScanTarget::Namespaces => item.name() != RESERVED_NAMESPACE,
        };
        let mut page = Page::default();
        found.items().iter().filter(|item| is_shown(item)).for_each(|item| page.push(item.clone()));
        let after = match (target, page.items().last()) {
            (ScanTarget::Entries { space: Space::Group(_), .. }, Some(last)) => last.name(),
            _ => after,
        };
        let next = found.next().map(|next| Bookmark { side, after, inner: next.as_bytes() });
        let next = next.as_ref().map(Bookmark::to_cursor);
        Ok(page.with_next(next))
    }

    /// Before the cut this is one marked delete after another, as the stores' own `clear` would not
    /// say what it removed.
    pub(super) async fn empty(&self, namespace: &str) -> Result<()> {
        self.check_space(namespace, Space::Keys)?;
        if self.is_cut() {
            return self.target().clear(namespace).await;
        }
        self.delete_all_listed_by(self, namespace).await?;
        // The target may still have what a cache has evicted.
        let may_evict = self.source().capabilities().eviction() != Eviction::Never;
        if may_evict && !matches!(self.protocol.watch.view().await?, View::Idle) {
            self.delete_all_listed_by(self.target(), namespace).await?;
        }
        Ok(())
    }

    async fn delete_all_listed_by(
        &self,
        lister: &dyn KeyValueStore,
        namespace: &str,
    ) -> Result<()> {
        self.delete_listed(lister, namespace, Space::Keys).await?;
        if self.capabilities().has_groups() {
            let mut groups =
                pages(lister, ScanTarget::Groups { namespace }, ScanOptions::default());
            while let Some(page) = groups.try_next().await? {
                for group in page.items() {
                    self.delete_listed(lister, namespace, Space::Group(group.name())).await?;
                }
            }
        }
        Ok(())
    }

    async fn delete_listed(
        &self,
        lister: &dyn KeyValueStore,
        namespace: &str,
        space: Space<'_>,
    ) -> Result<()> {
        let target = ScanTarget::Entries { namespace, space };
        let mut pages = pages(lister, target, ScanOptions::default().with_names_only(true));
        while let Some(page) = pages.try_next().await? {
            // A scan may repeat a name, and a batch may not.
            let mut names: Vec<_> = page.items().iter().map(Listed::name).collect();
            names.sort_unstable();
            names.dedup();
            let addresses = names.into_iter().map(|name| Address::new(namespace, space, name));
            let addresses = addresses.collect::<Result<Vec<_>>>()?;
            for deleted in self.delete_many(&addresses, &DeleteOptions::default()).await {
                deleted?;
            }
        }
        Ok(())
    }

    fn check_space(&self, namespace: &str, space: Space<'_>) -> Result<()> {
        if namespace == RESERVED_NAMESPACE {
            return Err(reserved());
        }
        self.protocol.journal.check_space(space)
    }
}

#[cfg(test)]
mod tests {
    use kvbag_core::ErrorKind;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cursor_is_refused_or_read_exactly(
            side in b'r'..b'v', high in 0..2_u8, rest in vec(0..12_u8, 0..20),
        ) {
            let cursor = Cursor::new([&[side, high], &rest[..]].concat());
            match Bookmark::read(&cursor) {
                Ok(bookmark) => prop_assert_eq!(&bookmark.to_cursor(), &cursor),
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidInput),
            }
        }
    }
}

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use kvbag_core::{
    Error, ErrorKind, Result,
    store::{Endpoint, Password, Servers, StoreUrl},
};

use crate::CassandraStore;

const MAX_IDENTIFIER_LEN: usize = 48;
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// Where a [`CassandraStore`] finds its cluster and its table, and how it talks to them.
///
/// ```
/// # use kvbag_cassandra::{CassandraConfig, Endpoint};
/// let nodes = ["a", "b"].map(|host| Endpoint::new(host, 9042));
/// let built = CassandraConfig::new(nodes, "shop", "dc1").with_schema_creation([("dc1", 3)]);
///
/// let url = "cassandra://a,b/shop?datacenter=dc1&create=dc1:3".parse()?;
/// assert_eq!(CassandraConfig::from_url(&url)?, built);
/// # Ok::<(), kvbag_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct CassandraConfig {
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) keyspace: String,
    pub(crate) table: String,
    pub(crate) datacenter: String,
    pub(crate) login: Option<(String, Password)>,
    pub(crate) tls: Option<TlsFiles>,
    pub(crate) timeout: Duration,
    pub(crate) create: Option<Replication>,
}

/// The number of replicas in each data centre.
pub(crate) type Replication = BTreeMap<String, u32>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TlsFiles {
    pub(crate) authorities: Option<PathBuf>,
    pub(crate) certificate_and_key: Option<(PathBuf, PathBuf)>,
}

impl CassandraConfig {
    /// A keyspace of the cluster that these nodes belong to. One node that answers is enough.
    ///
    /// Every request goes to `datacenter`, even when it is down: two data centres could both win
    /// one compare-and-swap.
    pub fn new(
        nodes: impl IntoIterator<Item = Endpoint>,
        keyspace: impl Into<String>,
        datacenter: impl Into<String>,
    ) -> Self {
        Self {
            endpoints: nodes.into_iter().collect(),
            keyspace: keyspace.into(),
            table: "kvbag".to_owned(),
            datacenter: datacenter.into(),
            login: None,
            tls: None,
            timeout: Duration::from_secs(10),
            create: None,
        }
    }

    /// Reads `cassandra://[user:password@]host[:9042][,host…]/keyspace?datacenter=name`.
    ///
    /// The other options are `table`, `create` (as in `create=dc1:3,dc2:3`), `timeout`, `tls`,
    /// `ca_file`, `cert_file` and `key_file`.
    pub fn from_url(url: &StoreUrl) -> Result<Self> {
        if url.scheme() != "cassandra" {
            return Err(invalid(&format!("{}:// is not a Cassandra URL", url.scheme())));
        }
        let Servers { user, password, endpoints, path, .. } = url.servers(9042)?;
        let keyspace = path.as_deref().unwrap_or_default().trim_end_matches('/');
        let mut options = url.options();
        let datacenter = options.text("datacenter")?.unwrap_or_default();
        let mut config = Self::new(endpoints, keyspace, datacenter);
        config.login = both(user, password, "a user and a password go together")?;
        config.table = options.text("table")?.unwrap_or(config.table);
        config.create = options.parse("create", "replicas such as dc1:3,dc2:3", replication)?;
        config.timeout = options.duration("timeout")?.unwrap_or(config.timeout);
        let tls = options.flag("tls")?;
        if tls == Some(true) {
            config = config.with_tls();
        }
        if let Some(file) = options.text("ca_file")? {
            config = config.with_ca_file(file);
        }
        let (certificate, key) = (options.text("cert_file")?, options.text("key_file")?);
        if let Some(files) = both(certificate, key, "`cert_file` and `key_file` go together")? {
            config = config.with_client_certificate(files.0, files.1);
        }
        if tls == Some(false) && config.tls.is_some() {
            return Err(invalid("`tls=false` contradicts the certificate options"));
        }
        options.finish()?;
        config.check()?;
        Ok(config)
    }

    /// Sets the table: `kvbag` unless set. Stores on different tables share nothing.
    pub fn with_table(self, table: impl Into<String>) -> Self {
        Self { table: table.into(), ..self }
    }

    /// Creates the keyspace, with this many replicas in each data centre, and the table, if they
    /// are missing. What exists is never altered. Without this, both must exist.
    pub fn with_schema_creation(
        self,
        replicas: impl IntoIterator<Item = (impl Into<String>, u32)>,
    ) -> Self {
        let replicas = replicas.into_iter().map(|(datacenter, count)| (datacenter.into(), count));
        Self { create: Some(replicas.collect()), ..self }
    }

    /// Logs in as this role.
    pub fn with_login(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { login: Some((user.into(), Password::new(password))), ..self }
    }

    /// Uses TLS, trusting the system's authorities. A node's certificate must name its IP address.
    pub fn with_tls(mut self) -> Self {
        self.tls.get_or_insert_default();
        self
    }

    /// Uses TLS, trusting only the authorities in this PEM file.
    pub fn with_ca_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.tls.get_or_insert_default().authorities = Some(file.into());
        self
    }

    /// Uses TLS, and presents the certificate chain and private key in these PEM files.
    pub fn with_client_certificate(
        mut self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        let files = (certificate.into(), key.into());
        self.tls.get_or_insert_default().certificate_and_key = Some(files);
        self
    }

    /// Sets how long a node may take to connect or to answer one request: 10 s unless set.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Connects, checks the data centre and the schema, and reads the nodes' settings.
    pub async fn open(self) -> Result<CassandraStore> {
        self.check()?;
        CassandraStore::open(self).await
    }

    /// The table as CQL names it. [`check`](Self::check) has made it safe to put in a statement.
    pub(crate) fn quoted_table(&self) -> String {
        format!("\"{}\".\"{}\"", self.keyspace, self.table)
    }

    fn check(&self) -> Result<()> {
        let local_replicas = |create: &Replication| create.get(&self.datacenter).copied();
        Err(invalid(if self.endpoints.is_empty() {
            "at least one node must be named"
        } else if self.keyspace.is_empty() {
            "the keyspace is missing, as in cassandra://host/keyspace?datacenter=dc1"
        } else if !is_identifier(&self.keyspace) || !is_identifier(&self.table) {
            "the name of a keyspace or table must be 1 to 48 letters, digits and underscores"
        } else if self.datacenter.is_empty() {
            "the data centre is missing, as in cassandra://host/keyspace?datacenter=dc1"
        } else if self.create.as_ref().is_some_and(|create| local_replicas(create) < Some(1)) {
            "the keyspace to create must have a replica in the store's own data centre"
        } else if self.timeout.is_zero() || self.timeout > MAX_TIMEOUT {
            "the timeout must be more than zero and at most an hour"
        } else {
            return Ok(());
        }))
    }
}

fn replication(text: &str) -> Option<Replication> {
    let mut replication = Replication::new();
    for pair in text.split(',') {
        let (datacenter, count) = pair.rsplit_once(':')?;
        if replication.insert(datacenter.to_owned(), count.parse().ok()?).is_some() {
            return None;
        }
    }
    Some(replication)
}

fn is_identifier(name: &str) -> bool {
    (1..=MAX_IDENTIFIER_LEN).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn both<A, B>(a: Option<A>, b: Option<B>, complaint: &str) -> Result<Option<(A, B)>> {
    if a.is_some() == b.is_some() { Ok(a.zip(b)) } else { Err(invalid(complaint)) }
}

fn invalid(message: &str) -> Error {
    ErrorKind::InvalidConfig.because(message)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn parse(url: &str) -> Result<CassandraConfig> {
        CassandraConfig::from_url(&url.parse()?)
    }

    #[test]
    fn a_url_says_what_the_builder_says() {
        let url = "cassandra://me:p%40ss@a:1,[::1]/Shop/?datacenter=eu&table=t&timeout=2s\
                   &create=eu:3,us:1&ca_file=ca&cert_file=c&key_file=k";
        assert_eq!(
            parse(url).unwrap(),
            CassandraConfig::new([Endpoint::new("a", 1), Endpoint::new("::1", 9042)], "Shop", "eu")
                .with_login("me", "p@ss")
                .with_table("t")
                .with_timeout(Duration::from_secs(2))
                .with_schema_creation([("us", 1), ("eu", 3)])
                .with_ca_file("ca")
                .with_client_certificate("c", "k")
        );
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
        for (rest, cause) in [
            ("?datacenter=d", "keyspace is missing"),
            ("/k", "data centre is missing"),
            ("/k%22;drop?datacenter=d", "letters, digits"),
            ("/k?datacenter=d&table=a.b", "letters, digits"),
            ("/k?dc=d", "datacenter, table"),
            ("/k?datacenter=d&create=true", "such as dc1:3"),
            ("/k?datacenter=d&create=d:1,d:3", "such as dc1:3"),
            ("/k?datacenter=d&create=e:3", "own data centre"),
            ("/k?datacenter=d&create=d:0", "own data centre"),
            ("/k?datacenter=d&timeout=0s", "more than zero"),
            ("/k?datacenter=d&key_file=k", "go together"),
            ("/k?datacenter=d&tls=false&ca_file=c", "contradicts"),
        ] {
            let error = parse(&format!("cassandra://me:hunter2@a{rest}")).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidConfig, "{rest}");
            assert!(error.message().contains(cause), "{rest}: {error}");
            assert!(!error.message().contains("hunter2"), "{rest}: {error}");
        }
    }

    #[test]
    fn debug_hides_the_password() {
        let config = parse("cassandra://me:hunter2@a/k?datacenter=d").unwrap();
        assert!(!format!("{config:?}").contains("hunter2"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_url_puts_more_than_a_name_in_a_statement(
            keyspace in "(k|K|_|7|%22|'|é){0,3}",
            table in "(t|T|_|7|%22|%00|;){0,3}",
            create in "d:[0-9]{1,11}[d:,1-]{0,2}",
        ) {
            let url = format!("cassandra://a/{keyspace}?datacenter=d&table={table}&create={create}");
            match parse(&url) {
                Ok(config) => {
                    let plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
                    prop_assert_eq!(config.quoted_table().replace(plain, ""), "\"\".\"\"");
                }
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidConfig),
            }
        }
    }
}

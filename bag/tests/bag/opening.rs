use kvbag::{ErrorKind, Guarantee};

async fn refusal(url: &str) -> String {
    let error = kvbag::open(url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidConfig);
    error.to_string()
}

#[tokio::test]
async fn a_bad_url_names_its_fault() {
    for (url, cause) in [
        ("", "starts with a scheme"),
        ("/var/lib/app", "starts with a scheme"),
        ("memcached://localhost", "the schemes are memory, ring"),
        ("ring://?size=1", "its options are: bytes, entries"),
        ("ring://?bytes=lots", "a size such as 64MiB"),
        ("ring://?entries=-1", "a whole number"),
        ("ring://?entries=0", "must not be zero"),
        ("ring://?bytes=0", "holds nothing"),
        ("ring://?entries=1&entries=2", "twice"),
        ("ring://entries=1", "options follow a `?`"),
    ] {
        let message = refusal(url).await;
        assert!(message.contains(cause), "{url}: {message}");
    }
}

#[cfg(not(feature = "redis"))]
#[tokio::test]
async fn a_scheme_whose_feature_is_off_names_the_feature() {
    for url in ["redis://127.0.0.1", "rediss://127.0.0.1", "redis+cluster://127.0.0.1"] {
        assert!(refusal(url).await.contains("feature `redis`"));
    }
}

#[tokio::test]
async fn case_and_surrounding_space_do_not_matter() {
    let ring = kvbag::open(" RING://?bytes=1MiB\r\n").await.unwrap();
    assert!(ring.capabilities().max_value_len() < 1 << 20);
}

#[tokio::test]
async fn require_names_each_guarantee_that_is_missing() {
    let memory = kvbag::open("memory://").await.unwrap();
    memory.require([Guarantee::NonEvicting]).unwrap();

    let ring = kvbag::open("ring://").await.unwrap();
    let all = [Guarantee::NonEvicting, Guarantee::Durable, Guarantee::Shared];
    let message = ring.require(all).unwrap_err().to_string();
    for shortfall in ["may evict", "not durable", "not shared"] {
        assert!(message.contains(shortfall), "{message}");
    }
}

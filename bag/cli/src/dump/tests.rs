use proptest::{collection::vec, option, prelude::*, sample::Index, test_runner::RngSeed};

use super::{
    clock::ClockOffset,
    format::{Content, Header, Line, Record},
    reader::Reader,
};
use crate::escape::is_hazard;

const FIXTURE: &[u8] = include_bytes!("../../tests/fixtures/dump-v1.jsonl");

fn read(dump: &[u8]) -> anyhow::Result<Vec<Record>> {
    let mut reader = Reader::new(dump, 1024)?;
    std::iter::from_fn(|| reader.next().transpose()).collect()
}

fn write(records: &[Record]) -> Vec<u8> {
    let mut dump = Vec::new();
    Header { namespace: None, clock_offset: ClockOffset::default() }
        .encode()
        .write_line(&mut dump)
        .unwrap();
    let end = Line::End { records: records.len() as u64 };
    for line in records.iter().cloned().map(Line::Record).chain([end]) {
        line.encode().write_line(&mut dump).unwrap();
    }
    dump
}

/// Why a dump is refused whose second line is `line`.
fn refusal(line: &str) -> String {
    let dump = format!("{{\"format\":\"kvbag-dump\",\"version\":1}}\n{line}\n");
    format!("{:#}", read(dump.as_bytes()).unwrap_err())
}

fn bytes(least: usize) -> impl Strategy<Value = kvbag::Bytes> {
    let text = vec(any::<char>(), least..12).prop_map(|text| String::from_iter(text).into_bytes());
    prop_oneof![vec(any::<u8>(), least..24), text].prop_map(Into::into)
}

fn record() -> impl Strategy<Value = Record> {
    let deadline = prop_oneof![0..250_000_000_000_000_u64, Just(u64::MAX)]
        .prop_map(kvbag::store::Deadline::from_unix_millis);
    let content = prop_oneof![
        (option::of(bytes(1)), bytes(0), deadline)
            .prop_map(|(group, value, deadline)| Content::Entry { group, value, deadline }),
        (any::<u64>(), option::of(bytes(0)))
            .prop_map(|(token, value)| Content::Cell { token: token.into(), value }),
    ];
    let namespace = option::of(vec(any::<char>(), 1..8).prop_map(String::from_iter));
    (namespace, bytes(1), content).prop_map(|(namespace, name, content)| Record {
        namespace,
        name,
        content,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_records_come_back_exactly_from_harmless_text(records in vec(record(), 0..6)) {
        let dump = write(&records);
        prop_assert!(!str::from_utf8(&dump)?.contains(|c| c != '\n' && is_hazard(c)));
        prop_assert_eq!(read(&dump).unwrap(), records);
    }

    #[test]
    fn a_damaged_dump_is_read_whole_or_refused_by_line(
        damage in vec((any::<Index>(), any::<u8>(), 0..3), 1..4)
    ) {
        let mut dump = FIXTURE.to_vec();
        for (at, byte, how) in damage {
            let at = at.index(dump.len());
            match how {
                0 => dump[at] = byte,
                1 => dump.insert(at, byte),
                _ => drop(dump.remove(at)),
            }
        }
        match read(&dump) {
            Ok(records) => prop_assert_eq!(records.len(), read(FIXTURE).unwrap().len()),
            Err(error) => prop_assert!(error.to_string().starts_with("line "), "{error:#}"),
        }
    }

    #[test]
    fn noise_is_refused(noise in any::<Vec<u8>>()) {
        prop_assert!(read(&noise).is_err());
        prop_assert!(read(&[&write(&[])[..53], &noise].concat()).is_err());
    }
}

#[test]
fn the_fixture_is_what_this_release_writes() {
    assert_eq!(str::from_utf8(&write(&read(FIXTURE).unwrap())), str::from_utf8(FIXTURE));
}

#[test]
fn a_header_with_a_clock_offset_is_read_and_written_in_version_1() {
    let line = r#"{"format":"kvbag-dump","version":1,"namespace":"app","clock_offset_ms":-9000}"#;
    let line = format!("{line}\n");
    let reader = Reader::new(line.as_bytes(), 1024).unwrap();
    let header = reader.header();
    assert_eq!(header.namespace.as_deref(), Some("app"));
    assert_eq!(header.clock_offset.millis(), Some(-9000));
    let mut written = Vec::new();
    header.encode().write_line(&mut written).unwrap();
    assert_eq!(written, line.as_bytes());
}

#[test]
fn a_dump_cut_at_any_byte_is_refused() {
    for len in 0..FIXTURE.trim_ascii_end().len() {
        assert!(read(&FIXTURE[..len]).is_err(), "the first {len} bytes passed for a dump");
    }
}

#[test]
fn a_dump_reads_the_same_as_editors_save_it() {
    let clean = str::from_utf8(FIXTURE).unwrap();
    for saved in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("\n{}", clean.replace('\n', " \t\n\n  ")),
        clean.replacen('\n', "\r\n", 3),
        clean.trim_end().to_owned(),
        clean.replace('ë', "\\u00eb"),
        clean.replace("\"version\":1", "\"version\":1,\"note\":\"nightly\""),
        clean.replace("Z\"", "+00:00\""),
        clean.replace("T12:30:45.678Z", " 18:00:45.678+05:30"),
        clean.replace("T12:30:45.678Z", "T08:30:45.678-0400"),
    ] {
        assert_eq!(read(saved.as_bytes()).unwrap(), read(FIXTURE).unwrap());
    }
}

#[test]
fn a_file_in_another_form_is_refused_with_the_cause() {
    let clean = str::from_utf8(FIXTURE).unwrap();
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let without_line_3 = clean.split_inclusive('\n').enumerate().filter(|&(at, _)| at != 2);
    for (file, cause) in [
        (utf16, "UTF-16"),
        (b"\x1f\x8b\x08".to_vec(), "compressed"),
        (clean.replace('\n', "\r").into(), "CR alone"),
        (clean.replace(',', ",\n").into(), "several lines"),
        (clean.replace("\"version\":1", "\"version\":2,\"new\":[]").into(), "version 2"),
        (format!("```json\n{clean}```\n").into(), "one JSON object"),
        (format!("[{}]", clean.trim_end().replace('\n', ",\n")).into(), "one JSON object"),
        (clean.replace("\"version\":1", "\"version\":1.0").into(), "whole numbers"),
        (clean.repeat(2).into(), "after its end line"),
        (without_line_3.flat_map(|(_, line)| line.bytes()).collect(), "the end line counts"),
        (Vec::new(), "empty"),
    ] {
        let message = format!("{:#}", read(&file).unwrap_err());
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_bad_record_is_named_by_line_and_its_value_is_not_quoted() {
    for (line, cause) in [
        (r#"{"type":"key","key":"k","value":"s3cret","expires":null}"#, "unknown field `expires`"),
        (r#"{"type":"key","key":"k","value":"s3cret","value":"b"}"#, "duplicate field `value`"),
        (r#"{"type":"key","key":"k","value":"s3cret","value_base64":""}"#, "both"),
        (r#"{"type":"key","key":"k","value":"s3cret","group":"g"}"#, "another `type`"),
        (r#"{"type":"key","key":"k","value":"s3cret","expires_at":"2030-01-31"}"#, "UTC"),
        (r#"{"type":"key","key":"k","value_base64":"s3cret!"}"#, "Base64"),
        (r#"{"type":"key","key":"","value":"s3cret"}"#, "1 to 1024 bytes"),
        (r#"{"type":"key","key":"k"}"#, "`value` is missing"),
        (r#"{"type":"member","key":"k","value":"s3cret"}"#, "`group` is missing"),
        (r#"{"type":"cell","key":"k","token":"s3cret"}"#, "64-bit"),
        (r#"{"type":"end","records":"s3cret"}"#, "wrong type"),
        (r#"{"type":"s3cret"}"#, "`type` must be"),
        (r#""s3cret""#, "one JSON object"),
    ] {
        let message = refusal(line);
        assert!(message.starts_with("line 2: ") && message.contains(cause), "{message}");
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[test]
fn an_endless_line_is_refused_without_reading_it_all() {
    use std::io::{BufReader, Read, repeat};

    assert!(Reader::new(BufReader::new(repeat(b'{')), 1024).is_err());
    let endless = br#"{"format":"kvbag-dump","version":1}"#.chain(&b"\n"[..]).chain(repeat(b'{'));
    let error = Reader::new(BufReader::new(endless), 1024).unwrap().next().unwrap_err();
    assert!(error.to_string().starts_with("line 2: the value is over 1024 bytes"), "{error}");
}

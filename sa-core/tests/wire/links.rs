//! The rates and error counters of ports.
//!
//! `captures/links` has responses of OpenSM 3.3.23 and of ibsim 0.10. The values here are those
//! that `smpquery portinfo` and `perfquery` read from the same ports. What ibsim lacks is written
//! out from the layouts.

use sa_core::event::ErrorCounter;
use sa_core::wire::performance::{Errors, PORT_COUNTERS, PORT_COUNTERS_EXTENDED, Support};
use sa_core::wire::{Dialect, Mad, PortRecord, SpeedFields};

use crate::captures::capture;
use crate::{hex, padded};

/// Where a performance-management attribute begins.
const ATTRIBUTE_AT: usize = 64;

fn record_bytes(name: &str) -> Vec<u8> {
    let bytes = capture(&format!("links/portinforecord_{name}"));
    Mad::parse(&bytes).unwrap().data.to_vec()
}

fn record(bytes: &[u8]) -> PortRecord {
    PortRecord::parse(Dialect::InfiniBand, bytes).unwrap()
}

fn rates(record: &PortRecord, fields: SpeedFields) -> String {
    match (record.active(fields), record.best_enabled(fields)) {
        (Some(active), Some(enabled)) => format!("{active} of {enabled}"),
        _ => "no link".into(),
    }
}

fn counts(errors: Errors) -> (Vec<u64>, u16) {
    let counts = ErrorCounter::ALL.iter().map(|&name| errors.counts[name]);
    (counts.collect(), errors.link_downed)
}

#[test]
fn opensms_records_give_the_rates_that_smpquery_reads() {
    let switch = record(&record_bytes("switch_port_0")).fields;
    for (name, place, expected) in [
        ("adapter_4x_hdr", (5, 1), "4xHDR of 4xHDR"),
        ("adapter_2x_edr", (8, 1), "2xEDR of 2xEDR"),
        ("adapter_4x_qdr", (10, 1), "4xQDR of 4xQDR"),
        ("switch_1x_hdr", (6, 2), "1xHDR of 1xHDR"),
        ("switch_down", (6, 3), "no link"),
    ] {
        let record = record(&record_bytes(name));
        let fields = match name.starts_with("switch") {
            true => switch,
            false => record.fields,
        };
        assert_eq!((record.lid.0, record.port), place, "{name}");
        assert_eq!(rates(&record, fields), expected, "{name}");
    }
}

#[test]
fn an_extended_speed_counts_only_where_the_capabilities_say_that_it_is_valid() {
    let mut bytes = record_bytes("adapter_4x_hdr");
    // NDR is active, and XDR. Each is supported and enabled.
    (bytes[66], bytes[67], bytes[60]) = (0x8f, 0x0f, 0b0010_1001);
    for (mask, mask2, expected) in [
        (0xc0, 0x08, "4xXDR of 4xXDR"),
        (0xc0, 0x00, "4xNDR of 4xNDR"),
        (0x40, 0x08, "4xNDR of 4xNDR"),
        (0x00, 0x00, "4xQDR of 4xQDR"),
    ] {
        (bytes[26], bytes[64]) = (mask, mask2);
        let record = record(&bytes);
        assert_eq!(rates(&record, record.fields), expected);
    }
}

#[test]
fn thirty_enables_no_extended_speed() {
    let mut bytes = record_bytes("adapter_4x_hdr");
    (bytes[66], bytes[67]) = (0x07, 30);
    assert_eq!(rates(&record(&bytes), SpeedFields::ALL), "4xQDR of 4xQDR");
}

#[test]
fn an_omni_path_link_has_the_width_of_its_narrower_direction() {
    let mut bytes = padded("00010005 07", 24);
    bytes.extend(padded("00000054", 32));
    bytes.extend(hex("0003 0002 0002 | 000f 0008 0008 | 000f 000f 0008 0004"));
    let record = PortRecord::parse(Dialect::OmniPath, &bytes).unwrap();
    assert_eq!((record.lid.0, record.port), (0x1_0005, 7));
    assert_eq!(rates(&record, record.fields), "3xEDR of 4xEDR");
}

#[test]
fn ibsims_counters_are_those_that_perfquery_reads() {
    for (name, symbol_errors) in [("portcounters", 5000), ("portcounters_sum", 5011)] {
        let bytes = capture(&format!("links/{name}"));
        let errors = Errors::parse(PORT_COUNTERS, &bytes[ATTRIBUTE_AT..]).unwrap();
        assert_eq!(counts(errors), (vec![symbol_errors, 3, 65535, 9], 2));
    }
}

#[test]
fn the_wide_counters_are_valid_by_one_bit_of_the_second_mask() {
    let mut info = capture("links/classportinfo_switch").split_off(ATTRIBUTE_AT);
    let support = Support::parse(&info).unwrap();
    assert!(support.has_sum && !support.has_wide_errors);
    info[7] |= 0x40;
    assert!(Support::parse(&info).unwrap().has_wide_errors);

    let mut bytes = [0; 192];
    for (at, value) in [(72, 1 << 40), (80, 3), (88, 2), (96, 70_000), (144, 16u64)] {
        bytes[at..at + 8].copy_from_slice(&value.to_be_bytes());
    }
    let errors = Errors::parse(PORT_COUNTERS_EXTENDED, &bytes).unwrap();
    assert_eq!(counts(errors), (vec![1 << 40, 3, 70_000, 16], 2));
}

use sa_core::wire::{
    Attribute, Dialect, Header, Method, NodeRecord, Rmpp, RmppFlags, RmppType, ib, view,
};
use zerocopy::IntoBytes;

use crate::{DIALECTS, RawClient, header};

fn first_segment(raw: &mut RawClient) -> Vec<u8> {
    let mut replies = raw.ask(Method::GET_TABLE, Attribute::NODE_RECORD, 0, &[0; 120]);
    assert_eq!(replies.len(), 1, "the window starts at one segment");
    replies.remove(0)
}

fn acknowledge(raw: &mut RawClient, first: &[u8], segment: u32, window: u32) -> Vec<Vec<u8>> {
    let ack = Header {
        method: Method::GET_TABLE.0,
        rmpp: Rmpp::new(RmppType::Ack, RmppFlags::empty(), segment, window),
        ..header(first)
    };
    raw.send(&ack, &[])
}

#[test]
fn records_straddle_segments_and_add_up_to_every_port() {
    for dialect in DIALECTS {
        let mut raw = RawClient::configured(dialect, |config| config.hosts = 40);
        let first = first_segment(&mut raw);
        let mut segments = acknowledge(&mut raw, &first, 1, 1000);
        let last = header(segments.last().unwrap()).rmpp;
        assert!(last.flags().contains(RmppFlags::LAST));
        segments
            .last_mut()
            .unwrap()
            .truncate(36 + last.length.get() as usize);
        segments.insert(0, first.clone());

        let data: Vec<u8> = segments.iter().flat_map(|mad| mad[56..].to_vec()).collect();
        let first = header(&first);
        assert_eq!(
            first.rmpp.length.get() as usize,
            data.len() + 20 * segments.len()
        );
        let rows = data.chunks(first.stride());
        let guids = rows.map(|row| NodeRecord::parse(dialect, row).unwrap().port_guid);
        assert!(guids.eq(raw.fabric.ports().iter().map(|port| port.guid)));
    }
}

#[test]
fn an_unacknowledged_segment_is_sent_three_more_times() {
    let mut raw = RawClient::new(Dialect::InfiniBand);
    let first = first_segment(&mut raw);
    assert_eq!(raw.wait(60_000), vec![first; 3]);
}

#[test]
fn a_bad_acknowledgement_aborts_the_transfer() {
    for (segment, window, status) in [(1, 0, 122), (2, 5, 123)] {
        let mut raw = RawClient::new(Dialect::InfiniBand);
        let first = first_segment(&mut raw);
        let rmpp = header(&acknowledge(&mut raw, &first, segment, window)[0]).rmpp;
        assert_eq!((rmpp.kind(), rmpp.status), (Some(RmppType::Abort), status));
    }
}

#[test]
fn a_link_record_names_both_ends_of_a_cable() {
    let mut raw = RawClient::new(Dialect::InfiniBand);
    let lid = |name| (raw.port(name).lid.0 as u16).into();
    let cable = ib::LinkRecord {
        from_lid: lid("leaf01"),
        from_port: 3,
        to_port: 1,
        to_lid: lid("gpu003"),
    };
    let asked = [&cable.as_bytes()[..3], &[0; 3]].concat();
    let reply = raw.ask(Method::GET, Attribute::LINK_RECORD, 0b11, &asked);
    assert_eq!(view("LinkRecord", &reply[0][56..]), Ok(&cable));
}

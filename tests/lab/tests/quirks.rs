//! The limits of NVIDIA's subnet manager, as the MAD layer imposes them on OpenSM.

use ibwatch_lab::mad::{self, attribute, inform_info, method};
use ibwatch_lab::{Client, Lab, Options, OverQuota, Quirks, Topology, eventually};

fn lab_with(quirks: Quirks) -> Lab {
    let options = Options {
        quirks,
        ..Options::default()
    };
    Lab::start_with(Topology::small(), options)
}

fn with_quota(over_quota: OverQuota) -> Lab {
    lab_with(Quirks {
        subscription_quota: Some((2, over_quota)),
        ..Quirks::default()
    })
}

fn inform_info(client: &Client<'_>, trap: u16, subscribe: bool) -> Vec<u8> {
    let mut mad = [0; inform_info::END];
    // Any issuer, any type and any producer.
    mad::put(&mut mad, mad::DATA + 16, [0xff; 2]);
    mad::put(&mut mad, mad::DATA + 24, [0xff; 2]);
    mad::put(&mut mad, mad::DATA + 33, [0xff; 3]);
    mad::put(&mut mad, inform_info::IS_GENERIC, [1, subscribe.into()]);
    mad::put(&mut mad, inform_info::TRAP, trap.to_be_bytes());
    mad::put(&mut mad, mad::DATA + 28, (client.qpn() << 8).to_be_bytes());
    mad[mad::DATA..].into()
}

fn status_of(client: &Client<'_>, trap: u16, subscribe: bool) -> u16 {
    let record = inform_info(client, trap, subscribe);
    let answer = client.ask(method::SET, attribute::INFORM_INFO, 0, &record);
    mad::be16(&answer, mad::STATUS)
}

#[track_caller]
fn expect_stopped(lab: &Lab, count: u64) {
    eventually("the requests are stopped", || {
        lab.tool_counts("host0").lost == count
    });
}

#[test]
fn the_trust_model_admits_few_requests_without_the_key() {
    let lab = lab_with(Quirks {
        enhanced_trust_model: true,
        ..Quirks::default()
    });
    let client = lab.client("host1").with_key(0);
    let mut path = [0; 64];
    mad::put(&mut path, 8, lab.gid("host5").to_be_bytes());
    mad::put(&mut path, 24, lab.gid("host1").to_be_bytes());
    assert_ne!(client.table(attribute::PATH_RECORD, 0b1100, &path).len(), 0);
    client.ask(method::GET, attribute::CLASS_PORT_INFO, 0, &[]);
    assert_eq!(status_of(&client, 65, true), 0);
    assert!(lab.client("host2").knows(lab.guid("host5")));
    expect_stopped(&lab, 0);

    client.request(method::GET, attribute::NODE_RECORD, 0, &[]);
    client.request(method::GET_TABLE, attribute::LINK_RECORD, 0, &[]);
    client.request(method::GET_TABLE, attribute::PATH_RECORD, 0b1000, &path);
    let security_trap = inform_info(&client, 256, true);
    client.request(method::SET, attribute::INFORM_INFO, 0, &security_trap);
    expect_stopped(&lab, 4);
}

#[test]
fn the_quota_counts_what_each_port_holds() {
    let lab = with_quota(OverQuota::NoResources);
    let client = lab.client("host1").with_key(0);
    let subscribe = |trap| status_of(&client, trap, true);
    // OpenSM itself refuses the first.
    assert_eq!(
        [256, 64, 65, 66, 65].map(subscribe),
        [0x0200, 0, 0, 0x0100, 0]
    );
    assert_eq!(status_of(&lab.client("host2").with_key(0), 66, true), 0);
    assert_eq!(status_of(&client, 64, false), 0);
    assert_eq!([66, 67].map(subscribe), [0, 0x0100]);
    assert_eq!(status_of(&client.with_key(1), 67, true), 0);
}

#[test]
fn a_subscription_over_the_quota_can_be_dropped() {
    let lab = with_quota(OverQuota::Dropped);
    let client = lab.client("host1").with_key(0);
    assert_eq!([64, 65].map(|trap| status_of(&client, trap, true)), [0, 0]);
    let third = inform_info(&client, 66, true);
    client.request(method::SET, attribute::INFORM_INFO, 0, &third);
    expect_stopped(&lab, 1);
    assert_eq!(lab.subscriptions("host1").len(), 2);
}

//! The verbs link by itself: what the stand-in could only have imitated.

use std::fs;

use ibwatch_e2e::verbs::{LinkExt, open};
use ibwatch_lab::{eventually, mad};
use ibwatch_verbs::{AsyncEvents, Element, ErrorKind, Selection, VerbsLink, device_names};
use sa_core::driver::{Input, Link, Signal};
use sa_core::event::LocalChange;
use sa_core::port::{Address, LinkState, SaAddress};
use sa_core::wire::{Dialect, MadBuf};

use crate::device::{self, DEVICE, SA_GID, with_device};

fn selection() -> Selection {
    let mut selection = Selection::default();
    selection.sa_address = Some(SaAddress::Gid(SA_GID.parse().unwrap()));
    selection
}

fn address_of(link: &mut VerbsLink) -> Address {
    let state = link.port_state().unwrap();
    Address {
        lid: state.lid,
        qpn: state.qpn,
        sl: 0,
        gid: Some(state.gid),
    }
}

/// Asks QP 1 and checks the answer, which the kernel gives if no SA runs.
fn round_trip(link: &mut VerbsLink) {
    let sa = link
        .port_state()
        .unwrap()
        .sa_address(selection().sa_address)
        .unwrap();
    link.send(
        &sa,
        &mad::sa(mad::method::GET, 77, mad::attribute::NODE_RECORD, &[]),
    )
    .unwrap();
    let (sender, response) = link.next_datagram();
    assert_eq!((sender, response.len()), (sa, mad::SIZE));
    assert_eq!(
        (mad::be64(&response, mad::TID), response[mad::METHOD]),
        (77, mad::method::GET_RESP)
    );
}

/// Sends a datagram that is too long for the receives of a queue pair, which fails it.
pub(crate) fn break_queue_pair(qpn: u32) {
    let mut selection = selection();
    selection.dialect = Some(Dialect::OmniPath);
    let mut sender = open(&selection).unwrap();
    let target = Address {
        qpn,
        ..address_of(&mut sender)
    };
    sender.send(&target, &[0; 1000]).unwrap();
    // Sends leave in order, so the first has gone when the second is answered.
    round_trip(&mut sender);
}

#[test]
#[ignore = "slow: boots a guest"]
fn a_burst_of_4000_is_echoed_whole_and_in_order() {
    with_device(|| {
        let [mut ours, mut theirs] = [(); 2].map(|()| open(&selection()).unwrap());
        assert_eq!(ours.shortfall(), None);
        let to = address_of(&mut ours);
        let report = |tid| mad::sa(mad::method::REPORT, tid, mad::attribute::NOTICE, &[]);
        for tid in 0..4000 {
            theirs.send(&to, &report(tid)).unwrap();
        }
        let mut buf = MadBuf::new();
        let mut echoes = Vec::new();
        eventually("every echo has come back", || {
            while let Some(Input::Datagram(sender)) = ours.receive(&mut buf).unwrap() {
                ours.send(&sender, &buf).unwrap();
            }
            while let Some(Input::Datagram(_)) = theirs.receive(&mut buf).unwrap() {
                echoes.push(mad::be64(&buf, mad::TID));
            }
            echoes.len() >= 4000
        });
        assert!(echoes.into_iter().eq(0..4000));
    });
}

#[test]
#[ignore = "slow: boots a guest"]
fn a_failed_queue_pair_is_reset_and_keeps_its_number_each_time() {
    with_device(|| {
        let mut link = open(&selection()).unwrap();
        let before = address_of(&mut link);
        // A restart that has to wait is a second signal.
        for expected in [1, 2, 2] {
            round_trip(&mut link);
            break_queue_pair(before.qpn);
            let mut inputs = Vec::new();
            eventually("the queue pair is restarted", || {
                inputs.extend(link.inputs());
                inputs.len() >= expected
            });
            assert_eq!(inputs, vec![Input::Signal(Signal::QpError); expected]);
        }
        round_trip(&mut link);
        assert_eq!(address_of(&mut link), before);
    });
}

#[test]
#[ignore = "slow: boots a guest"]
fn a_carrier_flap_gives_signals_and_raw_events() {
    with_device(|| {
        let mut link = open(&selection()).unwrap();
        let mut raw = AsyncEvents::open(Some(DEVICE)).unwrap();
        for (on, change, state, name) in [
            (
                false,
                LocalChange::Down,
                LinkState::Down,
                "IBV_EVENT_PORT_ERR",
            ),
            (
                true,
                LocalChange::Active,
                LinkState::Active,
                "IBV_EVENT_PORT_ACTIVE",
            ),
        ] {
            device::set_carrier(on);
            while link.next_signal() != Signal::Port(change) {}
            assert_eq!(link.port_state().unwrap().link, state);
            eventually(name, || {
                let event = raw.next_event().unwrap();
                event.is_some_and(|event| {
                    (event.name(), event.element) == (Some(name), Element::Port(1))
                })
            });
        }
        link.inputs();
        round_trip(&mut link);
    });
}

#[test]
#[ignore = "slow: boots a guest"]
fn a_removal_that_raises_no_event_is_noticed_and_leaks_no_descriptor() {
    with_device(|| {
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let before = descriptors();
        let mut link = open(&selection()).unwrap();
        let mut raw = AsyncEvents::open(None).unwrap();
        let mut removal = device::start_removal();
        eventually("the link fails", || link.port_state().is_err());
        assert_eq!(
            *link.port_state().unwrap_err().kind(),
            ErrorKind::DeviceRemoved
        );
        eventually("the raw events end", || raw.next_event().is_err());
        drop((link, raw));
        assert!(removal.wait().success());
        assert_eq!(device_names(), Ok(vec![]));
        eventually("the descriptors are closed", || descriptors() == before);

        device::add();
        round_trip(&mut open(&selection()).unwrap());
    });
}

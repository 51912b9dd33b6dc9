//! Sending and receiving, one at a time and in bursts.

use std::thread;
use std::time::Duration;

use ibwatch_e2e::verbs::LinkExt;
use ibwatch_lab::{Datagram, Grh, event, mad};
use ibwatch_verbs::{Limit, VerbsLink};
use sa_core::driver::{Input, Link, Signal};
use sa_core::event::LocalChange;
use sa_core::id::{Gid, Lid};
use sa_core::port::Address;
use sa_core::wire::MadBuf;

use crate::rig::{DEVICE, GUID, Rig, SA, on_stand_in, report};

fn echo(link: &mut VerbsLink, count: u64) {
    for _ in 0..count {
        let (sender, mad) = link.next_datagram();
        link.send(&sender, &mad).unwrap();
    }
}

fn assert_sent_in_order(rig: &Rig, count: u64) {
    for tid in 0..count {
        assert_eq!(rig.sent().mad, report(tid));
    }
}

#[test]
fn a_request_goes_to_qp_1_of_the_sm_with_the_management_keys_on_the_sms_sl() {
    on_stand_in(|rig| {
        rig.change_port(|port| (port.sm_lid, port.sm_sl) = (7, 5));
        let mut link = rig.open();
        let request = rig.round_trip(&mut link);
        let sqp = link.port_state().unwrap().qpn;
        let expected = Datagram {
            slid: 2,
            dlid: 7,
            sqp,
            dqp: 1,
            qkey: 0x8001_0000,
            pkey: 0xffff,
            sl: 5,
            grh: None,
            mad: report(1),
        };
        assert_eq!(request, expected);
    });
}

#[test]
fn a_datagram_comes_with_its_sender_and_true_length() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        for len in [256, 57, 0] {
            rig.deliver([Datagram {
                slid: 9,
                sqp: 77,
                sl: 3,
                ..rig.packet(vec![0x5a; len])
            }]);
            let sender = Address {
                lid: Lid(9),
                qpn: 77,
                sl: 3,
                gid: None,
            };
            assert_eq!(link.next_datagram(), (sender, vec![0x5a; len]));
        }
    });
}

#[test]
fn a_port_that_requires_a_grh_sends_one_and_learns_the_senders_gid() {
    on_stand_in(|rig| {
        rig.change_port(|port| (port.grh_required, port.prefix) = (true, 0xfec0 << 48));
        let mut link = rig.open();
        let request = rig.round_trip(&mut link);
        let (sgid, dgid) = (
            0xfec0 << 112 | u128::from(GUID),
            0xfec0 << 112 | 0x0200_0000_0000_0002,
        );
        assert_eq!(request.grh, Some(Grh { sgid, dgid }));

        rig.deliver([request.reply(report(3))]);
        assert_eq!(link.next_datagram().0.gid, Some(Gid(dgid.to_be_bytes())));
    });
}

#[test]
fn an_idle_link_does_not_wake_its_caller() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.round_trip(&mut link);
        // The adapter's event may trail the completion that it announces.
        link.wakes_within(Duration::from_secs(1));
        assert_eq!(link.inputs(), []);
        link.send(&SA, &report(3)).unwrap();
        assert!(!link.wakes_within(Duration::from_millis(200)));
    });
}

#[test]
fn one_wake_up_yields_every_waiting_datagram_of_a_burst_of_4000() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        assert_eq!(
            (link.port_state().unwrap().receives, link.shortfall()),
            (4096, None)
        );
        rig.deliver_reports(0..4000);
        let mut buf = MadBuf::new();
        while let Some(input) = link.receive(&mut buf).unwrap() {
            assert_eq!(input, Input::Datagram(SA));
            link.send(&SA, &buf).unwrap();
        }
        assert_sent_in_order(rig, 4000);
    });
}

#[test]
fn no_wake_up_is_lost_when_datagrams_race_with_arming() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        let template = rig.packet(Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| {
                // Each arrives while the link is tidying up after the one before.
                for tid in 0..3000 {
                    rig.wire.send(&Datagram {
                        mad: report(tid),
                        ..template.clone()
                    });
                    assert_eq!(rig.sent().mad, report(tid));
                }
            });
            echo(&mut link, 3000);
        });
    });
}

#[test]
fn buffers_are_posted_again_before_the_queue_is_empty() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.deliver_reports(0..1000);
        for first in (1000..9000).step_by(1000) {
            rig.deliver_reports(first..first + 1000);
            echo(&mut link, 1000);
        }
        echo(&mut link, 1000);
        assert_eq!(link.inputs(), []);
        assert_sent_in_order(rig, 9000);
    });
}

#[test]
fn answers_are_queued_intact_while_the_adapter_completes_no_send() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.machine.configure(|config| config.sends_held = true);
        rig.deliver_reports(0..3000);
        echo(&mut link, 3000);
        assert_eq!(link.inputs(), []);
        assert_eq!(rig.machine.counts().sent, 0);

        rig.machine.configure(|config| config.sends_held = false);
        while rig.machine.counts().sent < 3000 {
            assert!(link.wakes_within(ibwatch_lab::TIMEOUT));
            assert_eq!(link.inputs(), []);
        }
        assert_sent_in_order(rig, 3000);
        assert_eq!(link.dropped_sends(), 0);
    });
}

#[test]
fn the_backlog_of_a_stuck_adapter_is_bounded() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.machine.configure(|config| config.sends_held = true);
        for tid in 0..128 + 8192 + 5 {
            link.send(&SA, &report(tid)).unwrap();
        }
        assert_eq!(link.dropped_sends(), 5);
    });
}

#[test]
fn an_address_handle_that_the_cache_evicts_lives_until_its_send_completes() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.machine.configure(|config| config.sends_held = true);
        for lid in 1..=100 {
            link.send(
                &Address {
                    lid: Lid(lid),
                    ..SA
                },
                &report(lid.into()),
            )
            .unwrap();
        }
        rig.machine.raise(DEVICE, 1, event::SM_CHANGE);
        assert_eq!(link.next_signal(), Signal::Port(LocalChange::Sm));
        rig.machine.configure(|config| config.sends_held = false);
        for lid in 1..=100 {
            let sent = rig.sent();
            assert_eq!((sent.dlid, sent.mad), (lid, report(lid.into())));
        }
    });
}

#[test]
fn a_datagram_too_long_for_the_fabric_is_dropped_and_counted() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        link.send(&SA, &[0; mad::SIZE + 1]).unwrap();
        assert_eq!(link.dropped_sends(), 1);
        rig.round_trip(&mut link);
    });
}

#[test]
fn using_every_receive_signals_one_overrun_after_the_received_datagrams() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.deliver_reports(0..4095);
        assert_eq!(link.inputs(), [Input::Datagram(SA); 4095]);

        rig.deliver_reports(0..4200);
        let mut inputs = link.inputs();
        assert_eq!(inputs.pop(), Some(Input::Signal(Signal::Overrun)));
        assert_eq!(inputs, [Input::Datagram(SA); 4096]);
        rig.round_trip(&mut link);
        assert_eq!(link.inputs(), []);
    });
}

#[test]
fn a_flood_does_not_starve_port_events() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.deliver_reports(0..3000);
        rig.machine.raise(DEVICE, 1, event::PORT_ERR);
        let inputs = link.inputs();
        let at = inputs
            .iter()
            .position(|input| *input == Input::Signal(Signal::Port(LocalChange::Down)));
        assert_eq!((at, inputs.len()), (Some(1024), 3001));
    });
}

#[test]
fn a_low_memlock_limit_gives_fewer_receives_and_a_warning() {
    on_stand_in(|rig| {
        rig.machine
            .configure(|config| config.memlock = Some(64 << 10));
        let mut link = rig.open();
        let shortfall = link.shortfall().unwrap();
        assert_eq!(
            (shortfall.limit, link.port_state().unwrap().receives),
            (Limit::Memlock, 128)
        );
        assert!(
            shortfall
                .to_string()
                .contains("memlock limit allows only 128 of 4096")
        );
        assert!(shortfall.hint().contains("ulimit -l"));
        rig.round_trip(&mut link);
    });
}

#[test]
fn a_device_with_short_queues_gives_fewer_receives_and_a_warning() {
    on_stand_in(|rig| {
        rig.machine
            .configure(|config| config.max_qp_wr = Some(1000));
        let mut link = rig.open();
        let shortfall = link.shortfall().unwrap();
        assert_eq!((shortfall.limit, shortfall.receives), (Limit::Device, 1000));
        rig.round_trip(&mut link);
    });
}

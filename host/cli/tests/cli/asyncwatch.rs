//! `asyncwatch`, in every form that Solaris's tool had.

use ibwatch_client::Gid;
use ibwatch_lab::{Device, Machine, Port, Process, Wire, event};

use crate::{IBWATCH, adapters, on_both_fabrics, run, start, text};

const GROUP: &str = "0xff12:401b:ffff::f01:203";
const OTHER_GROUP: &str = "0xff12:4001:ffff::c:2238";

#[test]
fn each_form_prints_its_own_share_of_the_tour() {
    on_both_fabrics(|fabric| {
        let (victim, bystander) = (
            &adapters(fabric, "gpu003")[0],
            &adapters(fabric, "gpu004")[0],
        );
        let list = format!("{},{}", text(&victim["guid"]), text(&bystander["guid"]));
        let gid: Gid = text(&victim["gid"]).parse().unwrap();
        let group = "ff12:401b:ffff:0000:0000:0000:0f01:0203";
        let lines = [
            format!("Event: IBV_EVENT_MCG_CREATED (19), gid {group}"),
            format!("Event: IBV_EVENT_MCG_DELETED (20), gid {group}"),
            format!("Event: IBV_EVENT_GID_AVAIL (21), gid {gid:#}"),
            format!("Event: IBV_EVENT_GID_UNAVAIL (22), gid {gid:#}"),
        ];
        // How often each of those four events should come.
        let forms = [
            ("-s".into(), [1, 1, 12, 12]),
            ("-G -M -s".into(), [1, 1, 12, 12]),
            ("-G -s".into(), [0, 0, 12, 12]),
            ("-s -G -p 1".into(), [0, 0, 12, 12]),
            ("-M -s".into(), [1, 1, 0, 0]),
            ("--sm --MCG --port 1".into(), [1, 1, 0, 0]),
            (format!("-G -s{list}"), [0, 0, 1, 1]),
            (format!("-s{list}"), [0, 0, 1, 1]),
            (format!("--port=1 --sm={list} --GUID"), [0, 0, 1, 1]),
            (format!("-M -s{GROUP}"), [1, 1, 0, 0]),
            (format!("-s{OTHER_GROUP} -M"), [0, 0, 0, 0]),
            ("-G".into(), [0, 0, 0, 0]),
            (String::new(), [0, 0, 0, 0]),
        ];
        let running = forms.map(|(form, counts)| {
            (
                start(&format!("asyncwatch {form} --sim tour --fabric {fabric}")),
                form,
                counts,
            )
        });
        for (mut watch, form, counts) in running {
            assert!(watch.wait().success());
            let stdout = watch.stdout();
            for (line, count) in lines.iter().zip(counts) {
                let (event, _) = line.split_once(',').unwrap();
                assert_eq!(stdout.matches(event).count(), count, "{form}: {event}");
                assert_eq!(
                    stdout.lines().any(|printed| printed == line),
                    count > 0,
                    "{form}: {line}"
                );
            }
            assert!(
                stdout
                    .lines()
                    .all(|line| line.starts_with("Event: IBV_EVENT_"))
            );
            assert!(
                stdout.contains("Event: IBV_EVENT_SM_CHANGE (13), port 1\n"),
                "{form}"
            );
            assert_eq!(
                watch.stderr().contains(" gap "),
                form.contains("-s"),
                "{form}"
            );
        }
    });
}

#[test]
fn a_port_that_comes_up_is_a_local_event() {
    let mut watch = start("asyncwatch --sim down");
    assert_eq!(
        watch.expect_line("PORT_ACTIVE"),
        "Event: IBV_EVENT_PORT_ACTIVE (9), port 1"
    );
    assert!(watch.terminate().success());
}

#[test]
fn a_devices_own_events_need_no_privilege() {
    let ports = [1, 2].map(|guid| Port::new(Wire::None, guid));
    let machine = Machine::new([Device::new("mlx5_0", ports)]);
    machine.configure(|config| config.unprivileged = true);
    let mut watch = Process::spawn(machine.command(IBWATCH).arg("asyncwatch"));
    watch.expect_stderr("mlx5_0");
    machine.raise("mlx5_0", 2, event::PORT_ERR);
    watch.expect_line("PORT_ERR");
    machine.remove_device("mlx5_0");
    assert_eq!(watch.wait().code(), Some(3));
    assert_eq!(
        watch.stdout(),
        "Event: IBV_EVENT_PORT_ERR (10), port 2\nEvent: IBV_EVENT_DEVICE_FATAL (8)\n"
    );
}

#[test]
fn every_entry_of_a_list_must_suit_its_flag() {
    for (form, culprit) in [
        ("-G -s0x1,0xzz".into(), "0xzz"),
        (format!("-s0x1,{GROUP}"), "needs -M"),
        (format!("-M -s{GROUP},0x1"), "-M takes MGIDs"),
        ("-M -sff13::1".into(), "scope"),
        ("-s -p 0".into(), "-p"),
    ] {
        assert!(
            run(&format!("asyncwatch {form} --sim quiet"), 2)
                .stderr()
                .contains(culprit)
        );
    }
    run("asyncwatch -s -p 2 --sim quiet", 3);
}

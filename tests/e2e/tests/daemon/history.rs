//! The history, read through the socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use ibwatch_daemon::{Error, History, Query};
use ibwatch_e2e::daemon::{Home, Upstream};

/// More than a page of ports, names and events.
const PORTS: u32 = 4200;

/// What every method returns for `query`, and how many events were read.
fn results(history: &History, query: &Query) -> (String, usize) {
    let mut events = Vec::new();
    let last = history.read(query, 0, |event| {
        events.push(event);
        Ok::<_, Error>(())
    });
    let all = (
        (
            last.unwrap(),
            &events,
            history.guids(&query.targets).unwrap(),
        ),
        (
            history.incidents(query).unwrap(),
            history.flaps(query).unwrap(),
        ),
        query
            .since
            .map(|since| history.gaps_open_at(since).unwrap()),
        (
            history.has_holes(query).unwrap(),
            history.is_simulated().unwrap(),
        ),
        (
            history.unwatched_since().unwrap(),
            history.trimmed_before().unwrap(),
        ),
    );
    (format!("{all:?}"), events.len())
}

#[test]
#[ignore = "slow: it runs every query in both ways"]
fn the_socket_gives_the_same_history_as_the_file() {
    let home = Home::default();
    let (mut upstream, _daemon) = Upstream::start(&home, PORTS);
    let mut client = home.connect().live();
    let [switch, peer] = [1, PORTS].map(Upstream::guid);
    upstream.change("port_down", 2..PORTS);
    upstream.time = "2100-01-01T00:00:00Z".into();
    upstream.emit([
        format!(r#""event":"cable_down","switch_guid":"{switch}","switch_port":1,"peer_guid":"{peer}","peer_port":1"#),
        format!(r#""event":"incident","id":1,"kind":"ports","state":"open","summary":"s","guids":["{}"]"#, Upstream::guid(2)),
        r#""event":"gap","cause":"sa_silent""#.into(),
    ]);
    client.expect("gap");

    let file = History::open(&home.path("state")).unwrap();
    let socket = History::connect(&home.path("socket")).unwrap();
    let all = Query::default();
    assert_eq!(socket.flaps(&all).unwrap().len(), 1);
    assert_eq!(socket.incidents(&all).unwrap().len(), 1);
    let guids = (2..1502).map(|port| Upstream::guid(port).parse().unwrap());
    let year_2099 = UNIX_EPOCH + Duration::from_secs(129 * 365 * 24 * 3600);
    let queries = [
        (all.clone(), PORTS as usize),
        (
            Query {
                targets: guids.collect(),
                ..all.clone()
            },
            1500,
        ),
        (
            Query {
                targets: vec!["node4199".parse().unwrap()],
                ..all.clone()
            },
            3,
        ),
        (
            Query {
                kinds: vec!["incident".into()],
                ..all.clone()
            },
            3,
        ),
        (
            Query {
                since: Some(year_2099),
                ..all
            },
            3,
        ),
    ];
    for (index, (query, at_least)) in queries.into_iter().enumerate() {
        let expected = results(&file, &query);
        assert!(
            expected.1 >= at_least,
            "query {index} has {} events",
            expected.1
        );
        assert!(
            results(&socket, &query) == expected,
            "query {index} differs"
        );
    }
}

#[test]
fn history_requests_are_limited_in_size_and_rate() {
    let home = Home::default();
    let (_upstream, _daemon) = Upstream::start(&home, 1);
    let mut client = home.connect();
    let guids: Vec<_> = (0..1025).map(Upstream::guid).collect();
    let head = r#""v":1,"request":"history","part":"events","after":0,"through":0"#;
    client.send(format!(r#"{{{head},"guids":{guids:?}}}"#));
    assert_eq!(client.expect("error")["code"], "too_large");
    ibwatch_lab::eventually("the rate is exceeded", || {
        client.send(vec![format!("{{{head}}}"); 100].join("\n"));
        let replies: Vec<_> = (0..100).filter_map(|_| client.read()).collect();
        replies.iter().any(|reply| reply["code"] == "rate")
    });
    // The library waits for its turn.
    let history = History::connect(&home.path("socket")).unwrap();
    assert_eq!(history.guids(&["node1".parse().unwrap()]).unwrap().len(), 1);
}

#[test]
fn a_daemon_without_the_request_is_named_as_too_old() {
    let home = Home::default();
    let listener = UnixListener::bind(home.path("socket")).unwrap();
    let daemon = thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        let hello = r#"{"reply":"hello","v":1,"version":"0.1.0","journal":"j","simulated":false}"#;
        writeln!(stream, "{hello}").unwrap();
        BufReader::new(&stream)
            .read_line(&mut String::new())
            .unwrap();
        let refusal = r#"{"reply":"error","code":"bad_request","message":"unknown variant"}"#;
        writeln!(stream, "{refusal}").unwrap();
    });
    let error = History::connect(&home.path("socket")).unwrap_err();
    assert!(error.to_string().contains("too old"), "{error}");
    assert!(error.remedy().unwrap().contains("--state-dir"));
    daemon.join().unwrap();
}

#[test]
fn the_few_events_of_a_period_are_found_however_they_are_scattered() {
    let home = Home::default();
    let (mut upstream, _daemon) = Upstream::start(&home, 4);
    let mut client = home.connect().live();
    for port in 1..=4 {
        upstream.time = "2020-01-01T00:00:00Z".into();
        upstream.emit([r#""event":"filler""#; 1500]);
        upstream.time = "2100-01-01T00:00:00Z".into();
        upstream.change("port_down", [port]);
        client.expect("port_down");
    }
    let all = [1, 2, 3, 4].map(Upstream::guid);
    for source in ["--state-dir state", "--from unix:socket"] {
        for (filter, guids) in [
            ("", &all[..]),
            ("--event port_down", &all),
            ("node3", &all[2..3]),
        ] {
            let log = home.run(
                &format!("log --json --since 2099-01-01 {filter} {source}"),
                0,
            );
            assert_eq!(
                crate::column(&log.events(), "guid"),
                guids,
                "{filter} {source}"
            );
        }
    }
}

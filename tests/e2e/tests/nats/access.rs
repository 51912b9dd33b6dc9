//! Credentials, TLS and the options that name them.

use std::fs;
use std::process::Command;

use data_encoding::BASE64URL_NOPAD;
use ibwatch_e2e::nats::Server;
use ibwatch_e2e::reader;
use ibwatch_lab::{Value, succeed};
use nkeys::KeyPair;
use serde_json::json;
use tempfile::TempDir;

use crate::{run, simulated};

const SECRET: &str = "hunter2";

fn save(folder: &TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path.display().to_string()
}

/// A daemon publishes, and a reader syncs, with these options.
fn assert_works(url: &str, options: &str) {
    let mut watcher = simulated(&format!("--nats {url} --subnet one {options}"));
    watcher.await_publishing();
    let reader = reader(&format!("{url} {options}"));
    assert!(!(watcher.process.stderr() + &reader.stderr()).contains(SECRET));
}

#[track_caller]
fn assert_ends(arguments: &str, status: i32, words: &str) {
    let process = run(arguments, status);
    let message = process.stdout() + &process.stderr();
    assert!(
        message.contains(words) && !message.contains(SECRET),
        "{message}"
    );
}

#[test]
fn a_wrong_password_gets_a_clear_error_and_no_password_is_ever_shown() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(&format!(
        "authorization {{ user: me, password: \"{SECRET}/@\" }}"
    ));
    let (url, port) = (server.url(), server.port);
    assert_works(&format!("nats://me:{SECRET}%2F%40@127.0.0.1:{port}"), "");

    let refusal = format!("the NATS server at {url} refuses our credentials");
    assert_ends(
        &format!("watch --from nats://me:{SECRET}@127.0.0.1:{port}"),
        3,
        &refusal,
    );
    assert_ends(&format!("nodes --from {url}"), 3, &refusal);

    let file = save(&folder, "creds", &format!("me:{SECRET}"));
    let mut watcher = simulated(&format!("--nats {url} --subnet one --nats-creds {file}"));
    watcher.process.expect_stderr(&refusal);
    save(&folder, "creds", &format!("\u{feff}me:{SECRET}/@\r\n\r\n"));
    watcher.await_publishing();
    assert!(!watcher.process.stderr().contains(SECRET));
}

#[test]
fn a_token_or_a_seed_in_a_file_logs_in() {
    let (folder, key) = (tempfile::tempdir().unwrap(), KeyPair::new_user());
    let by_key = format!("users: [{{ nkey: {} }}]", key.public_key());
    for (rule, line) in [
        (format!("token: {SECRET}"), SECRET.into()),
        (by_key, key.seed().unwrap()),
    ] {
        let server = Server::start(&format!("authorization {{ {rule} }}"));
        assert_works(
            &server.url(),
            &format!("--nats-creds {}", save(&folder, "creds", &line)),
        );
    }
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    let encode = |value: Value| BASE64URL_NOPAD.encode(value.to_string().as_bytes());
    nats["version"] = 2.into();
    let head = encode(json!({"typ": "JWT", "alg": "ed25519-nkey"}));
    let claims =
        json!({"iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": nats});
    let signed = format!("{head}.{}", encode(claims));
    let signature = issuer.sign(signed.as_bytes()).unwrap();
    format!("{signed}.{}", BASE64URL_NOPAD.encode(&signature))
}

#[test]
fn a_creds_file_logs_in_however_it_was_saved_and_an_unknown_account_does_not() {
    let (folder, operator) = (tempfile::tempdir().unwrap(), KeyPair::new_operator());
    let [system, account, stranger] = [(); 3].map(|()| KeyPair::new_account());
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "imports": -1,
        "exports": -1, "wildcards": true, "disk_storage": -1, "mem_storage": -1});
    let server = Server::start(&format!(
        "operator: {:?}\nsystem_account: {1}\nresolver: MEMORY\nresolver_preload {{ {1}: {2:?}, {3}: {4:?} }}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        system.public_key(),
        jwt(&operator, &system, json!({"type": "account"})),
        account.public_key(),
        jwt(
            &operator,
            &account,
            json!({"type": "account", "limits": limits})
        ),
    ));
    let creds = |account: &KeyPair| {
        let user = KeyPair::new_user();
        let text = format!(
            "-----BEGIN NATS USER JWT-----\r\n{} \r\n------END NATS USER JWT------\r\n\r\n\
             -----BEGIN USER NKEY SEED-----\r\n{}\r\n------END USER NKEY SEED------",
            jwt(
                account,
                &user,
                json!({"type": "user", "subs": -1, "data": -1, "payload": -1})
            ),
            user.seed().unwrap(),
        );
        format!("--nats-creds {}", save(&folder, "user.creds", &text))
    };
    assert_works(&server.url(), &creds(&account));
    let arguments = format!("watch --from {} {}", server.url(), creds(&stranger));
    assert_ends(&arguments, 3, "refuses our credentials");
}

#[test]
fn the_manuals_permissions_let_a_user_read_and_not_publish() {
    let manual = include_str!("../../../../docs/cluster.md");
    let rights = manual
        .lines()
        .find(|line| line.starts_with("publish:"))
        .unwrap();
    let server = Server::start(&format!(
        "authorization {{ users: [{{user: w, password: w}}, {{user: r, password: r, permissions: {{ {rights} }} }}] }}"
    ));
    let url = |user: &str| format!("nats://{user}:{user}@127.0.0.1:{}", server.port);
    let _watcher = simulated(&format!("--nats {} --subnet one", url("w")));
    reader(&url("r"));
    let mut read_only = simulated(&format!("--nats {} --subnet one", url("r")));
    read_only.process.expect_stderr("Permissions Violation");
}

#[test]
fn tls_checks_both_ends_and_is_never_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let [ours, theirs, other] = ["ours", "theirs", "other"].map(|name| {
        let path = folder.path().join(name).display().to_string();
        let mut openssl = Command::new("openssl");
        openssl.args("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' '));
        openssl.args([
            "-subj",
            &format!("/CN={name}"),
            "-addext",
            "subjectAltName=IP:127.0.0.1",
        ]);
        openssl.args(["-addext", "basicConstraints=critical,CA:FALSE"]);
        openssl.args(["-out", &path, "-keyout", &format!("{path}.key")]);
        succeed(&mut openssl);
        path
    });
    let server = Server::start(&format!(
        "tls {{ cert_file: {theirs:?}, key_file: \"{theirs}.key\", ca_file: {ours:?}, verify: true, timeout: 30 }}"
    ));
    let (url, identity) = (
        server.url(),
        format!("--nats-cert {ours} --nats-key {ours}.key"),
    );
    let config = format!(
        "[nats]\nurl = {url:?}\nsubnet = \"one\"\nca = \"theirs\"\ncert = \"ours\"\nkey = \"ours.key\"\n"
    );
    let _watcher = simulated(&format!(
        "--config {}",
        save(&folder, "ibwatch.toml", &config)
    ));
    reader(&format!("{url} --nats-ca {theirs} {identity}"));

    let failure = "TLS with the NATS server";
    assert_ends(
        &format!("watch --from {url} --nats-ca {other} {identity}"),
        3,
        failure,
    );
    let plain = Server::start("");
    assert_ends(
        &format!("nodes -t 100 --from {} --nats-ca {theirs}", plain.url()),
        3,
        "NATS server at",
    );
}

#[test]
fn options_that_cannot_work_are_refused_before_anything_is_reached() {
    let server = Server::start("");
    let (url, daemon) = (server.url(), "daemon --check --config /dev/null");
    for (arguments, words) in [
        (
            format!("watch --from nats://me:{SECRET}@127.0.0.1:x"),
            "bad NATS URL",
        ),
        (
            format!("watch --from nast://me:{SECRET}@127.0.0.1"),
            "bad NATS URL",
        ),
        (
            format!("{daemon} --nats nats://me:{SECRET}@127.0.0.1:x --subnet a"),
            "bad NATS URL",
        ),
        (
            format!("watch --from {url} --subnet a.b"),
            "a subnet's name is",
        ),
        (
            format!("watch --from {url} --nats-creds /no/such"),
            "/no/such: No such file",
        ),
        (
            format!("watch --from {url} --nats-key /no/such"),
            "needs --nats-cert",
        ),
        (format!("reachable 0x1 --from {url}"), "only carries events"),
        (format!("{daemon} --nats {url}"), "needs a name"),
        (
            format!("{daemon} --nats {url} --subnet a --from {url}"),
            "cannot both",
        ),
        ("watch --sim quiet --subnet a".into(), "only for NATS"),
    ] {
        assert_ends(&arguments, 2, words);
    }
    let with_secret = url.replace("//", &format!("//{SECRET}@"));
    let shown = format!("nats: publishes the subnet a to {url}");
    assert_ends(
        &format!("{daemon} --nats {with_secret} --subnet a"),
        0,
        &shown,
    );
}

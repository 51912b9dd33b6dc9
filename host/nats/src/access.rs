//! Where NATS is, and how we prove who we are.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use async_nats::rustls::pki_types::pem::PemObject;
use async_nats::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

use crate::Error;

/// Room for the largest bundle of certificates.
const MAX_FILE: u64 = 1 << 20;
const SEED_LENGTH: usize = 58;

/// One or more servers of one NATS cluster: `nats://HOST:PORT`, with commas between.
///
/// A URL may hold `USER:PASSWORD@` or `TOKEN@`, which neither `Display` nor `Debug` shows.
#[derive(Clone, PartialEq, Eq)]
pub struct Servers(Vec<ServerAddr>);

/// All that it takes to connect. The files are read again for each connection, so that
/// credentials can be renewed under a running daemon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// The servers, which are tried in a random order.
    pub servers: Servers,
    /// A `.creds` file, or one line: an NKey seed, `USER:PASSWORD`, or a token.
    pub credentials: Option<PathBuf>,
    /// The authorities to trust, in place of the system's. With it, TLS is required.
    pub ca: Option<PathBuf>,
    /// Our own certificate and its key. With them, TLS is required.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Access {
    /// Access with no files.
    pub fn new(servers: Servers) -> Self {
        Self {
            servers,
            credentials: None,
            ca: None,
            identity: None,
        }
    }

    /// Reads the files, and connects to nothing.
    pub fn check(&self) -> Result<(), Error> {
        self.servers
            .iter()
            .try_for_each(|server| self.options(server).map(drop))
    }

    pub(crate) fn options(&self, server: &ServerAddr) -> Result<ConnectOptions, Error> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut options = match (&self.credentials, server.username(), server.password()) {
            (Some(path), ..) => credentials(&read(path)?).map_err(bad_file(path))?,
            (None, Some(user), Some(password)) => {
                ConnectOptions::with_user_and_password(decode(user), decode(password))
            }
            (None, Some(token), None) => ConnectOptions::with_token(decode(token)),
            (None, None, _) => ConnectOptions::new(),
        };
        if let Some(ca) = &self.ca {
            check_pem::<CertificateDer>(ca, "certificate")?;
            options = options.add_root_certificates(ca.clone()).require_tls(true);
        }
        if let Some((certificate, key)) = &self.identity {
            check_pem::<CertificateDer>(certificate, "certificate")?;
            check_pem::<PrivateKeyDer>(key, "unencrypted private key")?;
            options = options.add_client_certificate(certificate.clone(), key.clone());
            options = options.require_tls(true);
        }
        Ok(options)
    }
}

fn bad_file<E: ToString>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::BadFile {
        path: path.into(),
        cause: cause.to_string(),
    }
}

fn read(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(bad_file(path))?;
    (file.take(MAX_FILE + 1).read_to_end(&mut bytes)).map_err(bad_file(path))?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(bad_file(path)("it is larger than 1 MiB"));
    }
    let text = String::from_utf8(bytes).ok();
    (text.filter(|text| !text.contains('\0'))).ok_or_else(|| bad_file(path)("it is not UTF-8 text"))
}

/// The libraries' own errors can quote the file, so they are not passed on.
fn check_pem<T: PemObject>(path: &Path, what: &str) -> Result<(), Error> {
    let found = T::from_pem_slice(read(path)?.as_bytes());
    (found.map(drop)).map_err(|_| bad_file(path)(format!("it holds no {what} in PEM form")))
}

fn credentials(text: &str) -> Result<ConnectOptions, &'static str> {
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
    let lines = lines.map(str::trim).filter(|line| !line.is_empty());
    match lines.collect::<Vec<_>>()[..] {
        [] => Err("it is empty"),
        [seed] if seed.starts_with("SU") && seed.len() == SEED_LENGTH && !seed.contains(':') => {
            Ok(ConnectOptions::with_nkey(seed.into()))
        }
        [line] => Ok(match line.split_once(':') {
            Some((user, password)) => {
                ConnectOptions::with_user_and_password(user.into(), password.into())
            }
            None => ConnectOptions::with_token(line.into()),
        }),
        ref lines => ConnectOptions::with_credentials(&(lines.join("\n") + "\n")).map_err(|_| {
            "it is neither a whole .creds file nor one line with a seed, USER:PASSWORD or a token"
        }),
    }
}

impl Servers {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &ServerAddr> {
        self.0.iter()
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }
}

/// A server's address without its secrets.
pub(crate) fn shown(server: &ServerAddr) -> String {
    let (scheme, host, port) = (server.scheme(), server.host(), server.port());
    match host.contains(':') {
        true => format!("{scheme}://[{host}]:{port}"),
        false => format!("{scheme}://{host}:{port}"),
    }
}

impl FromStr for Servers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // With an unescaped separator, part of a password would be shown as a host's name.
        const ESCAPE: &str = "begin each server with nats:// or tls://, and percent-encode any \
                              of , / ? # in a password";
        let has_secret = text.contains('@');
        let server = |url: &str| {
            let url = url.trim();
            let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
            if has_secret && rest == url && text.contains(',') {
                return Err(ESCAPE);
            }
            if rest.trim_end_matches('/').contains(['/', '?', '#']) {
                return Err(if has_secret { ESCAPE } else { "it has a path" });
            }
            match url.parse::<ServerAddr>() {
                Ok(server) if server.is_websocket() => Err("WebSocket is not supported"),
                Ok(server) if server.clone().into_inner().has_host() => Ok(server),
                _ => Err("its scheme, host or port is malformed"),
            }
        };
        let servers = text.split(',').map(server).collect::<Result<_, _>>();
        servers.map(Self).map_err(Error::BadUrl)
    }
}

impl fmt::Display for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.iter().map(shown).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_are_shown_without_their_secrets() {
        let servers: Servers = "NATS://me:hunter2@a, tls://hunter2@[::1]:5/"
            .parse()
            .unwrap();
        assert_eq!(format!("{servers:?}"), "nats://a:4222,tls://[::1]:5");
        let bare: Servers = "a:1,b".parse().unwrap();
        assert_eq!(bare.to_string(), "nats://a:1,nats://b:4222");
    }

    #[test]
    fn a_bad_url_is_refused_and_not_quoted() {
        for url in [
            "",
            "nats://",
            "nats://a,",
            "http://me:hunter2@a",
            "ws://me:hunter2@a",
            "nats://me:hunter2@a:99999",
            "nats://hunter2,x@a",
            "nats://hunter2/x@a",
            "nats://hunter2#x@a",
        ] {
            let error = url.parse::<Servers>().expect_err(url);
            assert!(!format!("{error} {error:?}").contains("hunter2"));
        }
    }

    #[test]
    fn a_bad_file_is_named_and_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = || PathBuf::from(file.path());
        let plain = Access::new("localhost".parse().unwrap());
        let (mut creds, mut ca, mut identity) = (plain.clone(), plain.clone(), plain);
        creds.credentials = Some(path());
        ca.ca = Some(path());
        identity.identity = Some((path(), path()));
        for content in [&b""[..], b"hunter2\nhunter2\n", b"\xff\xfeh\0", b"h\0u\0"] {
            std::fs::write(path(), content).unwrap();
            for access in [&creds, &ca, &identity] {
                let message = access.check().unwrap_err().to_string();
                assert!(message.starts_with(path().to_str().unwrap()), "{message}");
                assert!(!message.contains("hunter2"), "{message}");
            }
        }
    }
}

//! From the NATS options to a reader or a publisher.

use ibwatch_daemon::Daemon;
pub(crate) use ibwatch_daemon::Publishing;
use ibwatch_lite::args::{NatsArgs, NatsUrl};
use ibwatch_lite::failure::{Failure, Result};
use ibwatch_lite::program::Opener;
use ibwatch_nats::{Access, Subnet};

pub(crate) fn opener(args: &NatsArgs, url: &NatsUrl) -> Result<Opener> {
    let (access, subnet) = load(args, url)?;
    Ok(Box::new(|options| {
        Ok(ibwatch_nats::open(access, subnet, options)?)
    }))
}

pub(crate) fn publishing(args: &NatsArgs, url: &NatsUrl) -> Result<Publishing> {
    match load(args, url)? {
        (access, Some(subnet)) => Ok(Publishing { access, subnet }),
        (_, None) => Err(Failure::bad_input("to publish, the subnet needs a name")
            .hint("give each of its watchers the same --subnet NAME")),
    }
}

pub(crate) fn publish(daemon: Daemon, to: Option<Publishing>) -> Daemon {
    daemon.publish(to)
}

pub(crate) fn describe(Publishing { access, subnet }: &Publishing) -> String {
    format!("publishes the subnet {subnet} to {}", access.servers)
}

/// Checks the URL and the subnet's name, and reads the files.
fn load(args: &NatsArgs, url: &NatsUrl) -> Result<(Access, Option<Subnet>)> {
    let mut access = Access::new(url.as_str().parse().map_err(failure)?);
    (access.credentials, access.ca) = (args.nats_creds.clone(), args.nats_ca.clone());
    access.identity = match (args.nats_cert.clone(), args.nats_key.clone()) {
        (Some(certificate), key) => Some((certificate.clone(), key.unwrap_or(certificate))),
        (None, Some(_)) => return Err(Failure::bad_input("--nats-key needs --nats-cert")),
        (None, None) => None,
    };
    access.check().map_err(failure)?;
    let subnet = args.subnet.as_deref().map(str::parse).transpose();
    Ok((access, subnet.map_err(failure)?))
}

fn failure(error: ibwatch_nats::Error) -> Failure {
    ibwatch_client::Error::from(error).into()
}

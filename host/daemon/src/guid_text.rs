//! A GUID in JSON, as in events: `"0x0002c90300001234"`. For `#[serde(with)]`.

use ibwatch_client::Guid;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

pub(crate) fn serialize<S: Serializer>(guid: &Guid, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(guid)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Guid, D::Error> {
    String::deserialize(from)?.parse().map_err(D::Error::custom)
}

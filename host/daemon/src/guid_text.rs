//! A GUID in JSON, as in events: `"0x0002c90300001234"`. For `#[serde(with)]`.

use ibwatch_client::Guid;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

pub(crate) fn serialize<S: Serializer>(guid: &Guid, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(guid)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Guid, D::Error> {
    // `Guid::from_str` refuses zero, which the key of a group can be.
    let text = String::deserialize(from)?;
    let number = u64::from_str_radix(text.trim_start_matches("0x"), 16);
    number.map(Guid).map_err(D::Error::custom)
}

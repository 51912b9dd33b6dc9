//! Alias GUIDs on the lab's OpenSM.

use ibwatch_lab::Lab;
use ibwatch_lab::mad::{self, method};

/// Gives a host's port an alias GUID, as SR-IOV does. Zero takes it away.
pub fn set_alias(lab: &Lab, host: &str, alias: u64) {
    const GUID_INFO_RECORD: u16 = 0x0030;
    const LID_BLOCK_AND_SECOND_GUID: u64 = 0b10_0011;
    let mut record = [0; 72];
    mad::put(&mut record, 0, lab.lid(host).to_be_bytes());
    mad::put(&mut record, 16, alias.to_be_bytes());
    let method = if alias == 0 {
        method::DELETE
    } else {
        method::SET
    };
    let answer = lab
        .client(host)
        .ask(method, GUID_INFO_RECORD, LID_BLOCK_AND_SECOND_GUID, &record);
    assert_eq!(mad::be16(&answer, mad::STATUS), 0);
}

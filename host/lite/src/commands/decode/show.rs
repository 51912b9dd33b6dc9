//! One MAD, as JSON or as text.

use ibwatch_client::Kind;
use sa_core::wire::{
    Attribute, Dialect, Error, Header, Mad, Method, Notice, RmppFlags, RmppType, Status,
};
use serde::Serialize;

use super::records::{self, Fields};
use super::table::Tables;
use crate::describe::describe;
use crate::failure::Result;
use crate::output::{Output, Tone};

#[derive(Serialize)]
pub(super) struct Decoded {
    #[serde(flatten)]
    place: Fields,
    method: String,
    attribute: String,
    status: u16,
    #[serde(flatten)]
    header: Fields,
    #[serde(flatten)]
    event: Option<Kind>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    records: Vec<Fields>,
}

impl Decoded {
    pub(super) fn new(place: Fields, mad: &Mad<'_>, tables: &mut Tables) -> Result<Self, Error> {
        let (method, attribute) = (mad.header.method(), mad.header.attribute());
        let mut decoded = Self {
            place,
            method: method.to_string(),
            attribute: attribute.to_string(),
            status: mad.header.status().0,
            header: header(mad.dialect, mad.header),
            event: None,
            records: Vec::new(),
        };
        if (method, attribute) == (Method::REPORT, Attribute::NOTICE) {
            let notice = Notice::parse(mad.dialect, mad.data)?;
            decoded.event = Some(Kind::from_notice(&notice));
            decoded.header = decoded
                .header
                .number("notice_type", notice.notice_type())
                .number("producer", notice.producer())
                .number("issuer_lid", notice.issuer_lid().0)
                .text("issuer_gid", notice.issuer_gid());
        }
        for record in records_in(mad, tables) {
            match records::fields(mad.dialect, attribute, &record) {
                // A refusal need not echo the whole request.
                Err(_) if mad.header.status() != Status::OK => {}
                fields => decoded.records.extend(fields?),
            }
        }
        Ok(decoded)
    }

    pub(super) fn print(&self, out: &mut Output) -> Result<()> {
        let place = out.paint(Tone::Quiet, &self.place);
        let status = match Status(self.status) {
            Status::OK => String::new(),
            status => format!(
                " status={:#06x} ({})",
                status.0,
                out.paint(Tone::Bad, status.name().unwrap_or("unknown"))
            ),
        };
        out.line(format_args!(
            "{place} {}({}){status} {}",
            self.method, self.attribute, self.header
        ))?;
        if let Some(event) = &self.event {
            let (tone, facts) = describe(event);
            out.line(format_args!(
                "    {} {facts}",
                out.paint(tone, event.name())
            ))?;
        }
        self.records
            .iter()
            .try_for_each(|record| out.line(format_args!("    {record}")))
    }
}

fn header(dialect: Dialect, header: &Header) -> Fields {
    let fabric = match dialect {
        Dialect::InfiniBand => "ib",
        Dialect::OmniPath => "opa",
    };
    let mut fields = Fields::default()
        .hex("tid", header.tid.get())
        .text("fabric", fabric);
    if header.attribute_modifier != 0 {
        fields = fields.hex("modifier", header.attribute_modifier.get());
    }
    if header.component_mask != 0 {
        fields = fields.text(
            "component_mask",
            format_args!("{:#x}", header.component_mask.get()),
        );
    }
    let rmpp = header.rmpp;
    match rmpp.kind() {
        None => fields,
        Some(RmppType::Data) => fields
            .text("rmpp", "data")
            .number("segment", rmpp.segment.get())
            .flag("last", rmpp.flags().contains(RmppFlags::LAST)),
        Some(RmppType::Ack) => fields
            .text("rmpp", "ack")
            .number("segment", rmpp.segment.get())
            .number("window", rmpp.length.get()),
        Some(RmppType::Stop) => fields
            .text("rmpp", "stop")
            .number("rmpp_status", rmpp.status),
        Some(RmppType::Abort) => fields
            .text("rmpp", "abort")
            .number("rmpp_status", rmpp.status),
    }
}

fn records_in(mad: &Mad<'_>, tables: &mut Tables) -> Vec<Vec<u8>> {
    let header = mad.header;
    let controls_a_transfer = header
        .rmpp
        .kind()
        .is_some_and(|kind| kind != RmppType::Data);
    match header.method() {
        _ if controls_a_transfer => Vec::new(),
        Method::GET_TABLE_RESP if header.status() == Status::OK => tables.records(mad),
        // A query that selects by no field holds no record.
        Method::GET | Method::GET_TABLE if header.component_mask == 0 => Vec::new(),
        Method::GET
        | Method::GET_TABLE
        | Method::SET
        | Method::DELETE
        | Method::GET_RESP
        | Method::DELETE_RESP => vec![mad.data.to_vec()],
        _ => Vec::new(),
    }
}

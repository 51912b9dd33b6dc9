//! One line of `ibnetdiscover`'s output. White space between its fields may be lost or changed.

use ibwatch_client::Guid;
use ibwatch_client::event::Rate;

const QUOTES: [char; 3] = ['"', '“', '”'];
const PORT_SYNTAX: &str = r#"a port's line is like [1] "H-0c42a10300595394"[1](c42a10300595395)"#;
const NODE_SYNTAX: &str = r#"a node's line is like Switch 36 "S-0c42a103009d6eb6""#;
const ROW_SYNTAX: &str = "a line of --ports is like SW 4 1 0x... 4x HDR - CA 5 1 0x...";

/// A node, or one of its ports.
#[derive(Clone, Debug)]
pub(super) struct End {
    pub(super) is_switch: bool,
    /// An end port's own GUID if a port is meant, and otherwise the node's.
    pub(super) guid: Guid,
    pub(super) port: u8,
    pub(super) name: Option<String>,
}

/// A cable's rate if its line has one, or the text that is in its place and is no rate.
pub(super) type WrittenRate = Result<Option<Rate>, String>;

fn read_rate(text: &str) -> WrittenRate {
    match text.parse() {
        Ok(rate) => Ok(Some(rate)),
        // ibnetdiscover prints `??` for a width that it does not know, and `???` for a speed.
        Err(_) if text.is_empty() || text.contains("??") => Ok(None),
        Err(_) => Err(text.into()),
    }
}

/// Whether a word after a node's name is meant as a rate, unlike `lid`, `5` and `w=2`.
fn resembles_rate(word: &str) -> bool {
    let after_number = word.trim_start_matches(|c: char| c.is_ascii_digit());
    (1..word.len()).contains(&after_number.len()) || word.contains("DR")
}

#[derive(Debug)]
pub(super) enum Line {
    /// `switchguid=0xNODE(PORT)`.
    SwitchGuids(Guid, Guid),
    /// `Switch 36 "S-GUID" # "name" ...`, and the same for `Ca` and `Rt`.
    Node(End),
    /// `[1](GUID) "S-GUID"[20] # ... "name" lid 9 4xHDR`: a port of the last node.
    Port {
        port: u8,
        guid: Option<Guid>,
        far: End,
        rate: WrittenRate,
    },
    /// A line of `ibnetdiscover --ports`, which has both ends.
    Cable(End, End, WrittenRate),
    /// Anything that says nothing of cables.
    Other,
}

impl Line {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let (fields, comment) = text.split_once('#').unwrap_or((text, ""));
        let mut rest = Fields(fields);
        let is_numbered = |rest: &Fields| {
            rest.0
                .trim_start()
                .starts_with(|c: char| c.is_ascii_digit())
        };
        if rest.skip("switchguid=") {
            let guids = rest.guid().zip(rest.port_guid());
            return Ok(guids.map_or(Self::Other, |(node, port)| Self::SwitchGuids(node, port)));
        }
        if rest.skip("[") && is_numbered(&rest) && fields.contains(QUOTES) {
            return Self::port(Fields(fields), comment).ok_or(PORT_SYNTAX);
        }
        let mut rest = Fields(fields);
        if ["Switch", "Ca", "Rt"].iter().any(|word| rest.skip(word))
            && is_numbered(&rest)
            && fields.contains(QUOTES)
        {
            let node = rest.number().and_then(|_| rest.node(comment));
            return node.map(Self::Node).ok_or(NODE_SYNTAX);
        }
        let mut rest = Fields(text);
        if rest.node_type().is_some() && is_numbered(&rest) && text.contains("0x") {
            return Self::row(text).ok_or(ROW_SYNTAX);
        }
        // What is left of a damaged line must not be taken for a header.
        let mut quoted = fields.split(QUOTES).skip(1);
        let has_node = quoted.any(|word| Fields(word).node_id().is_some());
        let is_cut = fields.strip_prefix('[').is_some_and(|rest| {
            rest.split(']')
                .next()
                .is_some_and(|it| it.parse::<u8>().is_ok())
        });
        match has_node || is_cut {
            true => Err(PORT_SYNTAX),
            false => Ok(Self::Other),
        }
    }

    fn port(mut rest: Fields, comment: &str) -> Option<Self> {
        let (port, guid) = (rest.port()?, rest.port_guid());
        let mut far = rest.node(comment)?;
        far.port = rest.port()?;
        if !far.is_switch {
            far.guid = rest.port_guid()?;
        }
        let after_name = comment.rsplit(QUOTES).next()?;
        let mut words = after_name.split_whitespace();
        let rate = match words.clone().find_map(|word| word.parse().ok()) {
            Some(rate) => Ok(Some(rate)),
            None => read_rate(words.find(|word| resembles_rate(word)).unwrap_or("")),
        };
        Some(Self::Port {
            port,
            guid,
            far,
            rate,
        })
    }

    /// `SW 4 1 0xGUID 4x HDR - CA 5 1 0xGUID ( 'name' - 'name' )`. A free port has no second half.
    fn row(text: &str) -> Option<Self> {
        let (fields, names) = text.split_once('\'').unwrap_or((text, ""));
        let names = names
            .rsplit_once('\'')
            .and_then(|(both, _)| both.split_once("' - '"));
        let Some((near, far)) = fields.split_once('-') else {
            return Some(Self::Other);
        };
        let (mut near, mut far) = (Fields(near), Fields(far));
        let [near_name, far_name] = [names.map(|it| it.0), names.map(|it| it.1)];
        let ends = (near.row_end(near_name)?, far.row_end(far_name)?);
        Some(Self::Cable(ends.0, ends.1, read_rate(near.0.trim())))
    }
}

/// What is left of a line's fields. Each method skips the white space before its field.
struct Fields<'a>(&'a str);

impl Fields<'_> {
    fn skip(&mut self, word: &str) -> bool {
        let rest = self.0.trim_start().strip_prefix(word);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn digits(&mut self, radix: u32) -> Option<u64> {
        let text = self.0.trim_start();
        let end = text.find(|c: char| !c.is_digit(radix));
        let (digits, rest) = text.split_at(end.unwrap_or(text.len()));
        self.0 = rest;
        u64::from_str_radix(digits, radix).ok()
    }

    fn number(&mut self) -> Option<u64> {
        self.digits(10)
    }

    fn guid(&mut self) -> Option<Guid> {
        self.skip("0x");
        self.digits(16).filter(|&guid| guid != 0).map(Guid)
    }

    /// `[7]`, and the chassis's own `[ext 3]` that `--grouping` adds.
    fn port(&mut self) -> Option<u8> {
        let port = self.skip("[").then(|| self.number())??;
        self.skip("]").then_some(())?;
        if self.skip("[ext") {
            self.0 = self.0.split_once(']')?.1;
        }
        port.try_into().ok().filter(|&port| port > 0)
    }

    /// `(GUID)`.
    fn port_guid(&mut self) -> Option<Guid> {
        let guid = self.skip("(").then(|| self.guid())??;
        self.skip(")").then_some(guid)
    }

    /// `S-GUID`: whether it is a switch, and the node's GUID.
    fn node_id(&mut self) -> Option<(bool, Guid)> {
        let kind = ["S-", "H-", "R-"].into_iter().find(|it| self.skip(it))?;
        Some((kind == "S-", self.guid()?))
    }

    /// `"S-GUID"`, whose name is in the line's comment.
    fn node(&mut self, comment: &str) -> Option<End> {
        self.0 = self.0.trim_start().trim_start_matches(QUOTES);
        let (is_switch, guid) = self.node_id()?;
        self.0 = self.0.strip_prefix(QUOTES)?.trim_start_matches(QUOTES);
        let name = comment
            .split_once(QUOTES)
            .and_then(|(_, rest)| rest.rsplit_once(QUOTES));
        Some(End {
            is_switch,
            guid,
            port: 0,
            name: name.map(|(name, _)| name.into()),
        })
    }

    /// Whether the word of `--ports` for a node's type is a switch's.
    fn node_type(&mut self) -> Option<bool> {
        let word = ["SW", "CA", "RT"].into_iter().find(|it| self.skip(it))?;
        Some(word == "SW")
    }

    /// `SW LID PORT 0xGUID`.
    fn row_end(&mut self, name: Option<&str>) -> Option<End> {
        let (is_switch, _lid) = (self.node_type()?, self.number()?);
        let port = self.number()?.try_into().ok()?;
        Some(End {
            is_switch,
            guid: self.guid()?,
            port,
            name: name.map(String::from),
        })
    }
}
